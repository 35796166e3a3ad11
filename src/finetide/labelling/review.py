"""A review: labels that look wrong, rows to label next, and whether more would help."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch import request_log, unlabelled
from finetide.data.batch.row_tables import (
    cells_by_row,
    column_names,
    dataset_rows,
    machine_answers,
    row_keys,
    stacked,
    with_machine_answers,
)
from finetide.data.dataset import SIDES, Dataset, as_written, texts_of
from finetide.data.hashes import input_hash, ordered_hash
from finetide.data.review_format import AT_RANDOM, SUSPECT, id_of
from finetide.data.sources.finding import local_files
from finetide.errors import Unavailable, UserError
from finetide.evaluation.outlier_score import MAX_ROWS
from finetide.evaluation.scores import Array, answers_of, in_words
from finetide.labelling.next_rows import Pick
from finetide.labelling.review_file import LabelValue, ReviewRow
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.steps import choose_rows, left_out_scores, read_texts, score
from finetide.labelling.suspects import DOUBTFUL, LearningCurve, suspicion
from finetide.registry.reports import store_learning_curve
from finetide.registry.rows import sample_of, used_as
from finetide.registry.versions import Version
from finetide.spec import SPLITS, Spec
from finetide.steps.ask_llm import kept_answers
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from finetide.steps.validate import validate
from finetide.system.databases import is_database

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
    learning_curve: LearningCurve | None  # it takes people's labels


def make_review(
    context: Context, config: Config, model: str, pool: DataConfig, count: int | None
) -> Review:
    """`pool` says where the unlabelled rows are, and `count` how long each list may be."""
    version = context.registry.get(model)
    files = fetched_with_secrets(context, config.data) or download(context, config.data)
    dataset = validate(context, files, config, answers=kept_answers(context, files, config))
    rows = dataset_rows(dataset)
    if len(rows) < MIN_LABELLED:
        raise UserError(f"A review takes {MIN_LABELLED} labelled rows. Label some more first.")
    candidates = _candidates(context, config, dataset, pool)  # a bad file should stop it at once

    left_out = left_out_scores(context, config, dataset)
    if left_out.curve:
        store_learning_curve(context.registry, version, left_out.curve)
    suspects = _suspects(left_out.scores, dataset, rows, count)

    to_label = []
    if len(candidates):
        known = _known_to(context, version, dataset, config.train.device)
        scored = score(context, version, candidates, config.train.device)
        scored = _as_if_unseen(scored, known.spec, dataset, left_out.scores)
        labelled = rows.filter(~dataset.by_machine(*SPLITS))
        picks = choose_rows(context, version, scored, known, labelled, count or USUAL_ROWS)
        to_label = [_to_label(scored, pick, known.spec) for pick in picks]

    return Review(str(version), dataset.spec, suspects, to_label, len(candidates), left_out.curve)


def with_context(
    rows: list[ReviewRow], data: DataConfig, config: Config, spec: Spec
) -> list[ReviewRow]:
    """The rows with their other columns, if their source is a database or on this machine."""
    place = str(data.source)
    with suppress(UserError, Unavailable):
        if rows and (is_database(place) or local_files(place)):
            source = unlabelled.UnlabelledSource.read(place, data, spec, config.data)
            keys = (input_hash(row.texts, row.columns.values()) for row in rows)
            return [
                replace(row, context=source.context(key))
                for row, key in zip(rows, keys, strict=True)
            ]
    return rows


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
    """Each row once, unless it is blank or a person has labelled it."""
    whole = replace(dataset, limit=None)
    own = dataset_rows(whole)
    by_machine = whole.by_machine(*SPLITS)
    if pool.source:
        tables = [read_texts(context, pool.source, pool, dataset.spec, config.data)]
    else:
        tables = [own.filter(by_machine), unlabelled.from_dataset(dataset)]
        log = config.serve and config.serve.log
        if log and request_log.is_log(Path(log)):
            tables.append(read_texts(context, log, pool, dataset.spec))
    rows = stacked(tables)

    own_keys = _keys(own, dataset.spec)
    keys, firsts = np.unique(_keys(rows, dataset.spec), return_index=True)
    rows = rows.take(np.sort(firsts[~np.isin(keys, own_keys[~by_machine])]))
    rows = rows.filter(~unlabelled.are_reviewed(rows, dataset))
    for side in set(SIDES) & set(rows.column_names):
        rows = rows.filter(pc.not_equal(pc.utf8_trim_whitespace(rows[side]), ""))

    # Other texts may lack the answers that the name's own data has for them.
    known = dict(zip(own_keys.tolist(), machine_answers(own), strict=True))
    pairs = zip(_keys(rows, dataset.spec).tolist(), machine_answers(rows), strict=True)
    return with_machine_answers(rows, [known.get(key) or answer for key, answer in pairs])


def _keys(rows: pa.Table, spec: Spec) -> Array:
    """The pair (a, b) is another row than (b, a), and so is a text beside other columns."""
    return row_keys(rows, list(spec.columns or ()))


def _as_if_unseen(pool: ScoredRows, spec: Spec, dataset: Dataset, left_out: Array) -> ScoredRows:
    """A version echoes the machine's answers that it learned. Their left-out scores do not."""
    by_machine = np.flatnonzero(dataset.by_machine(*SPLITS))
    if not len(by_machine):
        return pool
    learned = _keys(dataset_rows(dataset).take(by_machine), dataset.spec)
    own_rows = dict(zip(learned.tolist(), by_machine.tolist(), strict=True))

    # The version may have other classes than the data has today.
    is_same_class = np.array(dataset.spec.labels)[:, None] == np.array(spec.labels)
    scores = pool.scores.copy()
    for row, key in enumerate(_keys(pool.rows, dataset.spec).tolist()):
        if key in own_rows:
            scores[row] = left_out[own_rows[key]] @ is_same_class
    return replace(pool, scores=scores)


