"""What the page's model makes of the answers so far. Plain data goes in and comes out."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from finetide.data.corrections.reading import AT_RANDOM, RARE
from finetide.data.dataset import SIDES
from finetide.evaluation.estimate import estimate_of
from finetide.evaluation.predictions import ENOUGH_ROWS, blocks_of
from finetide.evaluation.record import Estimate
from finetide.evaluation.scores import Array, answers_of, in_words, scores_of
from finetide.evaluation.threshold import with_left_out_thresholds
from finetide.labelling.next_rows import choose_next
from finetide.labelling.scored import Known, Scored
from finetide.labelling.suspects import DOUBTFUL, LearningCurve, ridge_curve, suspicion
from finetide.models.ridge import kernel
from finetide.models.ridge.kernel import Calibration, Examples
from finetide.spec import Spec

FIRST_SETTINGS, SURVEYED_ROWS = (0.35, 0.3), 40  # until there are so many labels to choose by
CURVE_ROWS = 100  # with fewer, chance alone often makes the curve look flat
PICKS, GROUPS, LEAST_GROUP = 20, 5, 4
UNFITTED_SLOPE = 10


@dataclass(frozen=True)
class TrainingSet:
    """The labelled rows, then the classes' names and descriptions, then rows to choose from."""

    spec: Spec
    metric: str
    places: Array  # in the pool; -1 for a name
    texts: list[tuple[str, ...]]
    tokens: list[Array]
    vectors: Array
    truth: Array  # of the labelled rows and the names
    groups: Array  # of the labelled rows, which are left out together
    measures: Array  # whether each of those is a fair sample
    settings: tuple[float, float] = FIRST_SETTINGS

    @property
    def unlabelled(self) -> Array:
        return np.arange(len(self.truth), len(self.places))

    def examples(self) -> Examples:
        count, vectors = len(self.groups), list(self.vectors.swapaxes(0, 1))
        sides, blocks = list(map(list, zip(*self.texts[:count], strict=True))), np.arange(count)
        blocks = blocks_of(sides, blocks, pa.chunked_array([self.groups])) if count else blocks
        return Examples(self.spec, self.tokens, vectors, self.truth, blocks, 0.5)

    def scored(self, rows: Array, scores: Array) -> Scored:
        sides = zip(*(self.texts[at] for at in rows), strict=True)
        table = pa.table(dict(zip(SIDES, map(list, sides), strict=False)))
        return Scored(table, scores, self.vectors[rows, -1].astype(np.float32))


@dataclass(frozen=True)
class Hint:
    place: int
    reason: str
    suggested: list[str]
    likely: list[str] = field(default_factory=list)  # the first few classes


@dataclass(frozen=True)
class Findings:
    picks: list[Hint] = field(default_factory=list)
    suspects: list[Hint] = field(default_factory=list)
    estimate: Estimate | None = None


@dataclass(frozen=True)
class Group:
    words: list[str]
    places: list[int]  # the most typical first


@dataclass(frozen=True)
class Survey:
    """What takes longer to find, and changes slowly."""

    settings: tuple[float, float] = FIRST_SETTINGS
    curve: LearningCurve | None = None
    groups: list[Group] = field(default_factory=list)


def fitted(lesson: TrainingSet) -> tuple[Examples, Calibration, Array, Array]:
    """With the labelled rows' left-out outputs, and the logits of the rows to choose from."""
    examples, labels = lesson.examples(), len(lesson.spec.labels)
    ridge, rows = kernel.fit(examples, lesson.settings), np.arange(len(examples.blocks))
    free = lesson.unlabelled
    outputs = ridge.outputs(examples, free) if len(free) else np.zeros((0, labels))
    if len(rows) < ENOUGH_ROWS:  # too few to calibrate by, so the best class is just suggested
        link = Calibration(np.full(labels, UNFITTED_SLOPE), 0, np.full(labels, 1e-3), 0)
        return examples, link, outputs[:0], link.logits(outputs - outputs.max(1, keepdims=True))
    left_out = ridge.left_out(rows, examples.blocks)
    link = Calibration.fit(examples, rows, left_out)
    return examples, link, left_out, link.logits(outputs)


