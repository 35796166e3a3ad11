"""The steps of a review and of a look at the traffic."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import TypeAdapter

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch import unlabelled
from finetide.data.dataset import Dataset, Texts, texts_of
from finetide.evaluation.folds import folds_of
from finetide.evaluation.linear import as_features
from finetide.evaluation.scores import Array, scores_of
from finetide.inference.predicting import load_classifier
from finetide.labelling import suspects
from finetide.labelling.drift import Drift, drift
from finetide.labelling.next_rows import Pick, choose_next
from finetide.labelling.scored import Known, Scored
from finetide.labelling.suspects import LearningCurve, learning_curve, ridge_curve
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.plan import Base
from finetide.models.ridge.assembly import Fitted
from finetide.models.transformer.loading import if_present
from finetide.registry.versions import Version
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context, step
from finetide.steps.embed import Embedded, embedded, find_blocks
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import digest_of_json, write_json
from finetide.system.progress import progress_bar

CHUNK_ROWS, EMBEDDED_TOKENS = 1024, 256
SCORES_FILE, RESULT_FILE = "scores.npy", "result.json"
Arrays = tuple[NDArray[np.floating], ...]


@step
def score(context: Context, version: Version, rows: pa.Table, device: str) -> Scored:
    store, registry = context.store, context.registry

    def build(folder: Path) -> None:
        trust = registry.record(version).config["model"]["trust_remote_code"]
        model = load_classifier(registry, version, if_present(device), trust)

        def compute(texts: Texts) -> Arrays:
            outputs = model.outputs(texts)
            return outputs.scores.astype(np.float32), outputs.features.astype(np.float16)

        _in_chunks(rows, compute, context, folder)

    inputs = {"model": version.digest, "rows": digest_of_texts(rows)}
    ref = store.run(Step("score", 1, build, inputs))
    return Scored(rows, *(np.load(store.folder(ref) / f"{n}.npy") for n in (0, 1)))


@step
def embed(context: Context, base: Base, rows: pa.Table, config: Config) -> Any:
    """By a model that has seen no label: a trained one has learned the wrong ones too."""
    store = context.store

    def build(folder: Path) -> None:
        from finetide.models.transformer.forward import load_transformer, pooled_states
        from finetide.models.transformer.threads import sharing_cores

        device, trust = if_present(config.train.device), config.model.trust_remote_code
        encoder = load_transformer(store.folder(base), "encoder", device, trust)
        encoder.tokenizer.model_max_length = EMBEDDED_TOKENS
        with sharing_cores():
            _in_chunks(rows, lambda texts: (pooled_states(encoder, texts),), context, folder)

    inputs = {"base": base.digest(), "rows": digest_of_texts(rows)}
    ref = store.run(Step("embed", 1, build, inputs))
    return np.load(store.folder(ref) / "0.npy")


def _in_chunks(
    rows: pa.Table, compute: Callable[[Texts], Arrays], context: Context, folder: Path
) -> None:
    parts = []
    with progress_bar("Rows") as update, context.progress("Scoring") as show:
        for start in range(0, len(rows), CHUNK_ROWS):
            parts.append(compute(texts_of(rows[start : start + CHUNK_ROWS])))
            done = min(start + CHUNK_ROWS, len(rows))
            show(100 * done / len(rows), f"{done:,} of {len(rows):,} rows")
            if len(rows) > CHUNK_ROWS:
                update(done, len(rows), "through the model")
    for number, arrays in enumerate(zip(*parts, strict=True)):
        np.save(folder / f"{number}.npy", np.concatenate(arrays))


def digest_of_texts(rows: pa.Table) -> str:
    starts = range(0, len(rows), CHUNK_ROWS)
    return digest_of_json([digest_of_json(texts_of(rows[at : at + CHUNK_ROWS])) for at in starts])


@step
def read_texts(context: Context, source: str, data: DataConfig, spec: Spec) -> pa.Table:
    context.cached = False
    return unlabelled.from_source(source, data, spec)


def left_out_scores(
    context: Context, config: Config, dataset: Dataset, labelled: pa.Table
) -> tuple[Array, LearningCurve]:
    """For every labelled row; and how the score grows with their number."""
    metric = config.metric or dataset.spec.metrics[0]
    if recipe_of(config.train.recipe).is_ridge:
        given = embedded(context, dataset, config, np.arange(len(labelled)))
        return leave_out(context, given, dataset, config, metric)
    base = fetch_model(context, config.model.model_copy(update={"init": "pretrained"}))
    return cross_fit(context, base, embed(context, base, labelled, config), dataset, metric)


@step
def leave_out(
    context: Context, given: Embedded, dataset: Dataset, config: Config, metric: str
) -> tuple[Array, LearningCurve]:
    def build(folder: Path) -> None:
        examples = given.examples(context.store, dataset, find_blocks(context, dataset), config)
        # A lean towards rare classes would make the labels of common ones look wrong.
        fitted = Fitted.of(replace(examples, lean=0), np.arange(len(given.rows)))
        spread, mean = given.units(dataset)
        np.save(folder / SCORES_FILE, scores_of(fitted.logits * spread + mean, dataset.spec))
        write_json(
            folder / RESULT_FILE, asdict(ridge_curve(examples, fitted.ridge.settings, metric))
        )

    inputs = given.digests() | {"labels": dataset.digest("context")}
    settings = {"metric": metric, "positive": dataset.spec.positive_index}
    ref = context.store.run(Step("leave-out", 1, build, inputs, settings))
    curve = LearningCurve(**context.store.read_json(ref, RESULT_FILE))
    return np.load(context.store.folder(ref) / SCORES_FILE), curve


@step
def cross_fit(
    context: Context, base: Base, states: Array, dataset: Dataset, metric: str
) -> tuple[Array, LearningCurve]:
    """Every row's out-of-fold scores, from frozen fits on the states that `base` gave."""

    def build(folder: Path) -> None:
        truth, hashes = dataset.truth(*SPLITS), dataset.hashes(*SPLITS)
        given = as_features(states), truth, folds_of(hashes, suspects.FOLDS), dataset.spec
        c = suspects.penalty_for(*given)
        np.save(folder / SCORES_FILE, scores := suspects.out_of_fold(*given, c))
        write_json(folder / RESULT_FILE, asdict(learning_curve(*given, c, metric, scores)))

    inputs = {"base": base.digest(), "rows": dataset.digest()}
    settings = {"limit": dataset.limit, "metric": metric, "positive": dataset.spec.positive_index}
    ref = context.store.run(Step("cross-fit", 2, build, inputs, settings))
    curve = LearningCurve(**context.store.read_json(ref, RESULT_FILE))
    return (np.load(context.store.folder(ref) / SCORES_FILE), curve)


