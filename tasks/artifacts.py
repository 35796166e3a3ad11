"""What a run shows in the Prefect UI. Users' text goes in as text, never as Markdown."""

import contextvars
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote
from uuid import UUID

import httpx
from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.runtime import flow_run

from finetide.data import remarks
from finetide.data.summary import Summary
from finetide.evaluation import advice
from finetide.evaluation.decision import Decision
from finetide.evaluation.record import Record
from finetide.evaluation.tables import classes_table, levels_table, metrics_table, trials_table
from finetide.registry.connection import tracking_uri
from finetide.registry.reports import report_link
from finetide.registry.versions import Version
from finetide.steps.context import Context
from finetide.system import workspace
from finetide.system.text import counted, markdown, without_secrets
from finetide.tasks import withholding
from finetide.tasks.logs import without_flags

if TYPE_CHECKING:  # they load scikit-learn, which a cached run does without
    from finetide.labelling.drift import Drift
    from finetide.labelling.suspects import LearningCurve

PROGRESS_SECONDS = 3  # between updates of the progress artifact
LOG_SECONDS = 20  # between lines of progress in the log
MOST_LABELS = 100  # in the table of a validation

_cards: dict[tuple[str, str], UUID] = {}  # the progress artifacts, by flow run and key


def show(context: Context, step: str, value: Any, *arguments: Any) -> None:
    """Publish what a step has returned, if it is worth a look."""
    if step == "validate":
        _validation(context.name, value.summary())
    elif step == "evaluate":
        _evaluation(context.name, value.record, is_new=not context.was_cached())
    elif step == "register":
        _model_link(value)
    elif step == "gate":
        _verdict(context, arguments[0], arguments[1], *value)


def _validation(name: str, summary: Summary) -> None:
    rows = {"read": summary.rows_read, **summary.rows, "set aside": summary.set_aside}
    reading = map(withholding.message, summary.brief_reading())
    warnings = [finding for finding in summary.warnings if remarks.needs_action(finding)]
    notes = [finding for finding in summary.warnings if finding not in warnings]
    parts = [
        markdown(f"Task {summary.task}; text {', '.join(summary.text)}; label {summary.label}."),
        _table(list(rows), [[f"{count:,}" for count in rows.values()]]),
        "\n".join(f"- {markdown(line)}" for line in reading),
        "\n".join(f"- **Warning:** {markdown(withholding.message(one))}" for one in warnings),
        "\n".join(f"- Note: {markdown(withholding.message(one))}" for one in notes),
        _table(["label", "rows"], list(summary.labels.items())[:MOST_LABELS])
        if summary.labels
        else "",
    ]
    gist = f"{summary.rows_read:,} rows read, {counted(len(warnings), 'warning')}"
    _publish(name, "validation", "\n\n".join(parts), gist)


def _evaluation(name: str, record: Record, is_new: bool) -> None:
    if is_new:
        for sentence in filter(advice.needs_action, record.advice):  # a terminal has the summary
            get_run_logger().warning("%s", sentence)

    table = metrics_table(record.metrics, record.baseline, record.yardstick, record.out_of_fold)
    verdict = record.takeover.in_words() if record.takeover else None
    by_metric = record.estimate.in_words() if record.estimate else None
    sentences = filter(None, [verdict, by_metric, record.about_automation, *record.advice])
    gist = markdown(record.headline.in_words()) if record.headline else "Held-out metrics"
    levels = _table(*levels_table(record.levels)) if record.levels else ""
    classes = _table(*classes_table(record.classes)) if record.classes else ""
    text = "\n\n".join([f"**{gist}**", levels, classes, _table(*table), *map(markdown, sentences)])
    brief = markdown(record.headline.in_brief()) if record.headline else gist
    _publish(name, "metrics", text, brief)

    table = trials_table(record.candidates, record.metric)
    _publish(name, "candidates", _table(*table), "What was tried and chosen")

    if is_new and record.training.losses:
        from finetide.evaluation.plots import loss_curve

        title = "Loss and validation metric"
        _publish(name, "plots", f"![{title}]({loss_curve(record.training, record.metric)})", title)


