"""Whether recent texts have moved away from a model's own rows. It needs no labels."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import stats
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from finetide.display.text import counted, quoted, shorten
from finetide.evaluation.familiarity import groups_of
from finetide.evaluation.scores import Array, answers_of, confidence_of
from finetide.labelling.scored import Known, Scored, whole_texts

MIN_ROWS = 50
FEW_HELD_OUT = 500  # with 200, new intents were often missed, and with 600 never
# A sign must be this unlikely by chance, and large enough to matter: with thousands of rows, the
# smallest change is significant.
CHANCE = 0.005
TAIL = 0.05  # of the model's own rows count as differently worded, or as on a new topic
NEIGHBOURS = 3
LEAST_TOPICS = 0.12  # standard deviations; about what one new row in twenty makes
LEAST_WORDING, LEAST_UNFAMILIAR, LEAST_CONFIDENT, LEAST_CLASSES = 0.05, 0.04, 0.1, 0.15
_TITLES = {
    "topics": "on hardly seen topics",
    "unfamiliar": "unlike anything known",
    "wording": "worded differently",
    "confident": "answered with confidence",
    "classes": "in the class that grew most",
}
_WORDS = r"[^\W\d_\u0e00-\uffff]+|[^\W\d_]"  # scripts without spaces go by the character


@dataclass(frozen=True)
class Signal:
    recent: float
    usual: float  # among the model's own rows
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


def drift(recent: Scored, known: Known, own_rows: pa.Table, rows: int) -> Drift:
    """`recent` is distinct texts, drawn from so many `rows`."""
    spec, held_out, texts = known.spec, known.held_out, whole_texts(recent.rows)
    is_strange = known.distances(recent) > known.max_distance
    usual, is_reworded = _tell_apart(whole_texts(own_rows), texts)
    topics, is_novel = _new_topics(recent, known)
    signals = {
        "topics": topics,
        "unfamiliar": _rise(
            is_strange, known.distances(held_out) > known.max_distance, LEAST_UNFAMILIAR
        ),
        "wording": _rise(is_reworded, usual, LEAST_WORDING),
    }
    signs = {
        "topics": "{:.0%} are on topics that the model has hardly seen, where {:.0%} is usual",
        "unfamiliar": "{:.0%} of the texts are unlike anything known, where {:.0%} is usual",
        "wording": "a simple classifier picks out {:.0%} by their words, where {:.0%} is usual",
        "confident": "the model is sure of {:.0%}, where {:.0%} is usual",
    }
    if spec.labels:
        now, then = (
            confidence_of(one.scores, answers_of(one.scores, spec), spec)
            for one in (recent, held_out)
        )
        cut = spec.min_confidence or np.quantile(then, 0.1)
        unsure = _rise(now <= cut, then <= cut, LEAST_CONFIDENT)
        signals["confident"] = Signal(1 - unsure.recent, 1 - unsure.usual, unsure.drifted)
    signals["classes"], name = _classes(recent, known)
    found = [
        signs[key].format(one.recent, one.usual)
        if key in signs
        else f"the answers have shifted, with {name} at {one.recent:.0%} instead of {one.usual:.0%}"
        for key, one in signals.items()
        if one.drifted
    ]
    share = signals["unfamiliar"].recent
    caution = ""
    if len(held_out) < FEW_HELD_OUT:
        few = counted(len(held_out), "held-out row")
        caution = (
            f" This is a rough check, as the model has only {few} to compare with. "
            "More labels make it surer."
        )
    if not found:
        sign = signs["unfamiliar"].format(share, signals["unfamiliar"].usual)
        return Drift(rows, False, f"No drift was found: {sign}.{caution}", share, signals)
    marks = {"topics": is_novel, "unfamiliar": is_strange, "wording": is_reworded}
    is_new = next((marks[key] for key in marks if signals[key].drifted), np.zeros(0, bool))
    reason = f"The texts have drifted: {'; '.join(found)}.{caution}"
    return Drift(rows, True, reason, share, signals, _groups(texts, is_new))


def _rise(recent: Array, usual: Array, least: float) -> Signal:
    """Of the share of marked rows. Fisher's test allows for few rows on either side."""
    table = [[marks.sum(), (~marks).sum()] for marks in (recent, usual)]
    is_real = stats.fisher_exact(table, alternative="greater").pvalue < CHANCE
    now, then = float(recent.mean()), float(usual.mean())
    return Signal(now, then, bool(is_real and now - then >= least))