def refit(lesson: TrainingSet) -> Findings:
    (examples, link, left_out, logits), spec = fitted(lesson), lesson.spec
    suspects, estimate = [], None
    if len(left_out):
        truth, own = lesson.truth[: len(left_out)], scores_of(link.logits(left_out), spec)
        # A lean towards rare classes would make the labels of common ones look wrong.
        level = scores_of(left_out * link.scale, spec) if spec.is_single_label else own
        found = suspicion(level, truth, spec)
        suspects = [
            Hint(int(lesson.places[at]), "", _names(found.suggested[at], spec))
            for at in found.ranked()[: (found.scores > DOUBTFUL).sum()]
        ]
        spec = spec if spec.is_single_label else with_left_out_thresholds(truth, own, spec)
        if (fair := lesson.measures).sum() >= ENOUGH_ROWS:
            answers, blocks = answers_of(own[fair], spec), examples.blocks[fair]
            estimate = estimate_of(lesson.metric, truth[fair], answers, spec, "left-out", blocks)
    picks = _picks(replace(lesson, spec=spec), examples, logits) if len(logits) else []
    return Findings(picks, suspects, estimate)


def _picks(lesson: TrainingSet, examples: Examples, logits: Array) -> list[Hint]:
    spec, scores = lesson.spec, scores_of(logits, lesson.spec)
    marks, pool = examples.targets.toarray(), lesson.scored(lesson.unlabelled, scores)
    taught = lesson.scored(np.arange(len(marks)), marks)
    # No rows are held out, so the unfamiliar ones are the farthest of the pool itself.
    chosen = choose_next(pool, Known.of(lesson.spec, taught, pool), taught.rows, PICKS)
    reasons = {pick.index: pick.reason for pick in chosen if pick.reason != AT_RANDOM}
    sizes, ranks = marks[: len(examples.blocks)].sum(0), np.argsort(-scores, axis=1)
    shuffled = np.random.default_rng(len(marks)).permutation(len(sizes))
    rarest = shuffled[np.argsort(sizes[shuffled], kind="stable")]
    likeliest = [(label, int(scores[:, label].argmax())) for label in rarest]
    sought = [at for n, at in likeliest if sizes[n] <= sizes.mean() / 3 and n in ranks[at, :2]]
    rare = dict.fromkeys(sought[:PICKS], RARE)
    answers = answers_of(scores, spec)
    return [
        Hint(
            int(lesson.places[lesson.unlabelled[at]]),
            reason,
            _names(answers[at], spec),
            [spec.labels[label] for label in ranks[at, :9]],
        )
        for at, reason in (rare | reasons | rare).items()
    ]


def _names(answer: Array, spec: Spec) -> list[str]:
    return words if isinstance(words := in_words(answer, spec), list) else [str(words)]


def survey(lesson: TrainingSet) -> Survey:
    fits, found = np.zeros(len(lesson.unlabelled)), Survey()
    if len(lesson.spec.labels) > 1:
        examples, count = lesson.examples(), len(lesson.groups)
        ridge = kernel.fit(examples, None if count >= SURVEYED_ROWS else FIRST_SETTINGS)
        fits = ridge.outputs(examples, lesson.unlabelled).max(1) if len(fits) else fits
        curve = (
            ridge_curve(examples, ridge.settings, lesson.metric) if count >= CURVE_ROWS else None
        )
        found = Survey(ridge.settings, curve)
    return replace(found, groups=_groups(lesson, fits) if len(fits) > 4 * LEAST_GROUP else [])


def _groups(lesson: TrainingSet, fits: Array) -> list[Group]:
    """The topics whose rows fit their best class least."""
    rows, vectors = lesson.unlabelled, lesson.vectors[lesson.unlabelled, -1].astype(np.float32)
    count = min(len(lesson.spec.labels) + 2 * GROUPS, len(rows) // (2 * LEAST_GROUP), 60)
    vectorizer = TfidfVectorizer(token_pattern=r"[^\W\d_]{3,}", stop_words="english", binary=True)
    words = vectorizer.fit_transform([*(" ".join(lesson.texts[at]) for at in rows), "text"])
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct rows than clusters
        away = KMeans(count, n_init=2, random_state=0).fit_transform(vectors)
    topics = [np.flatnonzero(away.argmin(1) == number) for number in range(count)]
    topics = [
        one[np.argsort(away[one, n])] for n, one in enumerate(topics) if len(one) >= LEAST_GROUP
    ]
    topics = [one for one in topics if fits[one].mean() <= 0.9 * fits.mean()]
    groups, names = [], vectorizer.get_feature_names_out()
    for one in sorted(topics, key=lambda one: (fits[one].mean(), -len(one)))[:GROUPS]:
        telling = np.asarray(words[one].mean(0) - words.mean(0))[0].argsort()[::-1][:4]
        groups.append(Group(names[telling].tolist(), lesson.places[rows[one]].tolist()))
    return groups
