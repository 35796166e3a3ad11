"""Whether recent texts have moved away from earlier ones. It needs no labels.

There is one test. Texts on a new topic lie far from any earlier text, and those on a growing one
have other recent texts as their neighbours. If nothing has changed, any of the texts might as well
have been the recent ones, so drawing those at random shows how much of that is chance.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse, stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from finetide.evaluation.outlier_score import FAMILIAR_SHARE, strata_of
from finetide.evaluation.record import Abstention
from finetide.evaluation.scores import Array, answers_of, familiar_confidence
from finetide.labelling.scored import ScoredRows
from finetide.labelling.topics import WordWeights, group_by_topic
from finetide.spec import Spec
from finetide.system.text import quoted, shorten

MIN_ROWS = 50  # distinct recent texts
FALSE_ALARM_RATE = 0.01  # the share of checks that raise a false alarm
POWER = 0.8  # a drift "could have been missed" if a smaller share of checks would find it
SHUFFLES = 999
NEIGHBOURS = 20
CHUNK_ROWS = 500  # that are compared with all others at once
GROWN_SHARE = 0.1  # of the topics, in the kind of drift that the test looks for
STANDARD_ERRORS = 3  # by which a share must have moved to be named

ROWS_PER_TOPIC = 10
MAX_TOPICS = 6
EXAMPLES = 3  # for each topic
EXAMPLE_CHARACTERS = 200

# Words, and any other character by itself. Scripts without spaces go by the character too.
_TOKEN = r"[^\W\d_\u0e00-\uffff]+|\S"
_FIFTHS = ("lowest", "second", "middle", "fourth", "highest")
_TITLES = {
    "topics": "on new or growing topics",
    "unfamiliar": "unlike anything known",
    "wording": "with words not seen before",
    "confident": "answered with confidence",
    "classes": "in the class that grew most",
}
_CLAUSES = {
    "topics": "{recent:.0%} are on new or growing topics, where chance gives {usual:.0%}",
    "unfamiliar": "{recent:.0%} are unlike anything known, where {usual:.0%} is usual",
    "wording": "{recent:.0%} have words not seen before, where {usual:.0%} is usual",
    "confident": "the model is sure of {recent:.0%}, where {usual:.0%} is usual",
    "classes": "the answers have shifted, with {answer} at {recent:.0%} instead of {usual:.0%}",
}


@dataclass(frozen=True)
class Signal:
    """A share of the texts that says in what way they have changed. It decides nothing."""

    recent: float
    usual: float  # among the earlier texts
    drifted: bool


@dataclass(frozen=True)
class NewTopic:
    rows: int
    words: list[str]
    examples: list[str]


@dataclass(frozen=True)
class Drift:
    """The result of a check. If the rows are too few, it has no share, signals or groups."""

    rows: int
    drifted: bool
    reason: str
    unfamiliar_share: float | None = None
    signals: dict[str, Signal] = field(default_factory=dict)
    groups: list[NewTopic] = field(default_factory=list)

    @property
    def is_checked(self) -> bool:
        """Whether there were enough rows to tell."""
        return bool(self.signals)

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The header and the rows of a table of the signals."""
        rows: list[list[object]] = []
        for name, signal in self.signals.items():
            remark = "drifted" if signal.drifted else ""
            rows.append([_TITLES[name], f"{signal.recent:.1%}", f"{signal.usual:.1%}", remark])
        return ["share of texts", "recent", "usual", ""], rows


def too_few(rows: int, distinct: int) -> Drift:
    reason = f"There are too few rows to tell: {distinct} distinct texts, and it takes {MIN_ROWS}."
    return Drift(rows, drifted=False, reason=reason)


