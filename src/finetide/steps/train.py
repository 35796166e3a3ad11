"""The train step. Run as a module, this is what each of `train.processes` executes."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from finetide.models.finetuning.job import Progress, Report
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.plan import ROWS_FILE, TrainingRequest
from finetide.steps.context import Context, step
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Ref, Step, Store
from finetide.system.environment import torchrun_rank
from finetide.system.progress import progress_bar
from finetide.system.text import duration

REQUEST = TypeAdapter(TrainingRequest)


ESTIMATE_AFTER_SECONDS = 5

log = logging.getLogger(__name__)


@step
def train(context: Context, candidate: TrainingRequest, times: float = 1) -> Ref:
    """`times` is how many trainings like this one the run still has to do, for its estimate."""
    if ref := context.train_elsewhere(candidate):
        return ref
    is_told = False

    def report(progress: Progress) -> None:
        nonlocal is_told
        done, total = progress.step, progress.total_steps
        show(100 * done / total, f"Step {done:,} of {total:,}, {progress.note}")
        if not is_told and progress.seconds > ESTIMATE_AFTER_SECONDS:
            what = "This run's trainings have" if times > 1 else "Training has"
            left = progress.seconds_left + (times - 1) * (progress.seconds + progress.seconds_left)
            log.info("%s about %s to go.", what, duration(left))
            is_told = True

    with context.progress("Training") as show:
        ref = context.store.run(training(context.store, candidate, report))
    StoredCheckpoints(context.store, ref.key).clear()
    return ref


def training(
    store: Store, candidate: TrainingRequest, report: Report = lambda progress: None
) -> Step:
    def build(folder: Path) -> None:
        from finetide.models.finetuning import distributed

        config, order = candidate.config, REQUEST.dump_json(candidate)
        with progress_bar("Training") as update:

            def show(progress: Progress) -> None:
                update(progress.step, progress.total_steps, progress.note)
                report(progress)

            is_shared = recipe_of(config.recipe).fine_tunes
            if is_shared and torchrun_rank() is not None:
                distributed.announce(order)
            elif is_shared and config.processes > 1:
                candidate.job(store)  # fetched once, not by every process
                distributed.launch(__name__, order, config.processes, config.device, folder, show)
                return
            take_part(order, folder, show)

    inputs = {
        "base": candidate.start.digest(),
        "rows": candidate.data.digest("train", "validation", "tokenizer"),
    }
    if candidate.counts:
        inputs["counts"] = candidate.counts.digest()
    if candidate.parent:
        inputs["chosen"] = candidate.parent.digest(ROWS_FILE)
    spec, keeps_best = candidate.spec, candidate.config.keep == "best"
    settings = candidate.config.keyed() | {
        "task": spec.task,
        "labels": spec.labels or [spec.label or ""],
        "metric": candidate.metric if keeps_best else None,
        "positive": spec.positive_index if keeps_best and candidate.metric == "f1" else None,
        "random_init": candidate.random_init,
        "masking": candidate.masking and asdict(candidate.masking),
    }
    return Step("train", 1, build, inputs, settings)


def take_part(order: bytes, output: Path = Path(), report: Report = lambda progress: None) -> None:
    """This process's part of a training."""
    from finetide.evaluation.metrics import metric_of_logits
    from finetide.models.finetuning import loop, start
    from finetide.models.finetuning.mlm import masking

    store, candidate = Store(), REQUEST.validate_json(order)
    spec, recipe = candidate.spec, recipe_of(candidate.config.recipe)

    def metric(logits: Any, truth: Any) -> float:
        return metric_of_logits(candidate.metric, truth, logits, spec)

    if not recipe.fine_tunes:
        from finetide.models.frozen import fit_frozen

        return fit_frozen(candidate.job(store), output, metric, report)
    checkpoints = StoredCheckpoints(store, training(store, candidate).key)
    begin = masking.start if candidate.masking else start.supervised(metric)
    return loop.train(candidate.job(store), output, begin, checkpoints, report)


if __name__ == "__main__":
    from finetide.models.finetuning.distributed import as_launched

    as_launched(take_part)