def _verdict(
    context: Context, version: Version, record: Record, decision: Decision, stale: str | None
) -> None:
    registry = context.registry
    if stale:
        get_run_logger().warning("%s", stale)

    address = report_link(registry, version)
    if address:
        report = f"[Read the report]({address})"
    else:
        address = str(registry.report(version))
        report = f"The report is {markdown(address)}"

    headline = record.headline.in_words(str(version)) if record.headline else f"{version}."
    gist = f"{headline} {decision.in_words(is_repeat=context.was_cached())}"
    get_run_logger().info("%s The report: %s", gist, address)

    parts = [f"**{markdown(gist)}**", report, markdown(stale or ""), markdown(decision.reason)]
    outcome = decision.in_brief().capitalize()
    _publish(version.name, "verdict", "\n\n".join(parts), f"{outcome}. {report}")


def review(name: str, suspects: int, chosen: int, curve: "LearningCurve | None") -> None:
    gist = f"{suspects:,} labels to check and {chosen:,} rows to label"
    parts = [f"{gist}."]
    if curve:
        table = _table(["labelled rows", curve.metric], zip(curve.rows, curve.scores, strict=True))
        parts += [markdown(curve.in_words()), table]
    _publish(name, "review", "\n\n".join(parts), gist)


def drift(name: str, check: "Drift") -> None:
    parts = [f"**{markdown(check.reason)}**", _table(*check.table()) if check.signals else ""]
    if check.groups and withholding.is_on():
        parts.append(
            f"The new texts and their words are left out. `finetide monitor {name}` shows them. "
            f"{withholding.HOW_TO_SHARE}"
        )
    else:
        for group in check.groups:
            parts.append(f"{group.rows:,} new texts about: {markdown(', '.join(group.words))}")
            parts.append("\n".join(f"- {markdown(example)}" for example in group.examples))
    _publish(name, "drift", "\n\n".join(parts), markdown(check.reason))


def _model_link(version: Version) -> None:
    title = markdown(str(version))
    text = f"`finetide models show {version}`"
    ui = _mlflow_ui()
    if ui:
        link = f"{ui}/#/models/{quote(version.name)}/versions/{version.version}"
        text = f"[{title} in MLflow]({link})"
    _publish(version.name, "model", text, title)


@contextmanager
def live_progress(name: str, what: str) -> Iterator[Callable[[float, str], None]]:
    """Show progress in the UI. It yields a function to call with a percentage and a note.

    A run has one card for each `what`. Another candidate or another attempt goes on with that card.
    """
    sender = _ProgressSender(name, what)
    thread = threading.Thread(target=contextvars.copy_context().run, args=[sender.run], daemon=True)
    thread.start()
    try:
        yield sender.report
        sender.complete()
    finally:
        sender.finished.set()
        thread.join(5)


class _ProgressSender:
    """Sends progress from a thread, so that a slow or absent server never holds up training.

    It goes to the run's log too, which the UI keeps up to date without a reload.
    """

    def __init__(self, name: str, what: str) -> None:
        self.finished = threading.Event()
        self._key = _key(name, f"{what.lower()}-progress")
        self._card = (str(flow_run.id), self._key)
        self._what = what
        self._latest: tuple[float, str] | None = None
        self._next_log = 0.0

    def report(self, percent: float, note: str) -> None:
        self._latest = (round(percent, 1), note)

    def complete(self) -> None:
        """Work that ends early, or between two reports, must not leave its bar part full."""
        if self._latest:
            self._latest = (100, "Done.")

    def run(self) -> None:
        while not self.finished.wait(PROGRESS_SECONDS):
            self._send()
        self._next_log = 0.0  # the last note is always logged
        self._send()

    def _send(self) -> None:
        if not self._latest:
            return

        percent, note = self._latest
        with suppress(Exception):
            if time.monotonic() > self._next_log:
                get_run_logger().info("%s is at %.0f%%. %s", self._what, percent, note)
                self._next_log = time.monotonic() + LOG_SECONDS
            if self._card in _cards:
                update_progress_artifact(_cards[self._card], percent, note)
            else:
                created = create_progress_artifact(percent, self._key, note)
                _cards[self._card] = cast(UUID, created)


def _mlflow_ui() -> str | None:
    uri = tracking_uri()
    if uri.startswith("http"):
        return without_secrets(uri).rstrip("/")
    servers = workspace.servers()
    return servers.mlflow if servers else None


def _publish(name: str, what: str, text: str, description: str) -> None:
    """A card in the UI shows only about 30 characters of the description."""
    with suppress(httpx.HTTPError):  # a step has not failed just because it cannot be shown
        create_markdown_artifact(without_flags(text), _key(name, what), description)


def _key(name: str, what: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{name.lower()}-{what}").strip("-")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        texts = (
            f"{cell:.4f}" if isinstance(cell, float) else markdown(str(cell)) for cell in cells
        )
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])
