"""Everything that a run has made by the time it is registered."""

from dataclasses import dataclass, replace

from finetide.config import Config
from finetide.spec import Spec
from finetide.steps.base import Base
from finetide.steps.evaluate import Evaluation
from finetide.steps.parent import Plan
from finetide.steps.train import Request
from finetide.store.step import Ref


@dataclass(frozen=True)
class Outcome:
    config: Config
    validated: Ref
    base: Base
    plan: Plan | None
    request: Request
    trained: Ref
    evaluated: Ref
    evaluation: Evaluation

    @property
    def spec(self) -> Spec:
        return replace(self.request.spec, threshold=self.evaluation.threshold)

    @property
    def held_out(self) -> str:
        """The split that decides the gate: validation stands in when test has no labelled rows."""
        has_test = any(name.startswith("test/") for name in self.request.data.files)
        return "test" if has_test else "validation"
