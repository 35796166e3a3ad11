"""Whether recent texts have moved away from earlier ones. It needs no labels.

There is one test. Texts on a new topic lie far from any earlier text, and those on a growing one
have other recent texts as their neighbours. If nothing has changed, any of the texts might as well
have been the recent ones, so drawing those at random shows how much of that is chance.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, stats
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.preprocessing import normalize

from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.outlier_score import FAMILIAR_SHARE, groups_of
from finetide.evaluation.record import Abstention
from finetide.evaluation.scores import Array, answers_of
from finetide.labelling.scored import Scored, whole_texts
from finetide.spec import Spec
from finetide.system.text import quoted, shorten

MIN_ROWS, LEVEL, SHUFFLES, NEIGHBOURS = 50, 0.01, 999, 20
_TITLES = {
    "topics": "on new or growing topics",
    "unfamiliar": "unlike anything known",
    "wording": "with words not seen before",
    "confident": "answered with confidence",
    "classes": "in the class that grew most",
}
_WORDS = r"[^\W\d_\u0e00-\uffff]+|[^\W\d_]"  # scripts without spaces go by the character


@dataclass(frozen=True)
class Signal:
    recent: float
    usual: float  # among the earlier texts
    drifted: bool


@dataclass(frozen=True)
class Group:
    rows: int
    words: list[str]
    examples: list[str]


@dataclass(frozen=True)
class Drift:
    rows: int
    drifted: bool
    reason: str
    unfamiliar_share: float | None = None  # these are left out when the rows are too few
    signals: dict[str, Signal] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)

    def table(self) -> tuple[list[str], list[list[object]]]:
        return ["share of texts", "recent", "usual", ""], [
            [_TITLES[key], f"{one.recent:.1%}", f"{one.usual:.1%}", "drifted" * one.drifted]
            for key, one in self.signals.items()
        ]


def too_few(rows: int, distinct: int) -> Drift:
    reason = f"There are too few rows to tell: {distinct} distinct texts, and it takes {MIN_ROWS}."
    return Drift(rows, False, reason)


def drift(
    recent: Scored, earlier: Scored, spec: Spec, automation: Abstention | None, rows: int
) -> Drift:
    """Each side is distinct texts. The recent ones were drawn from so many `rows`."""
    count, texts = len(recent), whole_texts(recent.rows) + whole_texts(earlier.rows)
    vectorizer = TfidfVectorizer(token_pattern=_WORDS + r"|\S", sublinear_tf=True, dtype=np.float32)
    words, is_recent = vectorizer.fit_transform(texts), np.arange(len(texts)) < count
    # A fine-tuned model's features would set the rows that it was trained on apart from all others.
    features = np.concatenate([recent.features, earlier.features]) if spec.kind == "ridge" else None
    *graph, nearness = _neighbours(words, features, count)
    has_drifted, is_new, by_chance, noise = _permutation_test(graph[0], graph[1], is_recent)
    # On real sets, a text on a topic close to the old ones adds at least about this much novelty.
    novelty = min(np.sqrt(len(earlier) / 500), 2) / (2 if features is None else 1)
    missable = min(noise / novelty, 1)

    def signal(marks: Array, usual: float | None = None) -> Signal:
        """The test alone decides. These shares only say in what way the texts have changed."""
        now, then = marks[:count].mean(), marks[count:].mean() if usual is None else usual
        error = marks.std() * np.sqrt(1 / count + 1 / len(earlier))
        return Signal(float(now), float(then), bool(has_drifted and abs(now - then) > 3 * error))

    is_used = (words > 0).astype(np.int32)
    uses = np.asarray(is_used[count:].sum(0)).ravel()
    signals = {
        "topics": Signal(float(is_new.mean()), by_chance, has_drifted),
        "unfamiliar": signal(nearness < np.quantile(nearness[count:], 1 - FAMILIAR_SHARE)),
        "wording": signal(np.where(is_recent, is_used @ (uses == 0), is_used @ (uses == 1)) > 0),
    }
    if automation:  # the usual share is the report's
        is_sure = familiar_confidence(recent.scores, None, spec) > automation.threshold
        signals["confident"] = signal(is_sure, automation.coverage)
    is_grown, name = _most_grown(recent, earlier, spec)
    signals["classes"], share = signal(is_grown), signals["unfamiliar"].recent
    if not has_drifted:
        reason = (
            f"No drift was found, against {len(earlier):,} earlier texts. With that many, new "
            f"topics in up to about {missable:.0%} of the texts could have been missed."
        )
        return Drift(rows, False, reason, share, signals)
    signs = {
        "topics": "{:.0%} are on new or growing topics, where chance gives {:.0%}",
        "unfamiliar": "{:.0%} are unlike anything known, where {:.0%} is usual",
        "wording": "{:.0%} have words not seen before, where {:.0%} is usual",
        "confident": "the model is sure of {:.0%}, where {:.0%} is usual",
    }
    found = [
        signs[key].format(one.recent, one.usual)
        if key in signs
        else f"the answers have shifted, with {name} at {one.recent:.0%} instead of {one.usual:.0%}"
        for key, one in signals.items()
        if one.drifted
    ]
    reason = f"The texts have drifted: {'; '.join(found)}."
    return Drift(rows, True, reason, share, signals, _groups(texts[:count], is_new))


def _neighbours(words: sparse.csr_array, features: Array | None, count: int) -> list[Array]:
    """Each text's nearest others, in order; how near they are; and the nearest earlier one."""
    vectors = None if features is None else normalize(features.astype(np.float32))
    total, parts = words.shape[0], []
    for rows in np.array_split(np.arange(total), total // 500 + 1):
        likeness = (words[rows] @ words.T).toarray()
        if vectors is not None:
            likeness = likeness / 2 + vectors[rows] @ vectors.T
        likeness[np.arange(len(rows)), rows] = -np.inf
        # Ties must not go by a text's place, as the recent ones come first.
        likeness += np.random.default_rng(rows[0]).random(likeness.shape, np.float32) / 1e4
        nearest = np.argpartition(-likeness, range(NEIGHBOURS))[:, :NEIGHBOURS].copy()
        parts.append(
            (nearest, np.take_along_axis(likeness, nearest, 1), likeness[:, count:].max(1))
        )
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _permutation_test(
    neighbours: Array, nearness: Array, is_recent: Array
) -> tuple[bool, Array, float, float]:
    """The verdict; the recent texts that stand out; that share by chance; and the mean novelty
    that it takes to pass the level in four checks of five.
    """
    share, counts = is_recent.mean(), np.arange(NEIGHBOURS + 1)
    usual, grown = (stats.binom.pmf(counts, NEIGHBOURS, p) for p in (share, (1 + share) / 2))
    # The likelihood of so many recent neighbours, had a tenth of the topics grown.
    crowding = np.log(0.9 + 0.1 * grown / usual)

    def nearest_earlier(marks: Array, rows: Array) -> Array:
        is_earlier = ~marks[neighbours[rows]]
        is_earlier[:, -1] = True
        return np.asarray(nearness[rows, is_earlier.argmax(1)])

    rng, totals, standing_out = np.random.default_rng(0), [], []
    scale = np.sort(nearest_earlier(rng.permutation(is_recent), np.arange(len(is_recent))))
    for marks in (is_recent, *(rng.permutation(is_recent) for _ in range(SHUFFLES))):
        rows = np.flatnonzero(marks)
        rarity = (np.searchsorted(scale, nearest_earlier(marks, rows)) / len(scale)).clip(0.01)
        crowded = crowding[marks[neighbours[rows]].sum(1)]
        totals.append([-np.log(rarity).mean(), crowded.mean()])
        standing_out.append((rarity < 0.05) | (crowded > 1))
    # A shuffle counts by the more extreme of its two ranks, so the level holds for both at once.
    ranks = stats.rankdata(-np.array(totals), "max", axis=0).min(1)
    low, high = np.quantile(np.array(totals)[1:, 0], [0.2, 1 - LEVEL / 2])
    has_drifted = bool(np.mean(ranks <= ranks[0]) <= LEVEL)
    return has_drifted, standing_out[0], float(np.mean(standing_out[1:])), float(high - low)


def _most_grown(recent: Scored, earlier: Scored, spec: Spec) -> tuple[Array, str]:
    """Which texts have the answer whose share has grown most, and its name."""
    both = np.concatenate([answers_of(one.scores, spec) for one in (recent, earlier)])
    present, groups = np.unique(groups_of(both, spec), return_inverse=True)
    now, then = (
        np.bincount(n, None, len(present)) / len(n) for n in np.split(groups, [len(recent)])
    )
    most = (now - then).argmax()
    if spec.task == "regression":
        name = f"the {('lowest', 'second', 'middle', 'fourth', 'highest')[present[most]]} fifth"
    else:
        name = quoted(spec.labels[present[most]]) if present[most] >= 0 else "no label"
    return groups == most, name


def _groups(texts: list[str], is_new: Array) -> list[Group]:
    """The new texts by their words, the largest group first."""
    rows = np.flatnonzero(is_new)
    if not len(rows):
        return []
    stop_words = [*ENGLISH_STOP_WORDS, *"abcdefghijklmnopqrstuvwxyz"]
    vectorizer = TfidfVectorizer(token_pattern=_WORDS, stop_words=stop_words, sublinear_tf=True)
    vectors = vectorizer.fit_transform([*texts, "text"])[rows]  # some word there must be
    with warnings.catch_warnings(action="ignore"):
        means = KMeans(min(len(rows) // 10 + 1, 6), n_init=5, random_state=0).fit(vectors)
    groups, words = [], vectorizer.get_feature_names_out()
    for number in np.unique(means.labels_):
        members, centre = np.flatnonzero(means.labels_ == number), means.cluster_centers_[number]
        typical = members[np.argsort(-(vectors[members] @ centre), kind="stable")[:3]]
        telling = [words[at] for at in np.argsort(-centre)[:4] if centre[at] > 1e-9]
        groups.append(Group(len(members), telling, [shorten(texts[n], 200) for n in rows[typical]]))
    return sorted(groups, key=lambda group: -group.rows)