def drift(
    recent: ScoredRows,
    earlier: ScoredRows,
    spec: Spec,
    abstention: Abstention | None,
    rows: int,
    *,
    frozen_features: bool,
) -> Drift:
    """Compare two sets of distinct texts, of which the recent ones were drawn from `rows` rows.

    Texts are compared by their words, and by their features too if training left those untouched.
    Features that were trained would set the training rows apart from all others.
    """
    texts = recent.whole_texts() + earlier.whole_texts()
    is_recent = np.arange(len(texts)) < len(recent)
    vectorizer = TfidfVectorizer(token_pattern=_TOKEN, sublinear_tf=True, dtype=np.float32)
    words = vectorizer.fit_transform(texts)
    features = np.concatenate([recent.features, earlier.features]) if frozen_features else None

    graph = _NeighbourGraph.build(words, features, is_recent)
    test = _permutation_test(graph, is_recent)

    def signal(marks: Array, usual: float | None = None) -> Signal:
        share = marks[: len(recent)].mean()
        if usual is None:
            usual = marks[len(recent) :].mean()
        standard_error = marks.std() * np.sqrt(1 / len(recent) + 1 / len(earlier))
        has_moved = abs(share - usual) > STANDARD_ERRORS * standard_error
        return Signal(float(share), float(usual), bool(test.drifted and has_moved))

    least_familiar = np.quantile(graph.to_earlier[~is_recent], 1 - FAMILIAR_SHARE)
    signals = {
        "topics": Signal(float(test.stands_out.mean()), test.share_by_chance, test.drifted),
        "unfamiliar": signal(graph.to_earlier < least_familiar),
        "wording": signal(_has_unseen_word(words, is_recent)),
    }
    if abstention:
        is_confident = familiar_confidence(recent.scores, None, spec) > abstention.threshold
        signals["confident"] = signal(is_confident, usual=abstention.coverage)
    has_grown_answer, grown_answer = _most_grown_answer(recent, earlier, spec)
    signals["classes"] = signal(has_grown_answer)

    if test.drifted:
        reason = _how_it_drifted(signals, grown_answer)
        topics = _new_topics(texts, np.flatnonzero(test.stands_out))
    else:
        reason = _what_could_be_missed(test, len(earlier), frozen_features=frozen_features)
        topics = []
    return Drift(rows, test.drifted, reason, signals["unfamiliar"].recent, signals, topics)


