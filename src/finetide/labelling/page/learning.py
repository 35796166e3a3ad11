"""What the page's model makes of the answers so far.

Plain data goes in and comes out, since this runs in a process of its own. A row's place is its
number in the page's pool of texts.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from finetide.data.batch.row_tables import machine_answers, with_cells, with_machine_answers
from finetide.data.beside import Cells, Columns, column_values
from finetide.data.cell_values import number_in
from finetide.data.dataset import NO_ANSWER, SIDES, Texts
from finetide.data.review_format import RARE
from finetide.evaluation.estimate import headline_on
from finetide.evaluation.headline import Headline
from finetide.evaluation.predictions import ENOUGH_ROWS, blocks_of
from finetide.evaluation.scores import Array, answers_of, in_words, scores_of
from finetide.evaluation.threshold import with_left_out_thresholds
from finetide.labelling.next_rows import choose_next
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.suspects import CURVE_ROWS, DOUBTFUL, LearningCurve, ridge_curve, suspicion
from finetide.labelling.topics import WordWeights, group_by_topic
from finetide.models.ridge.examples import Calibration, Examples, MachineLabels
from finetide.models.ridge.kernel import Settings
from finetide.models.ridge.machine_labels import best_ridge
from finetide.models.ridge.tuning import Tuning
from finetide.spec import Spec

FIRST_TUNING = Tuning(Settings(word_share=0.35, penalty=0.3))  # until a better can be chosen
TUNING_ROWS = 40  # labels that it takes to choose one
RARE_CLASS_PRIOR = 0.5  # at 1, every class would be as likely as any other
UNCALIBRATED_SLOPE = 10

PICKS = 20  # from one refit, and as many again for rare classes
RARE_SHARE = 1 / 3  # of the mean class's rows, up to which a class is rare
LIKELY_CLASSES = 9  # one for each digit key

SHOWN_TOPICS = 5
MAX_TOPICS = 60  # that the rows are grouped into, to find those
LEAST_TOPIC_ROWS = 4
POOR_FIT = 0.9  # of the mean fit, up to which a topic fits no class


@dataclass(frozen=True)
class TrainingSet:
    """The labelled rows, then the classes' names and descriptions, then rows to choose from."""

    spec: Spec
    metric: str
    places: Array  # -1 for a name or a description
    texts: list[tuple[str, ...]]
    tokens: list[Array]
    vectors: Array  # [rows, encoders, width]
    truth: Array  # of the labelled rows, the names and the descriptions
    groups: Array  # of the labelled rows. Those of one group are left out together
    measures: Array  # for each labelled row, whether it is a fair sample
    by_machine: Array  # for each labelled row, whether no person gave its label
    machine_answers: list[str | None]  # of every row
    cells: Cells  # of every row, in the columns beside the text
    tuning: Tuning = FIRST_TUNING

    @property
    def labelled(self) -> Array:
        return np.arange(len(self.groups))

    @property
    def by_people(self) -> Array:
        return np.flatnonzero(~self.by_machine)

    @property
    def unlabelled(self) -> Array:
        return np.arange(len(self.truth), len(self.places))

    def examples(self) -> Examples:
        rows = self.labelled
        blocks = rows
        if len(rows):
            blocks = blocks_of(self._sides(rows), rows, pa.chunked_array([self.groups]))
        by_encoder = list(self.vectors.swapaxes(0, 1))
        texts = Examples(self.spec, self.tokens, by_encoder, self.truth, blocks, RARE_CLASS_PRIOR)
        return replace(texts, columns=self._columns(), machine=self._machine_labels())

    def _columns(self) -> Columns | None:
        """A number that cannot be read counts as missing here, so that labelling goes on."""
        cells = dict(self.cells)
        for name, kind in (self.spec.columns or {}).items():
            if kind == "number":
                cells[name] = [None if number_in(cell) is None else cell for cell in cells[name]]
        return column_values(cells, self.spec)

    def _machine_labels(self) -> MachineLabels | None:
        if not self.by_machine.any():
            return None
        numbers: dict[str | None, int] = {name: n for n, name in enumerate(self.spec.labels)}
        answers = [numbers.get(self.machine_answers[row], NO_ANSWER) for row in self.labelled]
        return MachineLabels(np.array(answers), self.by_machine, ~self.by_machine & ~self.measures)

    def features(self, rows: Array) -> Array:
        """The last encoder's vectors, by which rows are compared with one another."""
        return np.asarray(self.vectors[rows, -1], np.float32)

    def scored(self, rows: Array, scores: Array) -> ScoredRows:
        table = pa.table(dict(zip(SIDES, self._sides(rows), strict=False)))
        cells = {name: [column[row] for row in rows] for name, column in self.cells.items()}
        answers = [self.machine_answers[row] for row in rows]
        table = with_machine_answers(with_cells(table, cells), answers)
        return ScoredRows(table, scores, self.features(rows))

    def _sides(self, rows: Array) -> Texts:
        texts = [self.texts[row] for row in rows]
        return [list(side) for side in zip(*texts, strict=True)]


