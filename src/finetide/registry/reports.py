"""Storing what a version's report shows, and rendering the report from that."""

import json
import logging
from typing import Protocol
from urllib.parse import quote

from finetide.evaluation import plots
from finetide.evaluation.decision import Decision
from finetide.evaluation.report import CurveSection, ReportContent, render_report
from finetide.registry import migrations
from finetide.registry.connection import exclusively, is_server
from finetide.registry.decisions import decisions_of
from finetide.registry.promotions import standing_of
from finetide.registry.versions import REPORT_FILE, Registry, Version
from finetide.system import workspace
from finetide.system.files import read_json
from finetide.system.text import without_secrets

CONTENT_FILE = "report.json"
CURVE_FILE = "learning-curve.json"
REPORTS_PATH = "/reports"  # where `finetide up` serves them, beside MLflow's UI
UPDATED_REPORTS = 5  # the newest learn of a new champion; an older one keeps its "as of"

log = logging.getLogger(__name__)


class Curve(Protocol):
    """A learning curve: a simple model's score by the number of rows that it learned from."""

    @property
    def metric(self) -> str: ...

    @property
    def rows(self) -> list[int]: ...

    @property
    def scores(self) -> list[float]: ...

    def in_words(self) -> str: ...


def store_content(registry: Registry, version: Version, content: ReportContent) -> None:
    whole = json.dumps(content.model_dump())
    unquoted = json.dumps(content.without_quotes().model_dump())
    registry.store_document(version, CONTENT_FILE, whole, unquoted)


def store_learning_curve(registry: Registry, version: Version, curve: Curve) -> None:
    """Add a review's curve to the report, where it stays until the next review."""
    plot = plots.learning_curve(curve.metric, curve.rows, curve.scores)
    section = CurveSection(answer=curve.in_words(), plot=plot).model_dump_json()
    registry.store_document(version, CURVE_FILE, section, section)
    with exclusively(registry.uri, version.name):
        write_report(registry, version)


def refresh_report(registry: Registry, version: Version) -> None:
    """Store the report again, as the registry may get its quotes once it has the texts."""
    content = _stored_content(registry, version)
    if content:
        store_content(registry, version, content)
    with exclusively(registry.uri, version.name):
        write_report(registry, version)


def write_report(registry: Registry, version: Version, pending: Decision | None = None) -> None:
    """Store the report as things stand, with the decision that is about to be stored.

    The caller holds the name's lock, so that the champion cannot change meanwhile. A version that
    has never been judged has no report.
    """
    pages = _pages(registry, version, pending)
    if pages:
        registry.store_document(version, REPORT_FILE, *pages)


def update_reports(
    registry: Registry, champion: Version, outgoing: Version | None, pending: Decision | None = None
) -> None:
    """Have the reports say that the champion has changed. `pending` is about the new one."""
    newest = registry.versions(champion.name)[-UPDATED_REPORTS:]
    for version in filter(None, dict.fromkeys([champion, outgoing, *newest])):
        try:
            write_report(registry, version, pending if version == champion else None)
        except Exception as error:  # the alias has moved, and that must not look like a failure
            log.warning("The report of %s could not be brought up to date: %s", version, error)


def current_page(registry: Registry, version: Version) -> str | None:
    """The report as things stand, however old the stored one is."""
    pages = _pages(registry, version, None)
    return pages[0] if pages else None


def report_link(registry: Registry, version: Version) -> str | None:
    """An address at which a browser gets the report alone, if any server has it."""
    if is_server(registry.uri):  # which hands a page out only as a file to open
        server = without_secrets(registry.uri).rstrip("/")
        return f"{server}/get-artifact?path={REPORT_FILE}&run_uuid={version.run_id}"

    servers = workspace.servers()
    if not servers:
        return None
    return f"{servers.mlflow}{REPORTS_PATH}/{quote(str(version), safe='@')}"


def _pages(
    registry: Registry, version: Version, pending: Decision | None
) -> tuple[str, str] | None:
    """The whole page, and the one that quotes no row."""
    version = registry.get(str(version))
    standing = standing_of(registry, version)
    curve_file = registry.find(version, CURVE_FILE)
    curve = CurveSection.model_validate(read_json(curve_file)) if curve_file else None

    decisions = decisions_of(version)
    if pending:
        decisions.append(pending)

    content = _stored_content(registry, version)
    if content and decisions:
        whole = render_report(version.name, content, decisions, curve, standing)
        unquoted = render_report(version.name, content.without_quotes(), decisions, curve, standing)
        return whole, unquoted

    page_file = registry.report(version)
    if not page_file:
        return None
    stored = page_file.read_text("utf-8")
    whole = migrations.updated_page(stored, curve, standing)
    return whole, migrations.page_without_quotes(whole)


def _stored_content(registry: Registry, version: Version) -> ReportContent | None:
    path = registry.find(version, CONTENT_FILE)
    return ReportContent.model_validate(read_json(path)) if path else None
