"""The train step. Run as a module, this is what each of `train.processes` executes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from finetide.candidate import ROWS_FILE, Candidate
from finetide.display.progress import progress_bar
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Step, Store
from finetide.system.environment import torchrun_rank
from finetide.training.job import Progress, Report

CANDIDATE = TypeAdapter(Candidate)


def train(store: Store, candidate: Candidate, report: Report = lambda progress: None) -> Step:
    def build(folder: Path) -> None:
        from finetide.training import distributed

        config, order = candidate.config, CANDIDATE.dump_json(candidate)
        with progress_bar("Training") as update:

            def show(progress: Progress) -> None:
                update(progress.step, progress.total_steps, progress.note)
                report(progress)

            is_shared = config.recipe != "frozen"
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
    from finetide.training import loop

    store, candidate = Store(), CANDIDATE.validate_json(order)
    spec = candidate.spec

    is_classic = candidate.config.recipe in (None, "classic")  # whose epochs stay as they were

    def metric(logits: Any, truth: Any) -> float:
        return metric_of_logits(candidate.metric, truth, logits, spec, absent_as_zero=is_classic)

    if candidate.config.recipe == "frozen":
        from finetide.linear.frozen import fit_frozen

        return fit_frozen(candidate.job(store), output, metric, report)
    checkpoints = StoredCheckpoints(store, train(store, candidate).key)
    return loop.train(candidate.job(store), output, metric, checkpoints, report)


if __name__ == "__main__":
    from finetide.training.distributed import as_launched

    as_launched(take_part)