@step
def choose_rows(
    context: Context, version: Version, pool: Scored, known: Known, labelled: pa.Table, count: int
) -> list[Pick]:
    def build(folder: Path) -> None:
        write_json(folder / RESULT_FILE, [*map(asdict, choose_next(pool, known, labelled, count))])

    inputs = _inputs(version, texts=pool.rows, held_out=known.held_out.rows, own=labelled)
    ref = context.store.run(Step("choose-rows", 1, build, inputs, {"count": count}))
    return [Pick(**pick) for pick in context.store.read_json(ref, RESULT_FILE)]


@step
def compare(
    context: Context, version: Version, recent: Scored, earlier: Scored, rows: int
) -> Drift:
    def build(folder: Path) -> None:
        record = context.registry.record(version)
        found = drift(recent, earlier, record.spec, record.automation, rows)
        write_json(folder / RESULT_FILE, asdict(found))

    inputs = _inputs(version, texts=recent.rows, earlier=earlier.rows)
    ref = context.store.run(Step("compare", 3, build, inputs, {"rows": rows}))
    return TypeAdapter(Drift).validate_python(context.store.read_json(ref, RESULT_FILE))


def _inputs(version: Version, **tables: pa.Table) -> dict[str, str]:
    digests = {name: digest_of_texts(rows) for name, rows in tables.items()}
    return digests | {"model": version.digest}
