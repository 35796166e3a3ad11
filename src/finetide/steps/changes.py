"""Holding back a retraining until enough rows have changed."""

from typing import Any

from finetide.config import Config
from finetide.registry.versions import ROWS_FILE, Registry
from finetide.steps.train import PROVENANCE
from finetide.store.step import Ref
from finetide.store.store import Store


def too_small_a_change(config: Config, validated: Ref) -> str | None:
    """Why not to retrain yet. Changes count from the latest version, so small ones add up."""
    from finetide.arrow import read_table
    from finetide.registry import rows

    registry = Registry()
    if not (versions := registry.versions(str(config.name))):
        return None
    latest = versions[-1]
    then = Config.model_validate(registry.record(latest)["config"])
    if config.pretrain:  # the record names the pretrained model as its checkpoint
        then.model = config.model
    if not latest.decision() or _what_matters(then) != _what_matters(config):
        return None
    before = read_table(registry.artifact(latest, ROWS_FILE))
    before = rows.used_as(before, "train", "validation", "test", "unused")
    changed = rows.changes(before, rows.rows_of(Store().folder(validated), None)).total
    if 0 < changed < config.retrain.min_new_rows:
        return (
            f"{changed:,} rows were added, changed or removed since {latest}, and "
            f"retrain.min_new_rows is {config.retrain.min_new_rows:,}."
        )
    return None


def _what_matters(config: Config) -> dict[str, Any]:
    """The settings whose change makes a new version."""
    values = {k: v for k, v in config.shareable().items() if k not in ("gate", "retrain")}
    return values | {"train": config.train.model_dump(exclude=PROVENANCE)}