def _new_topics(recent: Scored, known: Known) -> tuple[Signal, Array]:
    """A new class near the known ones is no farther off than their own hard rows are.

    But its rows are like one another, and those are not. Recent and held-out rows are treated
    alike, so if nothing has changed, their ranks are a matter of chance.
    """
    centre, count = known.trained.features.astype(np.float32).mean(0), len(recent)
    *pooled, trained = (
        normalize((one.features - centre) @ known.familiarity.whitening)
        for one in (recent, known.held_out, known.trained)
    )
    points = np.concatenate(pooled)
    crowding = _nearness(points, points, skip=1) - _nearness(points, trained, skip=0)
    distances = np.r_[known.distances(recent), known.distances(known.held_out)]
    novelty = stats.norm.ppf(_quantiles(crowding)) + stats.norm.ppf(_quantiles(distances))
    # Savage's scores make a rank test that heeds the top, where the new rows would be.
    weights = -np.log((1 - _quantiles(novelty)).clip(0.01))
    excess = (weights[:count].mean() - weights[count:].mean()) / (weights.std() or 1)
    is_real = stats.norm.sf(excess / np.sqrt(1 / count + 1 / len(known.held_out))) < 2 * CHANCE
    is_novel = novelty > np.quantile(novelty[count:], 1 - TAIL)
    shares = float(is_novel[:count].mean()), float(is_novel[count:].mean())
    return Signal(*shares, bool(is_real and excess >= LEAST_TOPICS)), is_novel[:count]


def _nearness(points: Array, others: Array, skip: int) -> Array:
    """Each point's mean cosine with the nearest others, without the `skip` very nearest."""
    nearest = NearestNeighbors(n_neighbors=min(NEIGHBOURS + skip, len(others)), metric="cosine")
    with config_context(working_memory=64):
        return np.asarray(1 - nearest.fit(others).kneighbors(points)[0][:, skip:].mean(1))


def _quantiles(values: Any) -> Array:
    return np.asarray(stats.rankdata(values) / (len(values) + 1))


def _tell_apart(own: list[str], recent: list[str]) -> tuple[Array, Array]:
    """For each side, which rows a classifier that has not seen them is surest are recent."""
    vectorizer = TfidfVectorizer(token_pattern=_WORDS + r"|\S", sublinear_tf=True, min_df=2)
    is_recent = np.arange(len(own) + len(recent)) >= len(own)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    model = LogisticRegression(C=2, solver="liblinear", dual=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        vectors = vectorizer.fit_transform(own + recent)
        leaning = cross_val_predict(model, vectors, is_recent, cv=folds, method="decision_function")
    is_marked = leaning > np.quantile(leaning[~is_recent], 1 - TAIL)
    return is_marked[~is_recent], is_marked[is_recent]


def _classes(recent: Scored, known: Known) -> tuple[Signal, str]:
    """The share of the answer that has grown most, and whether the answers as a whole moved."""
    spec = known.spec
    both = np.concatenate([answers_of(one.scores, spec) for one in (recent, known.held_out)])
    present, groups = np.unique(groups_of(both, spec), return_inverse=True)

    def shares(of: Array) -> tuple[Array, Array]:
        now, then = (np.bincount(part, None, len(present)) for part in np.split(of, [len(recent)]))
        return now / now.sum(), then / then.sum()

    def moved(of: Array) -> float:
        return float(np.abs(np.subtract(*shares(of))).sum() / 2)

    # Many classes and few rows make shares differ by chance. Shuffling shows by how much.
    rng = np.random.default_rng(0)
    by_chance = np.array([moved(rng.permutation(groups)) for _ in range(400)])
    is_real = (by_chance >= moved(groups)).mean() < CHANCE
    now, then = shares(groups)
    most = int((now - then).argmax())
    has_moved = bool(is_real and moved(groups) - by_chance.mean() >= LEAST_CLASSES)
    if spec.task == "regression":
        name = f"the {('lowest', 'second', 'middle', 'fourth', 'highest')[present[most]]} fifth"
    else:
        name = quoted(spec.labels[present[most]]) if present[most] >= 0 else "no label"
    return Signal(float(now[most]), float(then[most]), has_moved), name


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
