"""Keeping a version's report up to date."""

from typing import Protocol

from finetide.registry.versions import Registry, Version


class Curve(Protocol):
    """A learning curve: a simple model's score by the number of rows that it learned from."""

    @property
    def metric(self) -> str: ...

    @property
    def rows(self) -> list[int]: ...

    @property
    def scores(self) -> list[float]: ...

    def in_words(self) -> str: ...


def refresh_report(registry: Registry, version: Version) -> None:
    report = registry.report(version)
    if report:
        registry.store_report(version, report.read_text("utf-8"))


def store_learning_curve(registry: Registry, version: Version, curve: Curve) -> None:
    from finetide.evaluation.report import with_learning_curve

    report = registry.report(version)
    if report:
        page = report.read_text("utf-8")
        page = with_learning_curve(page, curve.in_words(), curve.metric, curve.rows, curve.scores)
        registry.store_report(version, page)
