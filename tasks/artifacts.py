"""What a run shows in the Prefect UI. Users' text goes in as text, never as Markdown."""

import contextvars
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from finetide import workspace
from finetide.candidate import Evaluation, metrics_table
from finetide.data.dataset import Summary
from finetide.promotion.champion import Decision
from finetide.registry.connection import tracking_uri
from finetide.registry.versions import Version
from finetide.selection.trials import Selection, trials_table
from finetide.text import markdown, without_secrets
from finetide.training.job import Progress, Report

PROGRESS_SECONDS = 3


def validation(name: str, summary: Summary) -> None:
    rows = {"read": summary.rows_read, **summary.rows, "set aside": summary.set_aside}
    parts = [
        markdown(f"Task {summary.task}; text {', '.join(summary.text)}; label {summary.label}."),
        _table(list(rows), [[f"{count:,}" for count in rows.values()]]),
        "\n".join(f"- {markdown(line)}" for line in summary.reading[:50]),
        "\n".join(f"- **Warning:** {markdown(warning)}" for warning in summary.warnings),
        _table(["label", "rows"], list(summary.labels.items())[:100]) if summary.labels else "",
    ]
    gist = f"{summary.rows_read:,} rows read, {len(summary.warnings)} warnings"
    _publish(name, "validation", "\n\n".join(parts), gist)


def metrics(name: str, evaluation: Evaluation) -> None:
    table = metrics_table(
        evaluation.metrics, evaluation.baseline, evaluation.yardstick, evaluation.out_of_fold
    )
    text = "\n\n".join([_table(*table), *map(markdown, evaluation.advice)])
    _publish(name, "metrics", text, "Held-out metrics beside TF-IDF and the baseline")


def candidates(name: str, selection: Selection) -> None:
    table = _table(*trials_table(selection.trials, selection.fitted.metric))
    _publish(name, "candidates", table, "What was tried; a star marks the one chosen")


def plots(name: str, training: dict[str, Any], metric: str) -> None:
    from finetide.evaluation.report import loss_curve

    title = "Loss and validation metric"
    _publish(name, "plots", f"![{title}]({loss_curve(training, metric)})", title)


def verdict(version: Version, decision: Decision) -> None:
    text = f"**{markdown(str(version))}: {decision.verdict}**\n\n{markdown(decision.reason)}"
    _publish(version.name, "verdict", text, decision.verdict)


def model_link(version: Version) -> None:
    servers, uri = workspace.servers(), tracking_uri()
    ui = without_secrets(uri) if uri.startswith("http") else servers and servers.mlflow
    if ui:
        link = f"{ui.rstrip('/')}/#/models/{quote(version.name)}/versions/{version.version}"
        _publish(
            version.name,
            "model",
            f"[{markdown(str(version))} in MLflow]({link})",
            markdown(str(version)),
        )
    else:
        _publish(version.name, "model", f"`finetide models show {version}`", markdown(str(version)))


@contextmanager
def live_progress(name: str) -> Iterator[Report]:
    """Sent from a thread of its own, so that a slow or absent server never holds up training."""
    latest: list[tuple[float, str]] = []
    finished = threading.Event()

    def report(progress: Progress) -> None:
        note = f"Step {progress.step:,} of {progress.total_steps:,}, {progress.note}"
        latest[:] = [(round(100 * progress.step / progress.total_steps, 1), note)]

    def send() -> None:
        artifact: Any = None
        is_last = False
        while not is_last:
            is_last = finished.wait(PROGRESS_SECONDS)
            for percent, note in latest[:]:
                with suppress(Exception):
                    if artifact:
                        update_progress_artifact(artifact, percent, note)
                    else:
                        artifact = create_progress_artifact(percent, _key(name, "progress"), note)

    sender = threading.Thread(target=contextvars.copy_context().run, args=[send], daemon=True)
    sender.start()
    try:
        yield report
    finally:
        finished.set()
        sender.join(5)


def _publish(name: str, what: str, text: str, description: str) -> None:
    with suppress(httpx.HTTPError):  # a step has not failed just because it cannot be shown
        create_markdown_artifact(text, _key(name, what), description)


def _key(name: str, what: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{name.lower()}-{what}").strip("-")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        texts = (
            f"{cell:.4f}" if isinstance(cell, float) else markdown(str(cell)) for cell in cells
        )
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])
