"""A version's report: one HTML page that needs no network and runs no script."""

from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from finetide.decision import Decision
from finetide.evaluation import plots
from finetide.evaluation.bootstrap import on_all_rows, resampled
from finetide.evaluation.evidence import Evidence
from finetide.evaluation.metrics import Array
from finetide.spec import Spec
from finetide.text import printable, shorten

MAX_MATRIX_CLASSES = 100
MISTAKES = 25


@dataclass(frozen=True)
class HeldOut:
    """The rows that a model is judged on, with its answers and the trivial ones."""

    split: str
    spec: Spec
    texts: list[list[str]]
    lines: list[int]
    truth: Array
    scores: Array
    answers: Array
    trivial: Array


@dataclass(frozen=True)
class Findings:
    version: str
    record: dict[str, Any]
    held_out: HeldOut | None = None  # a masked language model has none
    champion: str | None = None
    champion_record: dict[str, Any] = field(default_factory=dict)
    evidence: Evidence | None = None


def render_report(findings: Findings, decision: Decision) -> str:
    record, rows, evidence = findings.record, findings.held_out, findings.evidence
    sections: dict[str, Any] = {
        "loss_curve": plots.loss_curve(record["training"], record["metric"])
    }
    if rows:
        sections["alone"] = _intervals(Evidence(rows.spec, rows.truth, rows.answers, rows.trivial))
        sections["mistakes"] = _mistakes(rows)
        if rows.spec.labels:
            sections["classes"] = _classes(rows)
        else:
            sections["scatter"] = plots.scatter(rows.truth, rows.answers)
        if rows.spec.is_single_label:
            sections["confusion"] = _confusion(rows)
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
    return template.render(vars(findings), decision=decision, shares=_shares(findings), **sections)


def _intervals(evidence: Evidence) -> dict[str, list[tuple[float, float, float]]]:
    """By metric, for each of the two models: the value and its 95% interval."""

    def interval(metric: str, answers: Array) -> tuple[float, float, float]:
        arguments = (metric, evidence.truth, answers, evidence.spec)
        low, high = np.quantile(resampled(*arguments, resamples=500), [0.025, 0.975])
        return on_all_rows(*arguments), low, high

    return {
        metric: [interval(metric, answers) for answers in (evidence.challenger, evidence.champion)]
        for metric in evidence.spec.metrics
    }


def _classes(rows: HeldOut) -> list[tuple[Any, ...]]:
    """Name, precision, recall, F1 and rows, the weakest class first."""
    labels = rows.spec.labels
    columns = precision_recall_fscore_support(
        rows.truth, rows.answers, labels=range(len(labels)), zero_division=0
    )
    return sorted(zip(labels, *columns, strict=True), key=lambda row: (not row[4], row[3]))


def _confusion(rows: HeldOut) -> dict[str, Any]:
    labels = rows.spec.labels
    counts = confusion_matrix(rows.truth, rows.answers, labels=range(len(labels)))
    wrong = counts - np.diag(counts.diagonal())
    shown = np.sort(np.argsort(-(wrong.sum(0) + wrong.sum(1)), kind="stable")[:MAX_MATRIX_CLASSES])
    worst = zip(
        *np.unravel_index(np.argsort(-wrong.ravel(), kind="stable")[:10], wrong.shape), strict=True
    )
    return {
        "labels": [labels[index] for index in shown],
        "counts": counts[np.ix_(shown, shown)].tolist(),
        "totals": counts.sum(1)[shown].tolist(),
        "pairs": [
            (labels[true], labels[said], wrong[true, said])
            for true, said in worst
            if wrong[true, said]
        ],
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
            "line": rows.lines[row],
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
    now = findings.record["data"]["label_shares"]
    before = findings.champion_record.get("data", {}).get("label_shares", {})
    shares = [(name, now.get(name, 0), before.get(name, 0)) for name in now | before]
    return sorted(shares, key=lambda share: -abs(share[1] - share[2]))