@dataclass(frozen=True)
class _NeighbourGraph:
    """Each text's nearest others, among the recent and the earlier texts together."""

    neighbours: Array  # [texts, NEIGHBOURS], the nearest first
    similarities: Array  # to each of those
    to_earlier: Array  # each text's similarity to the nearest earlier one, neighbour or not

    @classmethod
    def build(cls, words: sparse.csr_array, features: Array | None, is_recent: Array) -> Self:
        """Similarity is the words' cosine, or half of that plus the features' cosine."""
        vectors = None if features is None else normalize(features.astype(np.float32))
        count = len(is_recent)
        neighbours = np.empty((count, NEIGHBOURS), int)
        similarities = np.empty((count, NEIGHBOURS), np.float32)
        to_earlier = np.empty(count, np.float32)

        for rows in np.array_split(np.arange(count), count // CHUNK_ROWS + 1):
            similarity = (words[rows] @ words.T).toarray()
            if vectors is not None:
                similarity = similarity / 2 + vectors[rows] @ vectors.T
            similarity[np.arange(len(rows)), rows] = -np.inf  # no text is its own neighbour
            # Ties must not go by a text's place, as the recent ones come first.
            similarity += np.random.default_rng(rows[0]).random(similarity.shape, np.float32) / 1e4

            neighbours[rows] = np.argpartition(-similarity, range(NEIGHBOURS))[:, :NEIGHBOURS]
            similarities[rows] = np.take_along_axis(similarity, neighbours[rows], axis=1)
            to_earlier[rows] = similarity[:, ~is_recent].max(axis=1)
        return cls(neighbours, similarities, to_earlier)

    def to_nearest_earlier(self, rows: Array, is_recent: Array) -> Array:
        """Each row's similarity to its first earlier neighbour, or to its last if it has none."""
        is_earlier = ~is_recent[self.neighbours[rows]]
        is_earlier[:, -1] = True
        return np.asarray(self.similarities[rows, is_earlier.argmax(axis=1)])

    def recent_neighbours(self, rows: Array, is_recent: Array) -> Array:
        return np.asarray(is_recent[self.neighbours[rows]].sum(axis=1))


@dataclass(frozen=True)
class _TestResult:
    drifted: bool
    stands_out: Array  # for each recent text, whether it is novel or crowded
    share_by_chance: float  # of texts that stand out
    detectable_novelty: float  # the rise in the mean that the test finds with POWER


def _permutation_test(graph: _NeighbourGraph, is_recent: Array) -> _TestResult:
    """Test the recent texts' mean novelty and mean crowding, against shuffles of which are recent.

    A text's novelty is -log p, where p is the share of texts that by chance lie farther from their
    nearest earlier one. Its crowding is a log-likelihood ratio of its number of recent neighbours,
    which is the count of Schilling, "Multivariate Two-Sample Tests Based on Nearest Neighbors",
    1986. A shuffle counts by the more extreme of its two ranks, so that the level holds for both
    at once (the min-p method of Westfall and Young, "Resampling-Based Multiple Testing", 1993).
    """
    rng = np.random.default_rng(0)
    all_rows = np.arange(len(is_recent))
    by_chance = np.sort(graph.to_nearest_earlier(all_rows, rng.permutation(is_recent)))
    crowding_by_count = _crowding_by_count(is_recent.mean())

    # The first draw is the real one, and the others are the shuffles.
    means = np.empty((1 + SHUFFLES, 2))
    stands_out = np.empty((1 + SHUFFLES, is_recent.sum()), bool)
    for draw in range(1 + SHUFFLES):
        is_drawn = is_recent if draw == 0 else rng.permutation(is_recent)
        rows = np.flatnonzero(is_drawn)
        farther_texts = np.searchsorted(by_chance, graph.to_nearest_earlier(rows, is_drawn))
        p_values = (farther_texts / len(by_chance)).clip(0.01)  # so that no one text decides
        crowding = crowding_by_count[graph.recent_neighbours(rows, is_drawn)]
        means[draw] = -np.log(p_values).mean(), crowding.mean()
        stands_out[draw] = (p_values < 0.05) | (crowding > 1)

    ranks = stats.rankdata(-means, "max", axis=0).min(axis=1)
    p_value = np.mean(ranks <= ranks[0])
    low, critical = np.quantile(means[1:, 0], [1 - POWER, 1 - FALSE_ALARM_RATE / 2])
    return _TestResult(
        drifted=bool(p_value <= FALSE_ALARM_RATE),
        stands_out=stands_out[0],
        share_by_chance=float(stands_out[1:].mean()),
        detectable_novelty=float(critical - low),
    )


def _crowding_by_count(recent_share: float) -> Array:
    """For each number k of recent neighbours, log(1 - g + g B(k; (1 + s) / 2) / B(k; s)).

    B is the binomial probability, s the recent share of all texts, and g is GROWN_SHARE. In a
    topic that has grown, the recent share is taken to be halfway from s to 1.
    """
    counts = np.arange(NEIGHBOURS + 1)
    if_usual = stats.binom.pmf(counts, NEIGHBOURS, recent_share)
    if_grown = stats.binom.pmf(counts, NEIGHBOURS, (1 + recent_share) / 2)
    return np.asarray(np.log(1 - GROWN_SHARE + GROWN_SHARE * if_grown / if_usual))


def _has_unseen_word(words: sparse.csr_array, is_recent: Array) -> Array:
    """Whether each text has a word that no earlier text has, apart from itself."""
    has_word = (words > 0).astype(np.int32)
    earlier_uses = np.asarray(has_word[~is_recent].sum(axis=0)).ravel()
    unseen = has_word @ (earlier_uses == 0)
    seen_once = has_word @ (earlier_uses == 1)
    return np.asarray(np.where(is_recent, unseen, seen_once) > 0)


def _most_grown_answer(recent: ScoredRows, earlier: ScoredRows, spec: Spec) -> tuple[Array, str]:
    """Which texts have the answer whose share has grown most, and that answer in words."""
    answers = np.concatenate([answers_of(recent.scores, spec), answers_of(earlier.scores, spec)])
    groups = strata_of(answers, spec)

    def growth(group: int) -> float:
        is_member = groups == group
        return float(is_member[: len(recent)].mean() - is_member[len(recent) :].mean())

    grown = max(np.unique(groups), key=growth)
    if spec.task == "regression":
        name = f"the {_FIFTHS[grown]} fifth"
    elif grown < 0:
        name = "no label"
    else:
        name = quoted(spec.labels[grown])
    return groups == grown, name


def _how_it_drifted(signals: dict[str, Signal], grown_answer: str) -> str:
    clauses = [
        _CLAUSES[name].format(recent=signal.recent, usual=signal.usual, answer=grown_answer)
        for name, signal in signals.items()
        if signal.drifted
    ]
    return f"The texts have drifted: {'; '.join(clauses)}."


def _what_could_be_missed(test: _TestResult, earlier_texts: int, *, frozen_features: bool) -> str:
    # On real sets, a text on a topic close to the old ones adds at least about this much novelty.
    novelty = min(np.sqrt(earlier_texts / 500), 2)
    if not frozen_features:
        novelty /= 2
    share = min(test.detectable_novelty / novelty, 1)
    return (
        f"No drift was found, against {earlier_texts:,} earlier texts. With that many, new "
        f"topics in up to about {share:.0%} of the texts could have been missed."
    )


def _new_topics(texts: list[str], new_rows: Array) -> list[NewTopic]:
    """The texts that stand out, grouped by their words. The largest topic comes first."""
    if not len(new_rows):
        return []
    weights = WordWeights.fit(texts)
    count = min(len(new_rows) // ROWS_PER_TOPIC + 1, MAX_TOPICS)

    topics = []
    for members in group_by_topic(weights.vectors[new_rows], count, restarts=5):
        rows = new_rows[members]
        examples = [shorten(texts[row], EXAMPLE_CHARACTERS) for row in rows[:EXAMPLES]]
        topics.append(NewTopic(len(rows), weights.telling_words(rows), examples))
    return sorted(topics, key=lambda topic: -topic.rows)
