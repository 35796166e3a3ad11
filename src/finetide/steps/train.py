"""The train step, which is the same for every trainer, and the choice among several plans."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from finetide.data.dataset import Dataset
from finetide.errors import TrainingCancelled, is_disk_full
from finetide.evaluation.bootstrap import Evidence, difference_bounds
from finetide.evaluation.predictions import (
    PREDICTIONS_FILE,
    Predictions,
    representative_predictions,
    row_numbers_of,
)
from finetide.evaluation.record import TrainingLog, Trial
from finetide.evaluation.scores import Array, answers_of
from finetide.evaluation.threshold import with_thresholds
from finetide.models.model import Model, load
from finetide.models.plan import Plan, TrainingRequest
from finetide.models.trainer import Report, TrainingResult, Update, trainer_for, training_key
from finetide.models.transformer.loading import if_present
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Ref, Step, Store
from finetide.system.files import read_json, write_json
from finetide.system.progress import progress_bar

RESULT_FILE = "result.json"
STOCK_FOLDER = "stock"
LEAD_CONFIDENCE = 0.8  # that a later plan is better than the first, for it to be chosen

log = logging.getLogger(__name__)


class _StoredResult(BaseModel):
    log: TrainingLog
    trials: list[Trial]
    learned: list[str]
    kind: str | None


@dataclass(frozen=True)
class TrainedModel:
    """A model in the store, and what its trainer said of it."""

    request: TrainingRequest
    ref: Ref
    folder: Path  # of the model
    result: TrainingResult

    @property
    def plan(self) -> Plan:
        return self.request.plan

    @property
    def scoring_device(self) -> str:
        return if_present(self.plan.settings.device)

    def model(self) -> Model:
        return load(self.folder, self.scoring_device, self.plan.trust_remote_code)

    def predictions_for(self, dataset: Dataset, split: str) -> Predictions:
        """The trainer's own, or else the finished model's."""
        rows = row_numbers_of(dataset, split)
        own = self.result.predictions and self.result.predictions.among(rows)
        if own and len(own.rows):
            return own
        outputs = self.model().outputs(dataset.texts(split), dataset.columns(split))
        return Predictions(rows, outputs.scores, outputs.features)


@step
def train(context: Context, request: TrainingRequest) -> Ref:
    """Train one model. When deployed, a worker of the gpu pool does it."""
    elsewhere = context.train_elsewhere(request)
    if elsewhere:
        return elsewhere

    with context.progress("Training") as show:

        def report(update: Update) -> None:
            place = f"{update.unit} {update.done:,} of {update.total:,}"
            show(100 * update.done / update.total, f"{place}, {update.note}")

        ref = context.store.run(training(context.store, request, report))
    StoredCheckpoints(context.store, training_key(request)).clear()
    return ref


def training(store: Store, request: TrainingRequest, report: Report = lambda _: None) -> Step:
    def build(folder: Path) -> None:
        with progress_bar("Training") as show:

            def report_twice(update: Update) -> None:
                show(update.done, update.total, update.note)
                report(update)

            result = trainer_for(request.plan.recipe).fit(request, store, folder, report_twice)
        _save(result, folder)

    return Step("train", 8, build, {"request": training_key(request)})


def train_best(
    context: Context, requests: list[TrainingRequest], dataset: Dataset, blocks: Array | None
) -> TrainedModel:
    """Train each, and choose by their predictions. One that fails is left out, unless all do."""
    candidates = []
    failures = []
    for request in requests:
        try:
            candidates.append(load_trained(context.store, request, train(context, request)))
        except Exception as error:
            is_last_hope = request is requests[-1] and not candidates
            if is_last_hope or isinstance(error, TrainingCancelled) or is_disk_full(error):
                raise
            failures.append(_failed(request.plan, error))

    best = candidates[0]
    for rival in candidates[1:]:
        assert blocks is not None  # pretraining has one plan
        if _leads(rival, best, dataset, blocks):
            best = rival

    trials = [
        replace(trial, chosen=trial.chosen and candidate is best)
        for candidate in candidates
        for trial in candidate.result.trials
    ]
    return replace(best, result=replace(best.result, trials=trials + failures))


def _leads(rival: TrainedModel, best: TrainedModel, dataset: Dataset, blocks: Array) -> bool:
    """Whether it is better on the validation rows by more than chance. Test rows take no part."""
    spec = dataset.spec

    def on_validation(trained: TrainedModel) -> Predictions:
        return representative_predictions(
            trained.predictions_for(dataset, "validation"), dataset, blocks, ["train"]
        )

    def answers(predictions: Predictions) -> Array:
        rule = "best_f1" if spec.task == "multilabel" else None
        tuned, _ = with_thresholds(rule, truth, predictions.scores, spec, False)
        return answers_of(predictions.scores, tuned)

    challenger = on_validation(rival)
    holder = on_validation(best)
    truth = dataset.truth(*SPLITS)[holder.rows]
    evidence = Evidence(spec, truth, answers(challenger), answers(holder), blocks[holder.rows])
    lower_bound, _ = difference_bounds(evidence, best.plan.metric, LEAD_CONFIDENCE)
    return lower_bound > 0


def _failed(plan: Plan, error: Exception) -> Trial:
    log.warning("A candidate from %s failed, and is left out: %s", plan.base.checkpoint, error)
    return Trial(
        checkpoint=plan.base.checkpoint,
        recipe=plan.recipe,
        score=None,
        seconds=0.0,
        chosen=False,
        learning_rate=plan.settings.learning_rate,
        seed=plan.settings.seed,
        scored_on="validation",
        error=str(error),
    )


def _save(result: TrainingResult, folder: Path) -> None:
    stored = _StoredResult(
        log=result.log, trials=result.trials, learned=result.learned, kind=result.kind
    )
    write_json(folder / RESULT_FILE, stored.model_dump())
    if result.predictions:
        result.predictions.save(folder)
    if result.stock_predictions:
        (folder / STOCK_FOLDER).mkdir()
        result.stock_predictions.save(folder / STOCK_FOLDER)


def load_trained(store: Store, request: TrainingRequest, ref: Ref) -> TrainedModel:
    folder = store.folder(ref)
    stored = _StoredResult(**read_json(folder / RESULT_FILE))
    # The same weights may have come under another name.
    checkpoint = request.plan.base.checkpoint
    result = TrainingResult(
        predictions=_predictions_in(folder),
        log=stored.log,
        trials=[replace(trial, checkpoint=checkpoint) for trial in stored.trials],
        learned=stored.learned,
        kind=stored.kind,
        stock_predictions=_predictions_in(folder / STOCK_FOLDER),
    )
    return TrainedModel(request, ref, folder / "model", result)


def _predictions_in(folder: Path) -> Predictions | None:
    return Predictions.load(folder) if (folder / PREDICTIONS_FILE).exists() else None
