"""Working out what a report shows from the rows that measure a model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from finetide.data.beside import Columns
from finetide.data.dataset import Texts
from finetide.evaluation import plots
from finetide.evaluation.bootstrap import Evidence, value_and_range
from finetide.evaluation.estimate import Measured
from finetide.evaluation.metrics import metric_of, rows_by_class
from finetide.evaluation.predictions import rivals_training_rows
from finetide.evaluation.record import LEFT_OUT, Record
from finetide.evaluation.report import (
    ChampionThen,
    ConfusedPair,
    ConfusionMatrix,
    MetricsTable,
    PlainAnswers,
    ReportContent,
    WrongAnswer,
)
from finetide.evaluation.report_words import plain_number
from finetide.evaluation.scores import Array, are_right, confidence_of, marks_of
from finetide.spec import SPLITS, Spec
from finetide.system.text import printable, shorten

MATRIX_CLASSES = 30  # more would not be legible
CONFUSED_PAIRS = 10
MISTAKES = 25
EXPLAINED_MISTAKES = 5  # each takes many passes through the model
EXPLAINING_WORDS = 3
SHOWN_CHARACTERS = 600

# The words that weigh most for the marked labels of each text, as `weighty_words` gives them.
Explain = Callable[[Texts, Array, Columns | None], list[list[dict[str, Any]]]]


def report_content(
    record: Record,
    measured: Measured | None,
    champion: ChampionThen | None,
    evidence: Evidence | None,
    explain: Explain,
) -> ReportContent:
    """The content of a report. `evidence` is from the rows that are new to the champion too."""
    content = ReportContent(record=record, champion=champion)
    if record.training.losses:
        content.loss_plot = plots.loss_curve(record.training, record.metric)
    if not measured:
        return content

    spec = measured.spec
    content.against_trivial = _metrics_table(
        measured.against_trivial(), measured.method in LEFT_OUT
    )
    if evidence and len(evidence.truth):
        content.against_champion = _metrics_table(evidence, are_left_out=False)
    tfidf = measured.tfidf
    content.tfidf = {
        name: metric_of(name, tfidf.truth, tfidf.champion, spec) for name in spec.metrics
    }

    if spec.labels:
        confidence = confidence_of(measured.scores, measured.answers, spec)
        is_right = are_right(measured.truth, measured.answers)
        abstention = record.automation if record.about_automation else None
        content.coverage_plot = plots.coverage(confidence, is_right, abstention)
    else:
        content.scatter_plot = plots.scatter(measured.truth, measured.answers)
    if record.takeover and measured.takeover_curve:
        content.takeover_plot = plots.takeover(measured.takeover_curve, record.takeover)
    if spec.is_single_label:
        content.confusion = _confusion_matrix(measured)
    content.mistakes = _worst_mistakes(measured, explain)

    dataset = measured.dataset
    content.plain = PlainAnswers(
        labels_found=_labels_found(measured) if spec.task == "multilabel" else "",
        rivals_saw_less=len(rivals_training_rows(dataset)) < len(dataset.table("train")),
    )
    return content


def _metrics_table(evidence: Evidence, are_left_out: bool) -> MetricsTable:
    def ranges(answers: Array, are_left_out: bool) -> dict[str, tuple[float, float, float]]:
        spec = evidence.spec
        return {
            name: value_and_range(
                name, evidence.truth, answers, spec, evidence.blocks, are_left_out
            )
            for name in spec.metrics
        }

    return MetricsTable(
        rows=len(evidence.truth),
        own=ranges(evidence.challenger, are_left_out),
        rival=ranges(evidence.champion, are_left_out=False),
    )


def _confusion_matrix(measured: Measured) -> ConfusionMatrix:
    labels = measured.spec.labels
    counts = Counter(zip(measured.truth.tolist(), measured.answers.tolist(), strict=True))

    is_wrong = measured.truth != measured.answers
    involved = np.concatenate([measured.truth[is_wrong], measured.answers[is_wrong]])
    mistakes_by_class = np.bincount(involved, minlength=len(labels))
    shown = np.sort(np.argsort(-mistakes_by_class, kind="stable")[:MATRIX_CLASSES]).tolist()

    pairs = [
        ConfusedPair(label=labels[label], answer=labels[answer], rows=rows)
        for (label, answer), rows in sorted(counts.items())
        if label != answer
    ]
    return ConfusionMatrix(
        labels=[labels[number] for number in shown],
        counts=[[counts[label, answer] for answer in shown] for label in shown],
        totals=rows_by_class(measured.truth, measured.spec)[shown].tolist(),
        commonest=sorted(pairs, key=lambda pair: -pair.rows)[:CONFUSED_PAIRS],
    )


def _worst_mistakes(measured: Measured, explain: Explain) -> list[WrongAnswer]:
    gravity = _gravity(measured)
    worst = np.argsort(-gravity, kind="stable")[: min(MISTAKES, (gravity > 0).sum())]
    origins = [origin for split in SPLITS for origin in measured.dataset.origins(split)]
    texts = measured.dataset.texts_at(measured.rows[worst])

    mistakes = []
    for row, *sides in zip(worst, *texts, strict=True):
        file, line = origins[measured.rows[row]]
        mistakes.append(
            WrongAnswer(
                file=printable(file),
                line=line,
                texts=[shorten(printable(text), SHOWN_CHARACTERS) for text in sides],
                label=_as_text(measured.truth[row], measured.spec),
                answer=_as_text(measured.answers[row], measured.spec),
                gravity=gravity[row],
            )
        )

    explained = worst[:EXPLAINED_MISTAKES]
    if len(explained):
        shown = [[text[:SHOWN_CHARACTERS] for text in side[: len(explained)]] for side in texts]
        columns = measured.dataset.columns(*SPLITS)
        beside = None if columns is None else columns[measured.rows[explained]]
        explanations = explain(shown, _wrongly_given(measured, explained), beside)
        for mistake, words in zip(mistakes, explanations, strict=False):
            mistake.words = [word["text"] for word in words[:EXPLAINING_WORDS]]
    return mistakes


def _gravity(measured: Measured) -> Array:
    """How sure the model was of each wrong answer, or how far off it was. A right one has 0."""
    truth = measured.truth
    answers = measured.answers
    if not measured.spec.labels:
        return np.asarray(np.abs(answers - truth))

    is_wrong = truth != answers
    if measured.spec.is_single_label:
        return np.where(is_wrong, confidence_of(measured.scores, answers, measured.spec), 0)
    return np.asarray(np.where(is_wrong, np.abs(measured.scores - truth), 0).max(axis=1))


def _wrongly_given(measured: Measured, rows: Array) -> Array:
    """The outputs to explain: the labels that were given in error, or a regression's value."""
    is_given = marks_of(measured.answers[rows], measured.spec)
    if not measured.spec.labels:
        return is_given
    return np.asarray(is_given & ~marks_of(measured.truth[rows], measured.spec))


def _as_text(answer: Any, spec: Spec) -> str:
    if spec.task == "multilabel":
        return ", ".join(spec.labels[number] for number in np.flatnonzero(answer)) or "(none)"
    return spec.labels[answer] if spec.labels else plain_number(answer)


def _labels_found(measured: Measured) -> str:
    hits = (measured.truth * measured.answers).sum()
    recall = hits / max(measured.truth.sum(), 1)
    precision = hits / max(measured.answers.sum(), 1)
    return f"It finds {recall:.0%} of all labels, and {precision:.0%} of those it gives are right."
