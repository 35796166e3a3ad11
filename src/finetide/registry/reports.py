"""Storing what a version's report shows, and rendering the report from that."""

import json
from typing import Protocol

from finetide.evaluation.decision import Decision
from finetide.evaluation.report import CurveSection, ReportContent, render_report
from finetide.registry import migrations
from finetide.registry.connection import exclusively
from finetide.registry.decisions import decisions_of
from finetide.registry.versions import CHAMPION, REPORT_FILE, Registry, Version
from finetide.system.files import read_json

CONTENT_FILE = "report.json"
CURVE_FILE = "learning-curve.json"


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
    from finetide.evaluation import plots  # matplotlib is slow to load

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
    """Render the report as things stand, with the decision that is about to be stored.

    The caller holds the name's lock, so that the champion cannot change meanwhile. A version that
    has never been judged has no report.
    """
    version = registry.get(str(version))
    is_champion = CHAMPION in version.aliases
    curve_file = registry.find(version, CURVE_FILE)
    curve = CurveSection.model_validate(read_json(curve_file)) if curve_file else None

    decisions = decisions_of(version)
    if pending:
        decisions.append(pending)

    content = _stored_content(registry, version)
    if content and decisions:
        whole, unquoted = (
            render_report(str(version), form, decisions, curve, is_champion=is_champion)
            for form in (content, content.without_quotes())
        )
        registry.store_document(version, REPORT_FILE, whole, unquoted)
        return

    page_file = registry.report(version)
    if page_file:
        whole = migrations.updated_page(
            page_file.read_text("utf-8"), curve, is_champion=is_champion
        )
        registry.store_document(version, REPORT_FILE, whole, migrations.page_without_quotes(whole))


def _stored_content(registry: Registry, version: Version) -> ReportContent | None:
    path = registry.find(version, CONTENT_FILE)
    return ReportContent.model_validate(read_json(path)) if path else None
