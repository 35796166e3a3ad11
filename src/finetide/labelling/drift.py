"""Whether recent texts have moved away from earlier ones. It needs no labels.

There is one test. Texts on a new or growing topic have other recent texts as their nearest
neighbours. If nothing has changed, any of the texts might as well have been the recent ones, so
drawing those at random shows how much of that comes about by chance.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, stats
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.preprocessing import normalize

from finetide.display.text import quoted, shorten
from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.familiarity import FAMILIAR_SHARE, groups_of
from finetide.evaluation.scores import Array, answers_of
from finetide.labelling.scored import Scored, whole_texts
from finetide.registry.record import Automation
from finetide.spec import Spec

MIN_ROWS, LEVEL, SHUFFLES, NEIGHBOURS = 50, 0.01, 999, 10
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
    recent: Scored, earlier: Scored, spec: Spec, automation: Automation | None, rows: int
) -> Drift:
    """Each side is distinct texts. The recent ones were drawn from so many `rows`."""
    count, texts = len(recent), whole_texts(recent.rows) + whole_texts(earlier.rows)
    vectorizer = TfidfVectorizer(token_pattern=_WORDS + r"|\S", sublinear_tf=True, dtype=np.float32)
    words, is_recent = vectorizer.fit_transform(texts), np.arange(len(texts)) < count
    # A fine-tuned model's features would set the rows that it was trained on apart from all others.
    features = np.concatenate([recent.features, earlier.features]) if spec.kind == "ridge" else None
    neighbours, nearness = _neighbours(words, features, count)
    has_drifted, is_crowded, by_chance, missable = _permutation_test(neighbours, is_recent)

    def signal(marks: Array, usual: float | None = None) -> Signal:
        """The test alone decides. These shares only say in what way the texts have changed."""
        now, then = marks[:count].mean(), marks[count:].mean() if usual is None else usual
        error = marks.std() * np.sqrt(1 / count + 1 / len(earlier))
        return Signal(float(now), float(then), bool(has_drifted and abs(now - then) > 3 * error))

    is_used = (words > 0).astype(np.int32)
    uses = np.asarray(is_used[count:].sum(0)).ravel()
    signals = {
        "topics": Signal(float(is_crowded.mean()), by_chance, has_drifted),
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
    return Drift(rows, True, reason, share, signals, _groups(texts[:count], is_crowded))


def _neighbours(words: sparse.csr_array, features: Array | None, count: int) -> tuple[Array, Array]:
    """Each text's nearest others, and how near the nearest earlier one is."""
    vectors = None if features is None else normalize(features.astype(np.float32))
    total, nearest, nearness = words.shape[0], [], []
    for rows in np.array_split(np.arange(total), total // 500 + 1):
        likeness = (words[rows] @ words.T).toarray()
        if vectors is not None:
            likeness = likeness / 2 + vectors[rows] @ vectors.T
        likeness[np.arange(len(rows)), rows] = -np.inf
        # Ties must not go by a text's place, as the recent ones come first.
        likeness += np.random.default_rng(rows[0]).random(likeness.shape, np.float32) / 1e4
        nearest.append(np.argpartition(-likeness, NEIGHBOURS - 1)[:, :NEIGHBOURS])
        nearness.append(likeness[:, count:].max(1))
    return np.concatenate(nearest), np.concatenate(nearness)


def _permutation_test(neighbours: Array, is_recent: Array) -> tuple[bool, Array, float, float]:
    """The verdict; the recent texts that crowd together; that share by chance; and what it misses.

    A text weighs by the likelihood of its count of recent neighbours, were some topics new.
    """
    share, counts = is_recent.mean(), np.arange(NEIGHBOURS + 1)
    usual, new = (stats.binom.pmf(counts, NEIGHBOURS, p) for p in (share, (1 + share) / 2))
    weights, crowd = np.log(0.9 + 0.1 * new / usual), np.argmax(new > 5 * usual) or NEIGHBOURS
    rng, totals, crowded = np.random.default_rng(0), [], []
    for marks in (is_recent, *(rng.permutation(is_recent) for _ in range(SHUFFLES))):
        found = marks[neighbours[marks]].sum(1)
        totals.append(weights[found].mean())
        crowded.append(found >= crowd)
    has_drifted = np.mean(np.array(totals) >= totals[0]) <= LEVEL
    # The share that would pass the level in four checks of five, of texts on topics so close to
    # old ones that only a quarter of their neighbours are new too.
    close = stats.binom.pmf(counts, NEIGHBOURS, share + (1 - share) / 4)
    needed = np.quantile(totals[1:], 1 - LEVEL) - np.quantile(totals[1:], 0.2)
    missable = min(needed / ((close - usual) @ weights), 1)
    return bool(has_drifted), crowded[0], float(np.mean(crowded[1:])), float(missable)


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
