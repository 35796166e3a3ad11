"""What a run is to learn, and whether the settings and the model's name agree with it."""

from dataclasses import dataclass, replace

from finetide.config import Config
from finetide.errors import UserError
from finetide.registry.versions import Registry
from finetide.spec import Spec
from finetide.store.step import Ref


@dataclass(frozen=True)
class Goal:
    validated: Ref
    spec: Spec
    metric: str


def resolve_goal(validated: Ref, spec: Spec, config: Config) -> Goal:
    """The spec with its positive label, and the metric. Mistakes stop the run before training."""
    _check_name(spec, str(config.name))
    if spec.task == "mlm":
        return Goal(validated, spec, "loss")
    metric, positive = config.metric or spec.metrics[0], config.data.positive_label
    if metric not in spec.metrics:
        raise UserError(
            f"The metric {metric} does not suit a {spec.task} task. "
            f"Choose {', '.join(spec.metrics)}."
        )
    if positive is not None:
        matches = [name for name in spec.labels if name.casefold() == positive.casefold()]
        if not matches:
            raise UserError(
                f"data.positive_label is {positive!r}, which is not a class. "
                f"The classes are: {', '.join(map(repr, spec.labels[:30])) or 'none'}."
            )
        positive = positive if positive in matches else matches[0]
    if config.evaluate.threshold is not None and spec.task not in ("binary", "multilabel"):
        raise UserError(
            f"evaluate.threshold is for binary and multi-label tasks, not {spec.task}. Remove it."
        )
    return Goal(validated, replace(spec, positive_label=positive), metric)


def _check_name(spec: Spec, name: str) -> None:
    registry = Registry()
    if versions := registry.versions(name):
        kind = Spec(**registry.record(versions[-1])["spec"]).kind
        if kind != spec.kind:
            raise UserError(
                f"The model '{name}' does {kind}, but this run would do {spec.kind}. Give another "
                "--name, or set data.task, --text and --label to what they were."
            )
