"""The name's trained models, as the registry has them, whoever started their runs."""

from typing import Any

from finetide.registry import database
from finetide.registry.decisions import decision_of
from finetide.registry.promotions import standing_of
from finetide.registry.versions import CHAMPION, Registry, Version


def versions_of(registry: Registry, name: str) -> list[Version]:
    if registry.is_own and not database.path().exists():
        return []  # asking would make the registry, which takes seconds
    return registry.versions(name)


def shown_models(registry: Registry, name: str) -> list[dict[str, Any]]:
    """The champion, and then the latest version if that is another."""
    versions = versions_of(registry, name)
    shown = [
        version for version in versions if CHAMPION in version.aliases or version == versions[-1]
    ]
    return [_described(registry, version) for version in shown]


def report_of(registry: Registry, name: str, number: int) -> str | None:
    path = registry.report(registry.get(f"{name}@{number}"))
    return path.read_text("utf-8") if path else None


def _described(registry: Registry, version: Version) -> dict[str, Any]:
    is_champion = CHAMPION in version.aliases
    record = registry.record(version)
    headline = record.headline
    takeover = record.takeover
    decision = decision_of(version)
    promotion = standing_of(registry, version).promotion if is_champion else None

    if promotion and promotion.by != "gate":
        verdict = promotion.in_words()
    elif decision and decision.promote == is_champion:
        verdict = decision.in_words()
    else:  # a person has overruled the gate since, or it has not judged yet
        verdict = None
    return {
        "version": version.version,
        "champion": is_champion,
        "headline": headline.in_words() if headline else None,
        "takeover": f"{takeover.in_words()} {takeover.grounds()}" if takeover else None,
        "verdict": verdict,
        "has_report": registry.report(version) is not None,
    }
