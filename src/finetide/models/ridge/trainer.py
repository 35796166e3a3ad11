"""The two trainers that keep the encoder frozen, or most of it: the ridge and the blend."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits

from finetide.data.dataset import Dataset
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.record import TrainingLog, Trial
from finetide.evaluation.scores import Array, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.models.encoders.encoder import WEIGHTS_FILE
from finetide.models.plan import Plan, TrainingRequest
from finetide.models.ridge import rows
from finetide.models.ridge.blending import Blend, tuned_blend
from finetide.models.ridge.graph import Tuned, whole_graph
from finetide.models.ridge.left_out import CalibratedRegression
from finetide.models.ridge.machine_labels import AnyRidge, best_ridge
from finetide.models.ridge.rows import NAMES_FILE, Embedded
from finetide.models.ridge.stock import LinearHead, write_checkpoint
from finetide.models.trainer import (
    BESIDE_FILES,
    ROW_METADATA_FILE,
    Report,
    Tokenization,
    TrainingResult,
)
from finetide.spec import RIDGE_FILE, SPEC_FILE
from finetide.store.arrow import read_table
from finetide.store.sharing import link_or_copy
from finetide.store.store import Store

FIRST_ENCODER_FILE = "first-encoder.safetensors"  # in int8; in fp32 the stock checkpoint serves
SECOND_ENCODER_FILE = "second-encoder.safetensors"
TUNED_LAYERS_FILE = "tuned-layers.safetensors"
MEASURED_ROWS = 5000  # about so many, and the validation rows, get left-out scores
THREADED_ROWS = 1500
GAIN = 0.99  # of the ridge's loss, which a blend must get below
METRIC_ROWS = 2000  # with so many left-out rows, a blend must also have the better metric
# It obeys any value of these. A ridge draws nothing at random, records no CUDA graph, and needs
# no process to load its rows.
OBEYED = (
    "train.class_weights",
    "train.seed",
    "train.device",
    "train.cuda_graphs",
    "train.checkpoint_seconds",
    "train.micro_batch_size",
    "train.workers",
)

log = logging.getLogger(__name__)


class RidgeTrainer:
    reads: tuple[str, ...] = (
        *("train", "validation", "tokenizer"),
        *(BESIDE_FILES["train"], BESIDE_FILES["validation"]),
        *(ROW_METADATA_FILE, NAMES_FILE, SPEC_FILE),
    )

    def cannot_obey(self, setting: str, value: object) -> bool:
        if setting == "train.precision":
            return value != "fp32"
        return setting not in (*OBEYED, "model.stock_only")

    def tokenization(self, plan: Plan, dataset: Dataset, base: Path, folder: Path) -> Tokenization:
        return rows.tokenization(plan, dataset, base, folder)

    def fit(
        self, request: TrainingRequest, store: Store, folder: Path, report: Report
    ) -> TrainingResult:
        started = time.monotonic()
        source = store.folder(request.rows)
        metadata = read_table(source / ROW_METADATA_FILE)
        embedded = rows.embed(request, store, metadata["block"].to_numpy(), report)
        scoring = _Scoring(request, embedded, metadata, len(read_table(source / "train")))

        # On small matrices, NumPy's threads and SciPy's mostly wait for one another.
        threads = 1 if len(metadata) < THREADED_ROWS else None
        with threadpool_limits(threads, user_api="blas"):
            return self._fit_to(scoring, source, folder, report, started)

    def _fit_to(
        self, scoring: "_Scoring", source: Path, folder: Path, report: Report, started: float
    ) -> TrainingResult:
        request = scoring.request
        embedded = scoring.embedded
        examples = embedded.examples
        head = LinearHead.fit(examples, embedded.head_inputs, scoring.rows)
        stock = CalibratedRegression.calibrated(examples, head, scoring.rows)
        model = folder / "model"
        model.mkdir()
        layer = head.output_layer(stock.calibration.in_units(embedded.spread, embedded.mean))
        write_checkpoint(embedded.ensemble.first, layer, request.spec, source / "tokenizer", model)
        if request.plan.stock_only:
            trial = scoring.trial("ridge", stock, started)
            return scoring.result(stock, [trial], started, precision="fp32", penalty=head.penalty)

        best = CalibratedRegression.calibrated(examples, best_ridge(examples), scoring.rows)
        trials = [scoring.trial("ridge", best, started)]
        tuned = None
        precision = "int8" if embedded.ensemble.first.options.in_int8 else "fp32"
        blend = self.blend(request.plan, embedded, best, scoring.has_time, report)
        if blend:
            trials.append(scoring.trial("blend", blend.fitted, started))
        if blend and _pays(blend.fitted, best, scoring):
            best = blend.fitted
            tuned = blend.tuned
            precision = blend.precision

        _write_graph(embedded, best, tuned, model)
        replace(request.spec, kind="ridge").save(model)
        settings = best.regression.settings._asdict()
        names = request.spec.columns or ()
        settings["column_weights"] = dict(zip(names, settings["column_weights"], strict=True))
        chosen = "blend" if tuned else "ridge"
        trials = [replace(trial, chosen=trial.recipe == chosen) for trial in trials]
        result = scoring.result(best, trials, started, precision=precision, **settings)
        return replace(result, kind="ridge", stock_predictions=scoring.left_out(stock))

    def blend(
        self,
        plan: Plan,
        embedded: Embedded,
        ridge: CalibratedRegression[AnyRidge],
        has_time: bool,
        report: Report,
    ) -> Blend | None:
        return None


class BlendTrainer(RidgeTrainer):
    """A ridge, and tuned top layers beside it where those lower the loss on left-out rows."""

    def cannot_obey(self, setting: str, value: object) -> bool:
        return setting not in (*OBEYED, "train.precision")

    def blend(
        self,
        plan: Plan,
        embedded: Embedded,
        ridge: CalibratedRegression[AnyRidge],
        has_time: bool,
        report: Report,
    ) -> Blend | None:
        if has_time:
            log.info("No layers are tuned, because their folds would learn from later rows.")
            return None
        return tuned_blend(plan, embedded, ridge, report)


class _Scoring:
    """Which rows measure a ridge, and what it is to report of its scores for them."""

    def __init__(
        self, request: TrainingRequest, embedded: Embedded, metadata: Any, train_rows: int
    ) -> None:
        self.request = request
        self.embedded = embedded
        self.moments = metadata["moment"]
        self.has_time = self.moments.null_count < len(self.moments)
        self.validation_rows = np.arange(train_rows, len(metadata))

        examples = embedded.examples
        blocks = examples.blocks
        wanted = np.concatenate([examples.some(MEASURED_ROWS), self.validation_rows])
        if examples.machine:  # among a machine's many rows, the sample would miss people's
            wanted = np.concatenate([wanted, np.flatnonzero(examples.by_people)[:MEASURED_ROWS]])
        self.rows = np.flatnonzero(np.isin(blocks, blocks[wanted]))

    def left_out(self, fitted: CalibratedRegression[Any]) -> Predictions:
        return Predictions(fitted.rows, self._scores(fitted.logits), method="left-out")

    def score(self, fitted: CalibratedRegression[Any]) -> float:
        """The run's metric on the left-out rows."""
        measures = np.isin(fitted.rows, fitted.examples.measuring(fitted.rows))
        truth = fitted.examples.truth[fitted.rows[measures]]
        scores = scores_of(fitted.logits[measures], self.request.spec)
        return metric_at_best(self.request.plan.metric, truth, scores, self.request.spec)

    def trial(self, recipe: str, fitted: CalibratedRegression[Any], started: float) -> Trial:
        plan = self.request.plan
        return Trial(
            checkpoint=plan.base.checkpoint,
            recipe=recipe,
            score=self.score(fitted),
            seconds=time.monotonic() - started,
            chosen=True,
            learning_rate=None,
            seed=plan.settings.seed,
            scored_on="left-out rows",
        )

    def result(
        self,
        fitted: CalibratedRegression[Any],
        trials: list[Trial],
        started: float,
        **settings: Any,
    ) -> TrainingResult:
        predictions = self._forecasts(fitted) if self.has_time else self.left_out(fitted)
        features = fitted.regression.features(predictions.rows).astype(np.float32)
        device = self.embedded.ensemble.first.device
        training_log = TrainingLog(
            seconds=time.monotonic() - started,
            examples=len(fitted.examples.blocks),
            device=device,
            processes=1,
            forward="onnx" if device == "cpu" else "stock",
            **settings,
        )
        learned = ["train", "validation"] if len(self.validation_rows) else ["train"]
        return TrainingResult(
            replace(predictions, features=features), training_log, trials, learned
        )

    def _forecasts(self, fitted: CalibratedRegression[Any]) -> Predictions:
        """With data.time, only the latest rows measure, each scored without all later ones."""
        # A row with no date came from a review, and so after the others.
        moments = self.moments.fill_null(np.inf).to_numpy()
        latest, logits = fitted.forecasts(moments, least=len(self.validation_rows))
        predictions = self.left_out(fitted).with_rows(latest, self._scores(logits))
        predictions = predictions.on(predictions.rows.argsort())
        return replace(predictions, method="later", measures=np.isin(predictions.rows, latest))

    def _scores(self, logits: Array) -> Array:
        return scores_of(logits * self.embedded.spread + self.embedded.mean, self.request.spec)