def _suspects(
    scores: Array, dataset: Dataset, rows: pa.Table, count: int | None
) -> list[ReviewRow]:
    """People's labels: so many, or else up to the usual number that the scores speak against."""
    spec = dataset.spec
    doubts = suspicion(scores, dataset.truth(*SPLITS), spec)
    order = doubts.ranked()
    order = order[~dataset.by_machine(*SPLITS)[order]]
    _, firsts = np.unique(_keys(rows, spec)[order], return_index=True)
    order = order[np.sort(firsts)]  # a repeated row stands once
    order = order[~unlabelled.are_reviewed(rows, dataset)[order]]
    is_doubtful = doubts.scores[order] > (DOUBTFUL if spec.labels else 0.5)
    order = order[:count] if count else order[is_doubtful][:USUAL_ROWS]

    origins = [origin for split in SPLITS for origin in dataset.origins(split)]
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    suspects = []
    for row in order.tolist():
        suggested = in_words(doubts.suggested[row], spec)
        suspect = _review_row(rows[row : row + 1], suggested, float(doubts.scores[row]), SUSPECT)
        file, line = origins[row]
        suspects.append(replace(suspect, label=as_written(labels[row]), file=file, line=line))
    return suspects


def _to_label(pool: ScoredRows, pick: Pick, spec: Spec) -> ReviewRow:
    one = pool.take(np.array([pick.index]))
    suggested = in_words(answers_of(one.scores, spec)[0], spec)
    row = _review_row(one.rows, suggested, pick.score, pick.reason)
    if pick.reason == AT_RANDOM:  # it will measure the machine, which must not prompt its label
        return row
    [machine_label] = machine_answers(one.rows)
    return replace(row, machine_label=machine_label)


def _review_row(row: pa.Table, suggested: LabelValue, score: float, reason: str) -> ReviewRow:
    texts = [text for [text] in texts_of(row)]
    pair = texts[1] if len(texts) > 1 else None
    [cells] = cells_by_row(row, column_names(row))
    row_id = id_of(ordered_hash(texts))
    return ReviewRow(texts[0], pair, suggested, score, reason, row_id, columns=cells)
