"""A version's report: one HTML page that needs no network and runs no script."""

import html
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from scipy.stats import binomtest

from finetide.display.text import counted, listed, printable, quoted, shorten
from finetide.evaluation import plots
from finetide.evaluation.bootstrap import Evidence, resampled
from finetide.evaluation.metrics import class_counts, metric_of, ratio, rows_by_class
from finetide.evaluation.scores import Array, are_right, confidence_of
from finetide.registry.record import Record
from finetide.spec import Spec

MAX_MATRIX_CLASSES = 100
MISTAKES = 25


@dataclass(frozen=True)
class HeldOut:
    """The rows that a model is judged on, with its answers and the trivial ones."""

    split: str
    spec: Spec
    texts: list[list[str]]
    origins: list[tuple[str, int]]
    truth: Array
    scores: Array
    answers: Array
    trivial: Array
    tfidf: Array | None


@dataclass(frozen=True)
class Findings:
    version: str
    record: Record
    held_out: HeldOut | None = None  # a masked language model has none
    champion: str | None = None
    champion_record: Record | None = None
    evidence: Evidence | None = None


def render_report(findings: Findings, decisions: list[dict[str, Any]]) -> str:
    """`decisions` are all that the gate has made about the version, the oldest first."""
    record, rows, evidence = findings.record, findings.held_out, findings.evidence
    sections: dict[str, Any] = {}
    if record.training["losses"]:  # a frozen fit takes no steps
        sections["loss_curve"] = plots.loss_curve(record.training, record.metric)
    if rows:
        sections["alone"] = _intervals(Evidence(rows.spec, rows.truth, rows.answers, rows.trivial))
        sections["mistakes"] = _mistakes(rows)
        if rows.spec.labels:
            sections["classes"] = _classes(rows)
            confidence = confidence_of(rows.scores, rows.answers, rows.spec)
            is_right = are_right(rows.truth, rows.answers)
            sections["coverage"] = plots.coverage(confidence, is_right, record.automation)
        else:
            sections["scatter"] = plots.scatter(rows.truth, rows.answers)
        if rows.spec.is_single_label:
            sections["confusion"] = _confusion(rows)
        sections["plain"] = _in_plain_words(findings, rows, sections)
    if evidence and len(evidence.truth):
        sections["paired"] = _intervals(evidence)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shorten"] = lambda text, width: shorten(printable(text), width)
    template = environment.get_template("report.html.jinja")
    return template.render(
        vars(findings), decisions=decisions, shares=_shares(findings), **sections
    )


def _in_plain_words(findings: Findings, rows: HeldOut, sections: dict[str, Any]) -> dict[str, str]:
    """How good it is, against what, and where it fails, for a reader who knows no metric."""
    spec, evidence, count = rows.spec, findings.evidence, len(rows.truth)

    def mark(truth: Array, answers: Array) -> str:
        if not spec.labels:
            return f"is off by {np.abs(answers - truth).mean():.3g} on average"
        if spec.is_single_label:
            return f"gets {(truth == answers).mean():.0%} right"
        hits = (truth * answers).sum()
        found, right = hits / max(truth.sum(), 1), hits / max(answers.sum(), 1)
        return f"finds {found:.0%} of the labels, and {right:.0%} of those it gives are right"

    good = f"On {count:,} rows that it was not trained on, it {mark(rows.truth, rows.answers)}."
    if spec.is_single_label:
        share = binomtest(int((rows.truth == rows.answers).sum()), count).proportion_ci()
        good += f" On more rows like these, expect between {share.low:.0%} and {share.high:.0%}."
    rivals = [f"Giving every row the same answer {mark(rows.truth, rows.trivial)}."]
    if rows.tfidf is not None:
        rivals.insert(
            0, f"A simple model that counts words (TF-IDF) {mark(rows.truth, rows.tfidf)}."
        )
    if evidence and len(evidence.truth):
        rivals.insert(
            0,
            f"On the {len(evidence.truth):,} rows that are fair to both, the model in use before "
            f"({findings.champion}) {mark(evidence.truth, evidence.champion)}, and this one "
            f"{mark(evidence.truth, evidence.challenger)}.",
        )
    return {"good": good, "against": " ".join(rivals), "fails": _where_it_fails(sections)}