@dataclass(frozen=True)
class Proposal:
    """A row to show to a person, why, and the labels that the model would give it."""

    place: int
    reason: str
    suggested: list[str] = field(default_factory=list)
    likely: list[str] = field(default_factory=list)  # the classes with the best scores
    machine: list[str] = field(default_factory=list)  # its answer, if it gave one


@dataclass(frozen=True)
class Refit:
    """What the model finds after each answer."""

    picks: list[Proposal] = field(default_factory=list)
    suspects: list[Proposal] = field(default_factory=list)
    estimate: Headline | None = None


@dataclass(frozen=True)
class UnclassedTopic:
    """Unlabelled rows that belong together and fit no class well."""

    words: list[str]
    places: list[int]  # the most typical first


@dataclass(frozen=True)
class Analysis:
    """What takes longer to find than a refit, and changes slowly."""

    tuning: Tuning = FIRST_TUNING
    curve: LearningCurve | None = None
    topics: list[UnclassedTopic] = field(default_factory=list)


@dataclass(frozen=True)
class CalibratedOutputs:
    """What a ridge on the answers gives."""

    examples: Examples
    calibration: Calibration
    left_out: Array | None  # the labelled rows' outputs, if they are enough to calibrate by
    logits: Array  # of the rows to choose from


def fit(training_set: TrainingSet) -> CalibratedOutputs:
    examples = training_set.examples()
    ridge = training_set.tuning.fit(examples)
    class_count = len(training_set.spec.labels)
    outputs = np.zeros((0, class_count))
    if len(training_set.unlabelled):
        outputs = ridge.outputs(examples, training_set.unlabelled)

    labelled = training_set.labelled
    if len(labelled) < ENOUGH_ROWS:
        # The best class gets a logit just above 0, so it alone is suggested, even among several.
        scale = np.full(class_count, UNCALIBRATED_SLOPE)
        calibration = Calibration(scale=scale, tuned=0, bias=np.full(class_count, 1e-3), loss=0)
        logits = calibration.logits(outputs - outputs.max(axis=1, keepdims=True))
        return CalibratedOutputs(examples, calibration, None, logits)

    left_out = ridge.left_out(labelled, examples.blocks)
    calibration = Calibration.fit(examples, labelled, left_out)
    return CalibratedOutputs(examples, calibration, left_out, calibration.logits(outputs))


def refit(training_set: TrainingSet) -> Refit:
    """Fit the ridge, and find rows to label, labels to check, and how good it is."""
    fitted = fit(training_set)
    if fitted.left_out is None:
        return Refit(_picks(training_set, fitted))

    spec = training_set.spec
    truth = training_set.truth[training_set.labelled]
    scores = scores_of(fitted.calibration.logits(fitted.left_out), spec)
    if spec.is_single_label:
        # A prior that favours rare classes would make the labels of common ones look wrong.
        without_prior = scores_of(fitted.calibration.scaled(fitted.left_out), spec)
        suspects = _suspects(training_set, without_prior)
    else:
        suspects = _suspects(training_set, scores)
        training_set = replace(training_set, spec=with_left_out_thresholds(truth, scores, spec))

    estimate = _estimate(training_set, scores, fitted.examples.blocks)
    return Refit(_picks(training_set, fitted), suspects, estimate)


def _suspects(training_set: TrainingSet, left_out_scores: Array) -> list[Proposal]:
    spec = training_set.spec
    doubt = suspicion(left_out_scores, training_set.truth[training_set.labelled], spec)
    return [
        Proposal(int(training_set.places[row]), "", _label_names(doubt.suggested[row], spec))
        for row in doubt.ranked()
        if doubt.scores[row] > DOUBTFUL and not training_set.by_machine[row]
    ]


def _estimate(training_set: TrainingSet, left_out_scores: Array, blocks: Array) -> Headline | None:
    rows = np.flatnonzero(training_set.measures)
    if len(rows) < ENOUGH_ROWS:
        return None
    spec = training_set.spec
    truth = training_set.truth[rows]
    answers = answers_of(left_out_scores[rows], spec)
    return headline_on(training_set.metric, truth, answers, spec, "left-out", blocks[rows])