def _pays(
    blend: CalibratedRegression[AnyRidge], ridge: CalibratedRegression[AnyRidge], scoring: _Scoring
) -> bool:
    """A blend must have the lower loss on the left-out rows, and with many also the better metric.

    On few rows the metric is too noisy to choose by, and a blend's errs low.
    """
    if blend.calibration.loss >= GAIN * ridge.calibration.loss:
        return False
    measuring = ridge.examples.measuring(ridge.rows)
    return len(measuring) < METRIC_ROWS or scoring.score(blend) > scoring.score(ridge)


def _write_graph(
    embedded: Embedded, best: CalibratedRegression[AnyRidge], tuned: Tuned | None, model: Path
) -> None:
    """Write the graph, and the weights that it points to beside the stock checkpoint's."""
    first, *others = embedded.ensemble.encoders
    first_file = model / WEIGHTS_FILE
    if first.options.in_int8:
        first_file = model / FIRST_ENCODER_FILE
        link_or_copy(first.weights_file, first_file)
    tensors = [first.architecture.tensors_in(first_file)]
    if tuned:
        layers = (
            first.architecture.quantized(tuned.layers) if first.options.in_int8 else tuned.layers
        )
        save_file(layers, model / TUNED_LAYERS_FILE)
        tensors[0] |= first.architecture.tensors_in(model / TUNED_LAYERS_FILE)
    for second in others:
        link_or_copy(second.weights_file, model / SECOND_ENCODER_FILE)
        tensors.append(second.architecture.tensors_in(model / SECOND_ENCODER_FILE))

    calibration = best.calibration.in_units(embedded.spread, embedded.mean)
    graph = whole_graph(embedded.ensemble, tensors, best.regression, calibration, tuned)
    (model / RIDGE_FILE).write_bytes(graph.SerializeToString())
