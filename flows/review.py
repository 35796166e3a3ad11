"""The review flow: labels that look wrong, rows to label next, and whether more would help."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch import request_log, unlabelled
from finetide.data.corrections.reading import SUSPECT, id_of
from finetide.data.dataset import Dataset, as_written, texts_of
from finetide.data.splits import ordered_hash
from finetide.errors import UserError
from finetide.evaluation.outlier_score import MAX_ROWS
from finetide.evaluation.scores import Array, answers_of, in_words
from finetide.flows import credentials
from finetide.flows.connected import connected_flow
from finetide.labelling.next_rows import Pick
from finetide.labelling.review_file import Row
from finetide.labelling.scored import Known, Scored
from finetide.labelling.steps import CHUNK_ROWS, choose_rows, left_out_scores, read_texts, score
from finetide.labelling.suspects import DOUBTFUL, LearningCurve, suspicion
from finetide.models.finetuning.recipes import recipe_of
from finetide.registry.reports import store_learning_curve
from finetide.registry.rows import sample_of, used_as
from finetide.registry.versions import Version
from finetide.spec import SPLITS, Spec
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from finetide.steps.search import out_of_fold
from finetide.steps.validate import validate
from finetide.tasks import artifacts
from finetide.tasks.context import Tasks

USUAL_ROWS, MIN_LABELLED, HELD_OUT_ROWS = 100, 10, 2000


@dataclass(frozen=True)
class Review:
    model: str
    spec: Spec
    suspects: list[Row]
    next: list[Row]
    unlabelled_rows: int  # that the next ones were chosen from
    learning_curve: LearningCurve


@connected_flow("finetide-review")
def review(config: Config, model: str, pool: DataConfig, count: int | None = None) -> Review:
    """Find what a person should look at. `pool` says where the unlabelled rows are."""
    context, config = Tasks(name=(name := str(config.name))), credentials.restored(config)
    registry = context.registry
    version = registry.get(model)
    files = fetched_with_secrets(context, config.data) or download(context, config.data)
    dataset = validate(context, files, config)
    labelled = pa.concat_tables(map(dataset.table, SPLITS))
    if len(labelled) < MIN_LABELLED:
        raise UserError(f"A review takes {MIN_LABELLED} labelled rows. Label some more first.")
    candidates = _candidates(context, config, dataset, pool)  # a bad file should stop it at once

    choice = choose_model(context, config, dataset, tries=False)
    config = choice.configs[0]
    scores, curve = left_out_scores(context, config, dataset, labelled)
    if config.effort == "thorough":
        if not recipe_of(config.train.recipe).fine_tunes:  # which has been done just now
            config.train.recipe = "adaptive"
        scores = (scores + out_of_fold(context, config, dataset, choice.memory.may_ridge)) / 2
    store_learning_curve(registry, version, curve)

    suspects, chosen = _suspects(scores, dataset, labelled, count), []
    if len(candidates):
        # Today's rows stand in for those of a version that kept none.
        has_sample, device = registry.has_sample(version), config.train.device
        sample = registry.sample(version) if has_sample else sample_of(dataset)
        known = _known_to(context, version, sample, device)
        scored = score(context, version, candidates, device)
        picks = choose_rows(context, version, scored, known, labelled, count or USUAL_ROWS)
        chosen = [_to_label(scored, pick, known.spec) for pick in picks]
    artifacts.review(name, len(suspects), len(chosen), curve)
    return Review(str(version), dataset.spec, suspects, chosen, len(candidates), curve)


def _known_to(context: Context, version: Version, sample: pa.Table, device: str) -> Known:
    trained, held_out = used_as(sample, "train"), used_as(sample, "validation", "test")
    trained, held_out = (
        rows.take(np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int))
        for rows, most in ((trained, MAX_ROWS), (held_out, HELD_OUT_ROWS))
    )
    spec = context.registry.record(version).spec
    return Known.of(spec, *(score(context, version, rows, device) for rows in (trained, held_out)))


def _candidates(context: Context, config: Config, dataset: Dataset, pool: DataConfig) -> pa.Table:
    """Each text once, unless it is blank or has a label."""
    logged = config.serve and config.serve.log
    tables = [] if pool.source else [unlabelled.from_dataset(dataset)]
    if source := pool.source or (logged and request_log.is_log(Path(logged)) and logged):
        tables.append(read_texts(context, source, pool, dataset.spec))
    rows, whole = pa.concat_tables(tables), replace(dataset, limit=None)
    done = np.concatenate([dataset.reviewed(), *(_ids(whole.table(one)) for one in SPLITS)])
    ids, firsts = np.unique(_ids(rows), return_index=True)
    rows = rows.take(np.sort(firsts[~np.isin(ids, done)]))
    for side in rows.column_names:
        rows = rows.filter(pc.not_equal(pc.utf8_trim_whitespace(rows[side]), ""))
    return rows


def _ids(rows: pa.Table) -> Array:
    """The pair (a, b) is another row than (b, a), and may have another label."""
    parts = (texts_of(rows[at : at + CHUNK_ROWS]) for at in range(0, len(rows), CHUNK_ROWS))
    texts = (row for part in parts for row in zip(*part, strict=True))
    return np.fromiter(map(ordered_hash, texts), np.uint64)


def _suspects(scores: Array, dataset: Dataset, labelled: pa.Table, count: int | None) -> list[Row]:
    """So many, or else the usual number at most of those that the scores speak against."""
    truth, hashes = dataset.truth(*SPLITS), _ids(labelled)
    found, spec = suspicion(scores, truth, dataset.spec), dataset.spec
    order = found.ranked()
    order = order[np.sort(np.unique(hashes[order], return_index=True)[1])]  # a text stands once
    order = order[~np.isin(hashes[order], dataset.reviewed())]
    is_doubtful = found.scores[order] > (DOUBTFUL if spec.labels else 0.5)
    order = order[:count] if count else order[is_doubtful][:USUAL_ROWS]
    origins = [origin for split in SPLITS for origin in dataset.origins(split)]
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    return [
        Row(
            *_texts(labelled, at),
            in_words(found.suggested[at], spec),
            float(found.scores[at]),
            SUSPECT,
            id_of(hashes[at]),
            as_written(labels[at]),
            *origins[at],
        )
        for at in order.tolist()
    ]


def _to_label(pool: Scored, pick: Pick, spec: Spec) -> Row:
    row = pool.take(np.array([pick.index]))
    answer = in_words(answers_of(row.scores, spec)[0], spec)
    return Row(*_texts(row.rows, 0), answer, pick.score, pick.reason, id_of(_ids(row.rows)[0]))


def _texts(rows: pa.Table, at: int) -> tuple[str, str | None]:
    [text], *pair = texts_of(rows[at : at + 1])
    return text, pair[0][0] if pair else None
