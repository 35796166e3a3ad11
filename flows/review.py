"""The review flow: labels that look wrong, rows to label next, and whether more would help."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch import request_log, unlabelled
from finetide.data.dataset import Dataset, as_written, texts_of
from finetide.data.hashes import ordered_hash
from finetide.data.review_format import SUSPECT, id_of
from finetide.errors import UserError
from finetide.evaluation.outlier_score import MAX_ROWS
from finetide.evaluation.scores import Array, answers_of, in_words
from finetide.flows import credentials
from finetide.flows.connected import connected_flow
from finetide.labelling.next_rows import Pick
from finetide.labelling.review_file import ReviewRow
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.steps import CHUNK_ROWS, choose_rows, left_out_scores, read_texts, score
from finetide.labelling.suspects import DOUBTFUL, LearningCurve, suspicion
from finetide.registry.reports import store_learning_curve
from finetide.registry.rows import sample_of, used_as
from finetide.registry.versions import Version
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from finetide.steps.validate import validate
from finetide.tasks import artifacts
from finetide.tasks.context import Tasks

USUAL_ROWS = 100
MIN_LABELLED = 10
HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Review:
    model: str
    spec: Spec
    suspects: list[ReviewRow]
    next: list[ReviewRow]
    unlabelled_rows: int  # that the next ones were chosen from
    learning_curve: LearningCurve


@connected_flow("finetide-review")
def review(config: Config, model: str, pool: DataConfig, count: int | None = None) -> Review:
    """Find what a person should look at. `pool` says where the unlabelled rows are."""
    config = credentials.restored(config)
    context = Tasks(name=str(config.name))
    version = context.registry.get(model)
    files = fetched_with_secrets(context, config.data) or download(context, config.data)
    dataset = validate(context, files, config)
    labelled = pa.concat_tables(map(dataset.table, SPLITS))
    if len(labelled) < MIN_LABELLED:
        raise UserError(f"A review takes {MIN_LABELLED} labelled rows. Label some more first.")
    candidates = _candidates(context, config, dataset, pool)  # a bad file should stop it at once

    left_out = left_out_scores(context, config, dataset)
    store_learning_curve(context.registry, version, left_out.curve)
    suspects = _suspects(left_out.scores, dataset, labelled, count)

    to_label = []
    if len(candidates):
        known = _known_to(context, version, dataset, config.train.device)
        scored = score(context, version, candidates, config.train.device)
        picks = choose_rows(context, version, scored, known, labelled, count or USUAL_ROWS)
        to_label = [_to_label(scored, pick, known.spec) for pick in picks]

    artifacts.review(context.name, len(suspects), len(to_label), left_out.curve)
    return Review(str(version), dataset.spec, suspects, to_label, len(candidates), left_out.curve)


def _known_to(context: Context, version: Version, dataset: Dataset, device: str) -> Reference:
    """What a version makes of its own rows. Today's stand in for those of one that kept none."""
    registry = context.registry
    sample = registry.sample(version) if registry.has_sample(version) else sample_of(dataset)
    trained = _evenly(used_as(sample, "train"), MAX_ROWS)
    held_out = _evenly(used_as(sample, "validation", "test"), HELD_OUT_ROWS)
    return Reference.of(
        registry.record(version).spec,
        score(context, version, trained, device),
        score(context, version, held_out, device),
    )


def _evenly(rows: pa.Table, most: int) -> pa.Table:
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int))


def _candidates(context: Context, config: Config, dataset: Dataset, pool: DataConfig) -> pa.Table:
    """Each text once, unless it is blank or has a label."""
    if pool.source:
        tables = [read_texts(context, pool.source, pool, dataset.spec)]
    else:
        tables = [unlabelled.from_dataset(dataset)]
        log = config.serve and config.serve.log
        if log and request_log.is_log(Path(log)):
            tables.append(read_texts(context, log, pool, dataset.spec))
    rows = pa.concat_tables(tables)

    whole = replace(dataset, limit=None)
    done = np.concatenate([dataset.reviewed(), *(_ids(whole.table(split)) for split in SPLITS)])
    ids, firsts = np.unique(_ids(rows), return_index=True)
    rows = rows.take(np.sort(firsts[~np.isin(ids, done)]))
    for side in rows.column_names:
        rows = rows.filter(pc.not_equal(pc.utf8_trim_whitespace(rows[side]), ""))
    return rows


def _ids(rows: pa.Table) -> Array:
    """The pair (a, b) is another row than (b, a), and may have another label."""
    starts = range(0, len(rows), CHUNK_ROWS)
    chunks = (texts_of(rows[start : start + CHUNK_ROWS]) for start in starts)
    texts = (row for chunk in chunks for row in zip(*chunk, strict=True))
    return np.fromiter(map(ordered_hash, texts), np.uint64)


def _suspects(
    scores: Array, dataset: Dataset, labelled: pa.Table, count: int | None
) -> list[ReviewRow]:
    """So many, or else the usual number at most of those that the scores speak against."""
    spec = dataset.spec
    ids = _ids(labelled)
    doubts = suspicion(scores, dataset.truth(*SPLITS), spec)
    order = doubts.ranked()
    order = order[np.sort(np.unique(ids[order], return_index=True)[1])]  # a text stands once
    order = order[~np.isin(ids[order], dataset.reviewed())]
    is_doubtful = doubts.scores[order] > (DOUBTFUL if spec.labels else 0.5)
    order = order[:count] if count else order[is_doubtful][:USUAL_ROWS]

    origins = [origin for split in SPLITS for origin in dataset.origins(split)]
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    return [
        ReviewRow(
            *_texts(labelled, row),
            in_words(doubts.suggested[row], spec),
            float(doubts.scores[row]),
            SUSPECT,
            id_of(ids[row]),
            as_written(labels[row]),
            *origins[row],
        )
        for row in order.tolist()
    ]


def _to_label(pool: ScoredRows, pick: Pick, spec: Spec) -> ReviewRow:
    row = pool.take(np.array([pick.index]))
    answer = in_words(answers_of(row.scores, spec)[0], spec)
    return ReviewRow(
        *_texts(row.rows, 0), answer, pick.score, pick.reason, id_of(_ids(row.rows)[0])
    )


def _texts(rows: pa.Table, row: int) -> tuple[str, str | None]:
    [text], *pair = texts_of(rows[row : row + 1])
    return text, pair[0][0] if pair else None
