"""The steps of a review, and of a look at the traffic."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.sections import ModelConfig, RetrainConfig, TokenizeConfig, TrainConfig
from finetide.data.batch import unlabelled
from finetide.data.batch.row_tables import columns_of, machine_answers, model_input
from finetide.data.dataset import Dataset, texts_of
from finetide.evaluation.scores import Array, scores_of
from finetide.inference.predicting import load_classifier
from finetide.labelling.drift import Drift, drift
from finetide.labelling.next_rows import Pick, choose_next
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.suspects import CURVE_ROWS, LearningCurve, ridge_curve
from finetide.models.plan import Plan, TrainingRequest
from finetide.models.ridge.left_out import CalibratedRegression
from finetide.models.ridge.machine_labels import best_ridge
from finetide.models.ridge.rows import embed
from finetide.models.ridge.tuning import Tuning
from finetide.models.trainer import Update, training_key
from finetide.models.transformer.loading import if_present
from finetide.registry.versions import Version
from finetide.spec import Spec
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context, step
from finetide.steps.evaluate import find_blocks
from finetide.steps.fetch_model import own_encoder
from finetide.steps.select import select
from finetide.steps.tokenize import tokenize
from finetide.store.store import Step
from finetide.system.files import digest_of_json, write_json
from finetide.system.progress import progress_bar

CHUNK_ROWS = 1024
SCORES_FILE = "scores.npy"
FEATURES_FILE = "features.npy"
RESULT_FILE = "result.json"


@dataclass(frozen=True)
class LeftOutScores:
    scores: Array  # of every labelled row
    curve: LearningCurve | None  # beside a machine's labels, it takes enough of people's


@step
def read_texts(
    context: Context, source: str, data: DataConfig, spec: Spec, own: DataConfig | None = None
) -> pa.Table:
    """Read texts that no person has labelled."""
    context.cached = False
    return unlabelled.from_source(source, data, spec, own)


@step
def score(context: Context, version: Version, rows: pa.Table, device: str) -> ScoredRows:
    """Run texts through a version."""
    store = context.store

    def build(folder: Path) -> None:
        trust = context.registry.record(version).config["model"]["trust_remote_code"]
        model = load_classifier(context.registry, version, if_present(device), trust)
        scores = []
        features = []
        with progress_bar("Rows") as update, context.progress("Scoring") as show:
            for start in range(0, len(rows), CHUNK_ROWS):
                chunk = rows[start : start + CHUNK_ROWS]
                outputs = model.outputs_with(store, texts_of(chunk), columns_of(chunk, model.spec))
                scores.append(outputs.scores.astype(np.float32))
                features.append(outputs.features.astype(np.float16))

                done = min(start + CHUNK_ROWS, len(rows))
                show(100 * done / len(rows), f"{done:,} of {len(rows):,} rows")
                if len(rows) > CHUNK_ROWS:
                    update(done, len(rows), "through the model")
        np.save(folder / SCORES_FILE, np.concatenate(scores))
        np.save(folder / FEATURES_FILE, np.concatenate(features))

    folder = store.folder(store.run(Step("score", 2, build, _inputs(version, rows=rows))))
    return ScoredRows(rows, np.load(folder / SCORES_FILE), np.load(folder / FEATURES_FILE))


def left_out_scores(context: Context, config: Config, dataset: Dataset) -> LeftOutScores:
    """By a ridge, whatever the champion is: a trained model has learned the wrong labels too."""
    plan = _ridge_plan(context, config, dataset)
    blocks = find_blocks(context, dataset)
    rows = select(context, tokenize(context, dataset, plan), dataset, blocks)
    return leave_out(context, TrainingRequest(plan, dataset.spec, rows), blocks)


def _ridge_plan(context: Context, config: Config, dataset: Dataset) -> Plan:
    """On the encoders that a run reads, so that their vectors are in the store already."""
    model = config.model.model_copy(update={"stock_only": False})
    if not own_encoder(context, model, dataset.spec.is_pair):
        model = ModelConfig(search=model.search)
    as_ridge = {
        "model": model,
        "train": TrainConfig(recipe="ridge", device=if_present(config.train.device)),
        "tokenize": TokenizeConfig(max_length=config.tokenize.max_length),
        "retrain": RetrainConfig(),
    }
    return choose_model(context, config.model_copy(update=as_ridge), dataset, quiet=True)[0]


@step
def leave_out(context: Context, request: TrainingRequest, blocks: Array) -> LeftOutScores:
    """Score every labelled row as if it were new, and see how the score grows with their number."""
    store = context.store

    def build(folder: Path) -> None:
        with progress_bar("Encoding") as update, context.progress("Encoding") as show:

            def report(news: Update) -> None:
                update(news.done, news.total, news.note)
                show(100 * news.done / news.total, f"{news.done:,} of {news.total:,} texts")

            embedded = embed(request, store, blocks, report)

        # A bias towards rare classes would make the labels of common ones look wrong.
        examples = replace(embedded.examples, class_balance=0)
        ridge = best_ridge(examples)
        logits = CalibratedRegression.calibrated(examples, ridge, np.arange(len(blocks))).logits
        scores = scores_of(logits * embedded.spread + embedded.mean, request.spec)
        np.save(folder / SCORES_FILE, scores)
        if not examples.machine or examples.by_people.sum() >= CURVE_ROWS:
            curve = ridge_curve(embedded.examples, Tuning.of(ridge), request.plan.metric)
            write_json(folder / RESULT_FILE, asdict(curve))

    inputs = {"request": training_key(request), "rows": request.rows.digest()}
    inputs["blocks"] = digest_of_json(blocks.tolist())
    ref = store.run(Step("leave-out", 3, build, inputs))
    curve = LearningCurve(**store.read_json(ref, RESULT_FILE)) if RESULT_FILE in ref.files else None
    return LeftOutScores(np.load(store.folder(ref) / SCORES_FILE), curve)


@step
def choose_rows(
    context: Context,
    version: Version,
    pool: ScoredRows,
    known: Reference,
    labelled: pa.Table,
    count: int,
) -> list[Pick]:
    """Choose the unlabelled rows that a model would learn most from."""

    def build(folder: Path) -> None:
        picks = choose_next(pool, known, labelled, count)
        write_json(folder / RESULT_FILE, [asdict(pick) for pick in picks])

    inputs = _inputs(version, texts=pool.rows, held_out=known.held_out.rows, own=labelled)
    inputs["scores"] = hashlib.sha256(pool.scores.tobytes()).hexdigest()
    inputs["machine"] = digest_of_json(machine_answers(pool.rows))
    ref = context.store.run(Step("choose-rows", 3, build, inputs, {"count": count}))
    return [Pick(**pick) for pick in context.store.read_json(ref, RESULT_FILE)]


@step
def compare(
    context: Context, version: Version, recent: ScoredRows, earlier: ScoredRows, rows: int
) -> Drift:
    """Look for drift between recent texts and earlier ones."""

    def build(folder: Path) -> None:
        record = context.registry.record(version)
        spec = record.spec
        result = drift(
            recent, earlier, spec, record.automation, rows, frozen_features=spec.has_frozen_features
        )
        write_json(folder / RESULT_FILE, asdict(result))

    inputs = _inputs(version, texts=recent.rows, earlier=earlier.rows)
    ref = context.store.run(Step("compare", 4, build, inputs, {"rows": rows}))
    return TypeAdapter(Drift).validate_python(context.store.read_json(ref, RESULT_FILE))


def _inputs(version: Version, **tables: pa.Table) -> dict[str, str]:
    digests = {name: _digest_of_rows(model_input(rows)) for name, rows in tables.items()}
    return digests | {"model": version.digest}


def _digest_of_rows(rows: pa.Table) -> str:
    chunks = (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))
    return digest_of_json([digest_of_json(chunk.to_pydict()) for chunk in chunks])
