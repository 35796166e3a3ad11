"""Who made a version the champion, and when. It is kept as a tag of the registered model."""

import getpass
import json
from dataclasses import asdict
from datetime import UTC, datetime

from finetide.evaluation.report_standing import PromotedBy, Promotion, Standing
from finetide.registry.versions import Registry, Version

_PROMOTION = "finetide.promotion"


def store_promotion(registry: Registry, version: Version, by: PromotedBy) -> None:
    user = "" if by == "gate" else _user()
    promotion = Promotion(version.version, by, user, _now())
    tag = json.dumps(asdict(promotion))
    registry.client.set_registered_model_tag(version.name, _PROMOTION, tag)


def standing_of(registry: Registry, version: Version) -> Standing:
    champion = registry.champion(version.name)
    number = champion.version if champion else None

    tag = registry.tags_of(version.name).get(_PROMOTION)
    promotion = Promotion(**json.loads(tag)) if tag else None
    if promotion and promotion.version != number:  # the alias has since been moved in MLflow
        promotion = None
    return Standing(version.version, number, promotion, _now())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's account may have no name
        return ""


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
