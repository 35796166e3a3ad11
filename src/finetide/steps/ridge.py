"""The steps that fit a ridge, and tune the top layers that a blend adds to it."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.folds import FOLDS
from finetide.evaluation.predictions import Predictions, numbers_of
from finetide.evaluation.record import Trial
from finetide.evaluation.scores import Array, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.models.finetuning.job import Progress
from finetide.models.plan import Result, TrainingRequest
from finetide.models.ridge.tokens import cut
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.embed import SECONDS_FILE, Embedded, embedded, find_blocks, lean_of
from finetide.store.store import Ref, Step
from finetide.system.files import digest_of_json, write_json
from finetide.system.progress import progress_bar

if TYPE_CHECKING:  # a cached run does without SciPy's solvers and ONNX
    from finetide.models.ridge.assembly import Fitted
    from finetide.models.ridge.checkpoint import Head

TUNED_FILE, FEATURES_FILE, HONEST_FILE, STOCK = "tuned.npz", "features.npy", "honest.npy", "stock"
MEASURED_ROWS = 5000
# What bounds a blend's cost. Longer texts are told apart by their words, and gain nothing by it.
STEPS, FOLD_TOKENS, TUNED_TOKENS, USUAL_TOKENS, FEWEST_ROWS = 130, 60_000, 128, 64, 60
GAIN = 0.99  # of the ridge's loss, which a blend must get below

Fit = Callable[[bool], "Fitted"]  # on the vectors from below the top layers, or from all
log = logging.getLogger(__name__)


def _learned(dataset: Dataset) -> tuple[str, ...]:
    """Validation rows choose nothing here, so they teach, unless they stand in for test rows."""
    return SPLITS[: 2 if dataset.held_out == "test" and not dataset.limit else 1]


def fit_ridge(context: Context, config: Config, dataset: Dataset) -> Result:
    store, spec, rows = context.store, dataset.spec, numbers_of(dataset, *_learned(dataset))
    blocks, given = find_blocks(context, dataset), embedded(context, dataset, config, rows)
    metric, trust = config.metric or spec.metrics[0], config.model.trust_remote_code

    @cache
    def fit(lower: bool) -> "Fitted":
        from finetide.models.ridge.assembly import Fitted

        examples = given.examples(store, dataset, blocks, config, lower)
        wanted = np.r_[examples.some(MEASURED_ROWS), len(dataset.table("train")) : len(rows)]
        is_wanted = np.isin(examples.blocks, examples.blocks[wanted])
        return Fitted.of(examples, np.flatnonzero(is_wanted))

    inputs = given.digests() | {
        "labels": dataset.digest("context"),
        "base": given.bases[0].digest(),
    }
    inputs["settings"] = digest_of_json([lean_of(config, dataset), given.length])
    # Folds would learn from rows that came later.
    may_tune = config.train.recipe == "blend" and not config.data.time
    tuned = tune(context, given, fit, inputs, config.train.seed) if may_tune else None
    trained = train(context, given, fit, inputs, tuned, dataset, metric)
    candidate = TrainingRequest(
        given.bases[0], given.tokenized, spec, config.train, metric, False, trust
    )
    result = Result.load(store, candidate, config, trained)
    alike: dict[str, Any] = {
        "learning_rate": None,
        "seed": config.train.seed,
        "scored_on": "left-out rows",
    }
    trials = [Trial(config.model.checkpoint, **one, **alike) for one in result.training["trials"]]
    return replace(result, trials=trials, learned=_learned(dataset))


@step
def tune(context: Context, given: Embedded, fit: Fit, inputs: dict[str, str], seed: int) -> Ref:
    """The top layers, once for each fold, unless that cannot pay or the first shows no gain."""

    def build(folder: Path) -> None:
        alone, started = fit(False), time.monotonic()
        tokens = [cut(ids, min(TUNED_TOKENS, given.length)) for ids in alone.examples.tokens]
        rows, usual = len(alone.examples.blocks), float(np.mean([*map(len, tokens)]))
        is_in_reach = rows <= MEASURED_ROWS and len(np.unique(alone.examples.blocks)) >= FEWEST_ROWS
        if usual > USUAL_TOKENS or not is_in_reach:
            why = "the texts are long" if is_in_reach else "of the number of rows"
            log.info("No layers are tuned, because %s.", why)
        elif found := _tuned(context, given, fit, tokens, usual, seed):
            np.savez(folder / TUNED_FILE, **found)
        write_json(folder / SECONDS_FILE, time.monotonic() - started)

    return context.store.run(Step("tune", 1, build, inputs, {"seed": seed}))


def _tuned(
    context: Context, given: Embedded, fit: Fit, tokens: list[Array], usual: float, seed: int
) -> dict[str, Any] | None:
    from finetide.models.ridge.bert import Bert
    from finetide.models.ridge.top_layers import BATCH, tune_folds
    from finetide.models.transformer.threads import sharing_cores

    examples, base = fit(False).examples, context.store.folder(given.bases[0])
    bert, steps = Bert.at(base), min(STEPS, round(FOLD_TOKENS / BATCH / usual))
    if not bert.lower_layers:
        log.info("No layers are tuned, because the encoder has only one.")
        return None
    folds, outputs = np.full(len(tokens), -1), examples.targets.shape[1]
    folds[: len(examples.blocks)] = np.unique(examples.blocks, return_inverse=True)[1] % FOLDS
    logits, done = np.zeros((len(examples.blocks), outputs), np.float32), 0
    total: dict[str, Array] = {}

    def after_step() -> None:
        nonlocal done
        done, note = done + 1, f"fold {done // steps + 1} of {FOLDS}"
        update(done, FOLDS * steps, note)
        show(100 * done / FOLDS / steps, f"Step {done:,} of {FOLDS * steps:,}, {note}")

    layers, shape = range(bert.lower_layers, bert.layers), (examples.spec.task, outputs)
    each = tune_folds(base, layers, tokens, examples.truth, folds, shape, steps, seed, after_step)
    with sharing_cores(), progress_bar("Tuning") as update, context.progress("Training") as show:
        for fold, (weights, found) in enumerate(each):
            logits[rows := np.flatnonzero(folds == fold)] = found
            if not fold and fit(True).loss_on(rows, found) > fit(False).loss_on(rows):
                log.info("Tuning the top layers adds nothing on the first fold, so it stops there.")
                return None
            for name, value in weights.items():
                total[name] = value / FOLDS + total.get(name, 0)
    return total | {"logits": logits}


@step
def train(
    context: Context,
    given: Embedded,
    fit: Fit,
    inputs: dict[str, str],
    tuned: Ref | None,
    dataset: Dataset,
    metric: str,
) -> Ref:
    store, spec, (spread, mean) = context.store, dataset.spec, given.units(dataset)
    tuning = tuned if tuned and TUNED_FILE in tuned.files else None

    def table(rows: Array, logits: Array) -> Predictions:
        return Predictions(given.rows[rows], scores_of(logits * spread + mean, spec))

    def score(one: "Fitted") -> float:
        scores = table(one.rows, one.logits).scores
        return metric_at_best(metric, dataset.truth(*SPLITS)[one.rows], scores, spec)

    def build(folder: Path) -> None:
        from finetide.models.ridge.assembly import write_model
        from finetide.models.ridge.bert import Bert

        started, encoders = time.monotonic(), [Bert.at(store.folder(b)) for b in given.bases]
        tried = [best := fit(False)]
        if tuning:
            head, logits = _head_in(store.folder(tuning), encoders[0].lower_layers)
            tried.append(blend := fit(True).blended(head, logits))
            best = blend if blend.link.loss < GAIN * best.link.loss else best
        stock, stock_logits = best.stock_head()
        write_model(best, stock, encoders, given.length, (spread, mean), folder / "model")
        replace(spec, kind="ridge").save(folder / "model")
        (folder / STOCK).mkdir()
        table(best.rows, stock_logits).save(folder / STOCK)
        _save_left_out(best, table, dataset, folder)

        encoding = sum(store.read_json(ref, SECONDS_FILE) for ref in given.vectors)
        alone = encoding + time.monotonic() - started
        seconds = alone + (store.read_json(tuned, SECONDS_FILE) if tuned else 0)
        trials = [
            {
                "recipe": "blend" if one.tuned else "ridge",
                "score": score(one),
                "seconds": seconds if one.tuned else alone,
                "chosen": one is best,
            }
            for one in tried
        ]
        progress = Progress(0, 0.0, 0, len(given.rows), seconds, best_epoch=1, scores=[score(best)])
        how = {"device": "cpu", "precision": "fp32", "processes": 1, "forward": "onnx"}
        chosen = dict(zip(("word_share", "penalty"), best.ridge.settings, strict=True))
        write_json(folder / "training.json", asdict(progress) | how | chosen | {"trials": trials})

    more = {"tuned": tuning.digest(TUNED_FILE)} if tuning else {}
    settings = {"metric": metric, "positive": spec.positive_index}
    return store.run(Step("ridge", 3, build, inputs | more, settings))


def _save_left_out(
    fitted: "Fitted", table: Callable[[Array, Array], Predictions], dataset: Dataset, folder: Path
) -> None:
    """With the rows' features, and with data.time which of them knew only earlier rows."""
    from finetide.models.ridge.kernel import centred

    left_out, count = table(fitted.rows, fitted.logits), len(fitted.examples.blocks)
    moments = dataset.context(*SPLITS)["moment"]
    if moments.null_count < len(moments):
        # A row with no date came from a review, and so after the others.
        moments = moments.fill_null(np.inf).to_numpy()[:count]
        forecasts = table(*fitted.forecasts(moments, count - len(dataset.table("train"))))
        left_out = left_out.with_rows(forecasts.rows, forecasts.scores)
        np.save(folder / HONEST_FILE, forecasts.rows)
    left_out = left_out.on(left_out.rows.argsort())
    left_out.save(folder)
    vectors = (one[left_out.rows] for one in fitted.examples.vectors)
    features = np.hstack(list(map(centred, vectors, fitted.ridge.kernel.centres)))
    np.save(folder / FEATURES_FILE, features.astype(np.float32))


def _head_in(folder: Path, first_layer: int) -> tuple["Head", Array]:
    from finetide.models.ridge.checkpoint import Head

    with np.load(folder / TUNED_FILE) as file:
        parts = (name.split(".", 2) for name in file if name.startswith("layers."))
        layers = {
            f"encoder.layer.{first_layer + int(number)}.{rest}": file[f"layers.{number}.{rest}"]
            for _, number, rest in parts
        }
        head = Head(file["centre"], file["classifier.weight"], file["classifier.bias"], layers)
        return head, file["logits"]
