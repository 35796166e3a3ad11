"""The train step. Its request is plain data, so that another process or machine can run it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from finetide.config.sections import Config, TrainConfig
from finetide.errors import UserError
from finetide.progress import progress_bar
from finetide.spec import Spec
from finetide.steps.count import COUNTS_FILE
from finetide.steps.goal import Goal
from finetide.store.step import Ref, Step
from finetide.store.store import Store
from finetide.training.job import Job, Masking, Progress, Settings

ROWS_FILE = "rows.npy"
# These change where and how fast a model is trained, not what it learns.
PROVENANCE = {"micro_batch_size", "workers", "device", "processes", "checkpoint_seconds"}
Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Request:
    base: Ref
    data: Ref
    spec: Spec
    config: TrainConfig
    metric: str
    random_init: bool = False
    trust_remote_code: bool = False
    masking: Masking | None = None
    counts: Ref | None = None
    parent: Ref | None = None  # a warm start's plan; `base` is then the parent model

    @property
    def scoring_device(self) -> str:
        """The device for training, if this machine has it: evaluation may run on another."""
        from finetide.training.hardware import choose_device

        try:
            return str(choose_device(self.config.device))
        except UserError:
            return "auto"


def request_of(config: Config, goal: Goal, base: Ref, data: Ref, counts: Ref | None) -> Request:
    masking = None
    if counts and config.pretrain:
        masking = Masking(**config.pretrain.model_dump(exclude={"source", "text", "train"}))
    random_init, trust = config.model.init == "random", config.model.trust_remote_code
    return Request(
        base, data, goal.spec, config.train, goal.metric, random_init, trust, masking, counts
    )


def train(store: Store, request: Request, report: Report = lambda progress: None) -> Step:
    def build(folder: Path) -> None:
        from finetide.steps import ranks

        with progress_bar("Training") as update:

            def show(progress: Progress) -> None:
                update(progress.step, progress.total_steps, progress.note)
                report(progress)

            ranks.run(store, request, folder, show)

    inputs = {
        "base": request.base.digest(),
        "rows": request.data.digest("train", "validation", "tokenizer"),
    }
    if request.counts:
        inputs["counts"] = request.counts.digest()
    if request.parent:
        inputs["chosen"] = request.parent.digest(ROWS_FILE)
    spec, keeps_best = request.spec, request.config.keep == "best"
    settings = request.config.model_dump(exclude=PROVENANCE) | {
        "task": spec.task,
        "labels": spec.labels or [spec.label or ""],
        "metric": request.metric if keeps_best else None,
        "positive": spec.positive_index if keeps_best and request.metric == "f1" else None,
        "random_init": request.random_init,
        "masking": request.masking and asdict(request.masking),
    }
    return Step("train", 1, build, inputs, settings)


def job_of(store: Store, request: Request) -> Job:
    """The request with its references as local paths."""
    return Job(
        base=store.folder(request.base),
        data=store.folder(request.data),
        spec=request.spec,
        settings=Settings(**request.config.model_dump(exclude={"processes"})),
        masking=request.masking or Masking(),
        token_counts=store.folder(request.counts) / COUNTS_FILE if request.counts else None,
        rows=store.folder(request.parent) / ROWS_FILE if request.parent else None,
        random_init=request.random_init,
        grow_head=request.parent is not None,
        trust_remote_code=request.trust_remote_code,
    )
