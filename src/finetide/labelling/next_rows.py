"""What to label next: the rows that would teach a model most, and some by which to judge it."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from finetide.data.batch.row_tables import cells_by_row, column_names, machine_answers, row_keys
from finetide.data.dataset import texts_of
from finetide.data.hashes import input_hash
from finetide.data.review_format import AT_RANDOM, DISPUTED, UNDECIDED, UNFAMILIAR
from finetide.evaluation.predictions import blocks_of
from finetide.evaluation.scores import Array, answers_of, confidence_of
from finetide.labelling.scored import TEXT_CHARACTERS, Reference, ScoredRows
from finetide.labelling.topics import group_by_topic
from finetide.spec import Spec

ROWS_PER_EXTRA = 10  # one row in so many is unfamiliar, and one is taken at random
MAX_RESERVED_ROWS = 1000  # that the model may not choose, so that they stay a fair sample
SHORTLIST_FACTOR = 8  # rows to group into topics, for each one that is wanted
MAX_SHORTLIST = 4000  # which bounds the time of k-means
MAX_CANDIDATES = 20_000  # of each kind, which bounds the search for near-duplicates


@dataclass(frozen=True)
class Pick:
    """A row of the pool that is worth labelling."""

    index: int
    reason: str
    score: float  # how undecided the model is, from 0 to 1


def choose_next(
    pool: ScoredRows, known: Reference, labelled: pa.Table, count: int, *, draws: bool = True
) -> list[Pick]:
    """Up to `count` rows of the pool, of which none nearly repeats another or a labelled row.

    Without `draws`, none is taken at random, as the caller sees to those.
    """
    distances = known.distances(pool)
    uncertainty = _uncertainty(pool, known, distances)
    draw = _random_draw(pool, count, seed=len(labelled)) if draws else _NO_DRAW

    farthest = draw.others(np.argsort(-distances, kind="stable"))
    outliers = farthest[distances[farthest] > known.max_distance]
    least_certain = draw.others(np.argsort(-uncertainty, kind="stable"))
    most_disputed = draw.others(_disputed(pool, known.spec))
    orders = (draw.order, most_disputed, outliers, least_certain)
    heads = [order[: MAX_CANDIDATES + count] for order in orders]
    candidates = _Candidates(pool, np.unique(np.concatenate(heads)), labelled)

    # These are drawn first, and from all rows, or they would be no fair sample.
    at_random = candidates.take_first(draw.order, draw.count)
    unfamiliar = candidates.take_diverse(outliers, count // ROWS_PER_EXTRA)
    room = count - len(at_random) - len(unfamiliar)
    disputed = candidates.take_diverse(most_disputed, room)
    undecided = candidates.take_diverse(least_certain, room - len(disputed))

    chosen = {
        DISPUTED: disputed,
        UNDECIDED: undecided,
        UNFAMILIAR: unfamiliar,
        AT_RANDOM: at_random,
    }
    return _interleaved(chosen, uncertainty)


def reserved_rows(rows: int, *, has_machine: bool) -> int:
    """How many rows are kept for the random draws, at the start of an order that never changes."""
    return min(rows // (2 if has_machine else ROWS_PER_EXTRA), MAX_RESERVED_ROWS)


@dataclass(frozen=True)
class _Draw:
    """How rows are taken at random."""

    order: Array
    count: int
    reserved: int = 0  # rows at the order's start, which are taken in no other way

    def others(self, rows: Array) -> Array:
        return np.asarray(rows[~np.isin(rows, self.order[: self.reserved])])


_NO_DRAW = _Draw(np.zeros(0, int), 0)


def _random_draw(pool: ScoredRows, count: int, seed: int) -> _Draw:
    """Where a machine's answers teach, people's are needed to measure, and get half the rows.

    Disputed rows hold most of the machine's mistakes. Taking those out of the pool would flatter
    it in the next review's draw, so the draws come from rows that are kept for them.
    """
    if not any(machine_answers(pool.rows)):
        return _Draw(np.random.default_rng(seed).permutation(len(pool)), count // ROWS_PER_EXTRA)
    by_key = np.argsort(row_keys(pool.rows, column_names(pool.rows)))  # as good as shuffled
    reserved = reserved_rows(len(pool), has_machine=True)
    return _Draw(by_key, min(count // 2, reserved), reserved)


def _disputed(pool: ScoredRows, spec: Spec) -> Array:
    """The rows that the model and the machine answer differently, the widest gap first."""
    given = machine_answers(pool.rows)
    if not spec.is_single_label or not any(given):
        return np.zeros(0, int)

    numbers = {label: number for number, label in enumerate(spec.labels)}
    gaps = {}
    for row, answer in enumerate(answers_of(pool.scores, spec).tolist()):
        machine = given[row]
        if machine and machine != spec.labels[answer]:
            its_score = pool.scores[row, numbers[machine]] if machine in numbers else 0
            gaps[row] = pool.scores[row, answer] - its_score
    return np.array(sorted(gaps, key=lambda row: -gaps[row]), int)


def _uncertainty(pool: ScoredRows, known: Reference, distances: Array) -> Array:
    """How undecided the model is about each row, from 0 to 1.

    For one class a row, that is 1 minus the margin between the two best scores (Settles, "Active
    Learning Literature Survey", 2009). For several labels, it is the chance that one is wrong.
    """
    spec = known.spec
    if spec.task == "regression":  # a value has no probability, so its distance stands in
        return np.asarray(distances / (distances + known.max_distance + 1e-12))
    if spec.task == "multilabel":
        return 1 - confidence_of(pool.scores, answers_of(pool.scores, spec), spec)
    second_best, best = np.partition(pool.scores, -2, axis=1)[:, -2:].T
    return np.asarray(1 - (best - second_best))


def _interleaved(rows_by_reason: dict[str, Array], uncertainty: Array) -> list[Pick]:
    """Each kind of row spread evenly over one list, since few people finish a list."""
    picks = []
    positions = []
    for reason, rows in rows_by_reason.items():
        for rank, row in enumerate(rows.tolist()):
            picks.append(Pick(row, reason, float(uncertainty[row])))
            positions.append((rank + 0.5) / len(rows))
    return [picks[number] for number in np.argsort(positions, kind="stable")]


class _Candidates:
    """Rows of a pool to take from. Taking one rules out its whole block of near-duplicates."""

    def __init__(self, pool: ScoredRows, rows: Array, labelled: pa.Table) -> None:
        self._features = pool.features
        offered = pool.rows.take(rows)
        sides = zip(texts_of(offered), texts_of(labelled), strict=True)
        # Side by side, since a long passage that two pairs share would drown out their questions.
        by_side = [_blocks(candidates + others) for candidates, others in sides]
        names = column_names(offered)  # a text beside other columns may have another label
        cells = cells_by_row(offered, names) + cells_by_row(labelled, names)
        hashes = np.array([input_hash([""], row.values()) for row in cells], np.uint64)
        _, by_cells = np.unique(hashes, return_inverse=True)
        _, blocks = np.unique(np.column_stack([*by_side, by_cells]), axis=0, return_inverse=True)

        self._blocks = np.full(len(pool), -1)  # which stays for the rows that are no candidates
        self._blocks[rows] = blocks[: len(rows)]
        self._ruled_out = np.append(blocks[len(rows) :], -1)

    def take_first(self, order: Array, count: int) -> Array:
        return self._take(self._available(order)[:count])

    def take_diverse(self, order: Array, count: int) -> Array:
        """Of the first rows in this order, take the most typical one of each topic."""
        size = max(min(SHORTLIST_FACTOR * count, MAX_SHORTLIST), count)
        shortlist = self._available(order)[:size]
        if len(shortlist) <= count or not count:
            return self._take(shortlist[:count])

        features = self._features[shortlist].astype(np.float32)
        typical = [members[0] for members in group_by_topic(features, count, restarts=1)]
        others = np.setdiff1d(np.arange(len(shortlist)), typical)  # in case topics are too few
        wanted = np.concatenate([typical, others])[:count]
        return self._take(shortlist[np.sort(wanted)])

    def _available(self, order: Array) -> Array:
        """The first row of each block that is not ruled out, in this order."""
        rows = order[~np.isin(self._blocks[order], self._ruled_out)]
        _, firsts = np.unique(self._blocks[rows], return_index=True)
        return np.asarray(rows[np.sort(firsts)])

    def _take(self, rows: Array) -> Array:
        self._ruled_out = np.append(self._ruled_out, self._blocks[rows])
        return rows


def _blocks(texts: list[str]) -> Array:
    """Each text's block as training finds it. Texts that differ only in numbers share one too."""
    templates = [_template(text) for text in texts]
    numbers = {template: number for number, template in enumerate(dict.fromkeys(templates))}
    no_groups = pa.chunked_array([pa.nulls(len(numbers), pa.uint64())])
    blocks = blocks_of([list(numbers)], np.arange(len(numbers)), no_groups)
    return np.asarray(blocks[[numbers[template] for template in templates]])


def _template(text: str) -> str:
    """The text in lower case, without punctuation, and with 0 for every number."""
    without_numbers = re.sub(r"\d+", "0", text[:TEXT_CHARACTERS].lower())
    words = re.sub(r"\W+", " ", without_numbers).strip()
    return words or text  # texts of symbols alone are not all the same
