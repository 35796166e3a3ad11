"""A version's report: one HTML page that needs no network and runs no script."""

import html
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from finetide.data.dataset import Texts
from finetide.evaluation import plots
from finetide.evaluation.bootstrap import Evidence, value_and_range
from finetide.evaluation.estimate import Measured
from finetide.evaluation.metrics import metric_of, rows_by_class
from finetide.evaluation.record import LEFT_OUT, Record
from finetide.evaluation.scores import Array, are_right, confidence_of, marks_of
from finetide.spec import SPLITS
from finetide.system.templates import render
from finetide.system.text import listed, quoted

MAX_MATRIX_CLASSES = 30
MISTAKES, COMMON_MISTAKE = 25, 3
EXPLAINED_MISTAKES, SHOWN_CHARACTERS = 8, 600
Explain = Callable[[Texts, Array], list[list[dict[str, Any]]]]  # as `weighty_words` does


@dataclass(frozen=True)
class Findings:
    version: str
    record: Record
    measured: Measured | None = None  # a masked language model has none
    champion: str | None = None
    champion_record: Record | None = None
    evidence: Evidence | None = None
    explain: Explain | None = None


def render_report(findings: Findings, decisions: list[dict[str, Any]]) -> str:
    """`decisions` are all that the gate has made about the version, the oldest first."""
    record, rows, evidence = findings.record, findings.measured, findings.evidence
    sections: dict[str, Any] = {}
    if record.training["losses"]:  # a frozen fit takes no steps
        sections["loss_curve"] = plots.loss_curve(record.training, record.metric)
    if rows:
        sections["alone"] = _intervals(
            Evidence(rows.spec, rows.truth, rows.answers, rows.trivial, rows.blocks),
            rows.method in LEFT_OUT,
        )
        sections["tfidf"] = {
            m: metric_of(m, rows.tfidf.truth, rows.tfidf.champion, rows.spec)
            for m in rows.spec.metrics
        }
        sections["mistakes"] = _mistakes(rows, findings.explain)
        if rows.spec.labels:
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
    sections |= {"classes": record.classes, "decisions": decisions, "shares": _shares(findings)}
    return render(__package__, "report.html.jinja", vars(findings) | sections, plain=_plain)


def _in_plain_words(findings: Findings, rows: Measured, sections: dict[str, Any]) -> dict[str, str]:
    """How good it is, against what, and where it fails, for a reader who knows no metric."""
    spec, evidence = rows.spec, findings.evidence

    def mark(truth: Array, answers: Array) -> str:
        if not spec.labels:
            return f"is off by {_plain(np.abs(answers - truth).mean())} on average"
        if spec.is_single_label:
            return f"gets {(truth == answers).mean():.0%} right"
        hits = (truth * answers).sum()
        found, right = hits / max(truth.sum(), 1), hits / max(answers.sum(), 1)
        return f"finds {found:.0%} of the labels, and {right:.0%} of those it gives are right"

    good = f"On those rows it {mark(rows.truth, rows.answers)}."
    if spec.is_single_label:
        _, low, high = sections["alone"]["accuracy"][0]
        good += f" On more rows like these, expect between {low:.0%} and {high:.0%}."
    rivals = [
        f"A simple model that counts words (TF-IDF) {mark(rows.tfidf.truth, rows.tfidf.champion)}.",
        f"Giving every row the same answer {mark(rows.truth, rows.trivial)}.",
    ]
    if evidence and len(evidence.truth):
        rivals.insert(
            0,
            f"On the {len(evidence.truth):,} rows that are fair to both, the model that was in use "
            f"({findings.champion}) {mark(evidence.truth, evidence.champion)}, and this one "
            f"{mark(evidence.truth, evidence.challenger)}.",
        )
    fails = _where_it_fails(findings.record, sections)
    return {"good": good, "against": " ".join(rivals), "fails": fails}


def _plain(number: float) -> str:
    """To three digits, and never with an exponent."""
    rounded = np.format_float_positional(number, 3, fractional=False, trim="-")
    return f"{float(rounded):,.0f}" if abs(number) >= 1000 else rounded


def _where_it_fails(record: Record, sections: dict[str, Any]) -> str:
    if not sections["mistakes"]:
        return "It made no mistake on these rows."
    missed = sorted(
        (c.recall or 0, c.label, c.rows) for c in record.classes if c.rows and c.recall != 1
    )
    found = [f"{quoted(name)} ({recall * rows:.0f} of {rows})" for recall, name, rows in missed[:3]]
    sentences = [f"It finds the fewest rows of {listed(found)}."] if found else []
    for label, said, count in sections.get("confusion", {}).get("pairs", ())[:1]:
        if count >= COMMON_MISTAKE:
            sentences.append(
                f"Its commonest mistake is to answer {quoted(said)} for {quoted(label)} "
                f"({count:,} rows)."
            )
    return " ".join([*sentences, "Its worst mistakes are listed below."])


def _intervals(
    evidence: Evidence, are_left_out: bool = False
) -> dict[str, list[tuple[float, float, float]]]:
    """By metric, for each of the two models: the value and its range."""
    truth, spec = evidence.truth, evidence.spec
    both = (evidence.challenger, are_left_out), (evidence.champion, False)
    return {
        metric: [
            value_and_range(metric, truth, answers, spec, evidence.blocks, how)
            for answers, how in both
        ]
        for metric in spec.metrics
    }


def _confusion(rows: Measured) -> dict[str, Any]:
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


def _mistakes(rows: Measured, explain: Explain | None) -> list[dict[str, Any]]:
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
        return spec.labels[value] if spec.labels else _plain(value)

    worst = np.argsort(-weight, kind="stable")[: min(MISTAKES, (weight > 0).sum())]
    origins = [origin for split in SPLITS for origin in rows.dataset.origins(split)]
    texts, first, why = rows.dataset.texts_at(rows.rows[worst]), worst[:EXPLAINED_MISTAKES], {}
    if explain and len(first):
        shown = [[text[:SHOWN_CHARACTERS] for text in side[: len(first)]] for side in texts]
        is_right = marks_of(truth[first], spec) & bool(spec.labels)
        why = dict(
            zip(first, explain(shown, marks_of(answers[first], spec) & ~is_right), strict=True)
        )
    return [
        {
            "origin": origins[rows.rows[row]],
            "texts": sides,
            "label": words(truth[row]),
            "answer": words(answers[row]),
            "weight": weight[row],
            "words": [word["text"] for word in why.get(row, ())][:3],
        }
        for row, *sides in zip(worst, *texts, strict=True)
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
