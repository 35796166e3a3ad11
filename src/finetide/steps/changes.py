"""Holding back a retraining until enough rows have changed."""

from finetide.config import Config
from finetide.registry.versions import ROWS_FILE, Registry
from finetide.store.step import Ref
from finetide.store.store import Store


def too_small_a_change(config: Config, validated: Ref) -> str | None:
    """Why not to retrain yet. Changes count from the latest version, so small ones add up."""
    from finetide.arrow import read_table
    from finetide.registry import rows

    registry = Registry()
    if not (versions := registry.versions(str(config.name))):
        return None
    latest, now = versions[-1], config.shareable()
    then = Config.model_validate(registry.record(latest)["config"]).shareable()
    if config.pretrain:  # the record names the pretrained model as its checkpoint
        then["model"] = now["model"]
    if not latest.decision() or any(then[key] != now[key] for key in now if key != "retrain"):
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