def _picks(training_set: TrainingSet, fitted: CalibratedOutputs) -> list[Proposal]:
    """Likely rows of rare classes, then those that `review` would choose."""
    if not len(fitted.logits):
        return []
    spec = training_set.spec
    scores = scores_of(fitted.logits, spec)
    ranked_classes = np.argsort(-scores, axis=1)
    targets = fitted.examples.targets.toarray()

    class_sizes = targets[training_set.labelled].sum(axis=0)
    rare_rows = _rows_of_rare_classes(scores, ranked_classes, class_sizes, seed=len(targets))
    reasons = dict.fromkeys(rare_rows[:PICKS], RARE)

    pool = training_set.scored(training_set.unlabelled, scores)
    trained = training_set.scored(np.arange(len(targets)), targets)
    # No rows are held out, so the unfamiliar ones are the farthest of the pool itself.
    known = Reference.of(spec, trained, held_out=pool)
    by_people = trained.take(training_set.by_people).rows
    for pick in choose_next(pool, known, by_people, PICKS, draws=False):  # the session draws
        reasons.setdefault(pick.index, pick.reason)

    places = training_set.places[training_set.unlabelled]
    answers = answers_of(scores, spec)
    given = machine_answers(pool.rows)
    picks = []
    for row, reason in reasons.items():
        likely = [spec.labels[label] for label in ranked_classes[row, :LIKELY_CLASSES]]
        suggested = _label_names(answers[row], spec)
        machine = list(filter(None, [given[row]]))
        picks.append(Proposal(int(places[row]), reason, suggested, likely, machine))
    return picks


def _rows_of_rare_classes(
    scores: Array, ranked_classes: Array, class_sizes: Array, seed: int
) -> list[int]:
    """The likeliest row of each rare class, the rarest first, if the class is among its top two."""
    shuffled = np.random.default_rng(seed).permutation(len(class_sizes))  # so ties take turns
    rarest_first = shuffled[np.argsort(class_sizes[shuffled], kind="stable")]

    rows = []
    for label in rarest_first:
        row = int(scores[:, label].argmax())
        is_rare = class_sizes[label] <= RARE_SHARE * class_sizes.mean()
        if is_rare and label in ranked_classes[row, :2]:
            rows.append(row)
    return rows


def _label_names(answer: Array, spec: Spec) -> list[str]:
    names = in_words(answer, spec)
    return names if isinstance(names, list) else [str(names)]


def analyse(training_set: TrainingSet) -> Analysis:
    """Choose the ridge's settings, draw its learning curve, and find topics that have no class."""
    unlabelled = training_set.unlabelled
    best_outputs = np.zeros(len(unlabelled))
    if len(training_set.spec.labels) < 2:
        return Analysis(topics=_unclassed_topics(training_set, best_outputs))

    examples = training_set.examples()
    can_tune = len(training_set.labelled) >= TUNING_ROWS
    ridge = best_ridge(examples) if can_tune else FIRST_TUNING.fit(examples)
    tuning = Tuning.of(ridge)
    if len(unlabelled):
        best_outputs = ridge.outputs(examples, unlabelled).max(axis=1)

    curve = None
    if len(training_set.by_people) >= CURVE_ROWS:
        curve = ridge_curve(examples, tuning, training_set.metric)
    return Analysis(tuning, curve, _unclassed_topics(training_set, best_outputs))


def _unclassed_topics(training_set: TrainingSet, best_outputs: Array) -> list[UnclassedTopic]:
    """The topics whose rows fit their best class least, by each unlabelled row's best output."""
    rows = training_set.unlabelled
    if len(rows) <= 4 * LEAST_TOPIC_ROWS:  # too few for two topics of a usual size
        return []
    wanted = len(training_set.spec.labels) + 2 * SHOWN_TOPICS
    count = min(wanted, len(rows) // (2 * LEAST_TOPIC_ROWS), MAX_TOPICS)

    poorly_fitting = [
        members
        for members in group_by_topic(training_set.features(rows), count, restarts=2)
        if len(members) >= LEAST_TOPIC_ROWS
        and best_outputs[members].mean() <= POOR_FIT * best_outputs.mean()
    ]
    poorly_fitting.sort(key=lambda members: (best_outputs[members].mean(), -len(members)))

    weights = WordWeights.fit([" ".join(training_set.texts[row]) for row in rows])
    places = training_set.places[rows]
    return [
        UnclassedTopic(weights.telling_words(members), places[members].tolist())
        for members in poorly_fitting[:SHOWN_TOPICS]
    ]