def _where_it_fails(sections: dict[str, Any]) -> str:
    if not sections["mistakes"]:
        return "It made no mistake on these rows."
    missed = [(name, recall, rows) for name, _, recall, _, rows in sections.get("classes", ())]
    weakest = sorted((one for one in missed if one[2] and one[1] < 1), key=lambda one: one[1])[:3]
    found = [
        f"{quoted(name)} ({recall * rows:.0f} of {rows:.0f})" for name, recall, rows in weakest
    ]
    sentences = [f"It finds the fewest rows of {listed(found)}."] if found else []
    for label, said, count in sections.get("confusion", {}).get("pairs", ())[:1]:
        sentences.append(
            f"Its commonest mistake is to answer {quoted(said)} for {quoted(label)} "
            f"({counted(count, 'row')})."
        )
    return " ".join([*sentences, "Its worst mistakes are listed below."])


def _intervals(evidence: Evidence) -> dict[str, list[tuple[float, float, float]]]:
    """By metric, for each of the two models: the value and its 95% interval."""

    def interval(metric: str, answers: Array) -> tuple[float, float, float]:
        arguments = (metric, evidence.truth, answers, evidence.spec)
        low, high = np.quantile(resampled(*arguments, resamples=500), [0.025, 0.975])
        return metric_of(*arguments), low, high

    return {
        metric: [interval(metric, answers) for answers in (evidence.challenger, evidence.champion)]
        for metric in evidence.spec.metrics
    }


def _classes(rows: HeldOut) -> list[tuple[Any, ...]]:
    """Name, precision, recall, F1 and rows, the weakest class first."""
    labels = rows.spec.labels
    weights = np.ones((1, len(rows.truth)))
    hits, true, said = (
        one[0] for one in class_counts(rows.truth, rows.answers, rows.spec, weights)
    )
    columns = ratio(hits, said), ratio(hits, true), ratio(2 * hits, true + said), true
    return sorted(zip(labels, *columns, strict=True), key=lambda row: (not row[4], row[3]))


def _confusion(rows: HeldOut) -> dict[str, Any]:
    labels, is_wrong = rows.spec.labels, rows.truth != rows.answers
    counts = Counter(zip(rows.truth.tolist(), rows.answers.tolist(), strict=True))
    involved = np.bincount(np.r_[rows.truth[is_wrong], rows.answers[is_wrong]], None, len(labels))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MAX_MATRIX_CLASSES]).tolist()
    wrong = sorted((-count, true, said) for (true, said), count in counts.items() if true != said)
    return {
        "labels": [labels[index] for index in shown],
        "counts": [[counts[true, said] for said in shown] for true in shown],
        "totals": rows_by_class(rows.truth, rows.spec)[shown].tolist(),
        "pairs": [(labels[true], labels[said], -count) for count, true, said in wrong[:10]],
    }


def _mistakes(rows: HeldOut) -> list[dict[str, Any]]:
    spec, truth, answers = rows.spec, rows.truth, rows.answers
    if spec.is_single_label:
        weight = (truth != answers) * rows.scores[np.arange(len(truth)), answers]
    elif spec.labels:
        weight = ((truth != answers) * np.abs(rows.scores - truth)).max(axis=1)
    else:
        weight = np.abs(answers - truth)

    def words(value: Any) -> str:
        if spec.task == "multilabel":
            return ", ".join(spec.labels[index] for index in np.flatnonzero(value)) or "(none)"
        return spec.labels[value] if spec.labels else f"{value:.4g}"

    return [
        {
            "origin": rows.origins[row],
            "texts": [column[row] for column in rows.texts],
            "label": words(truth[row]),
            "answer": words(answers[row]),
            "weight": weight[row],
        }
        for row in np.argsort(-weight, kind="stable")[:MISTAKES]
        if weight[row] > 0
    ]


def _shares(findings: Findings) -> list[tuple[str, float, float]]:
    """Each label's share of the training rows now and for the champion, the largest move first."""
    now = findings.record.data["label_shares"]
    before = findings.champion_record.data["label_shares"] if findings.champion_record else {}
    shares = [(name, now.get(name, 0), before.get(name, 0)) for name in now | before]
    return sorted(shares, key=lambda share: -abs(share[1] - share[2]))


def with_learning_curve(
    page: str, verdict: str, metric: str, rows: list[int], scores: list[float]
) -> str:
    """It takes a pass over all rows, so a review adds it to a report that is there already."""
    plot = plots.learning_curve(metric, rows, scores)
    section = (
        f'<section id="more-labels"><h2>Would more labels help?</h2><p>{html.escape(verdict)}</p>'
        f'<img src="{plot}" alt="A simple model\'s score by its rows"></section>'
    )
    place = r'(?s)<section id="more-labels">.*?</section>|(?=</html>)'  # earlier releases left none
    return re.sub(place, lambda _: section, page, count=1)
