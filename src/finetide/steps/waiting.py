"""Whether a deployed run should wait for more rows before it retrains."""

from typing import Any

from finetide.config import Config
from finetide.config.sections import OPERATIONAL
from finetide.data.dataset import Dataset
from finetide.models.choice import past_of, recall, with_ridge
from finetide.models.finetuning.recipes import recipe_of
from finetide.registry.champion import decision_of
from finetide.registry.rows import changes_between, rows_of, used_as
from finetide.registry.versions import Registry


def too_small_a_change(registry: Registry, config: Config, dataset: Dataset) -> str | None:
    """Why not to retrain yet. Changes count from the latest version, so small ones add up."""
    if not (versions := registry.versions(str(config.name))):
        return None
    latest = versions[-1]
    then = registry.record(latest).settings
    if config.pretrain:  # the record names the pretrained model as its checkpoint
        config = config.model_copy(update={"model": then.model})
    past = past_of(registry, config)
    if recipe_of(then.train.recipe).is_ridge:
        config = with_ridge(registry, config, dataset, past)
    choice = recall(registry, config, dataset, past)
    if not (choice and decision_of(latest)) or _what_matters(then) != _what_matters(
        choice.configs[0]
    ):
        return None
    before = used_as(registry.rows(latest), "train", "validation", "test", "unused")
    changed = changes_between(before, rows_of(dataset)).total
    if 0 < changed < config.retrain.min_new_rows:
        return (
            f"{changed:,} rows were added, changed or removed since {latest}, and "
            f"retrain.min_new_rows is {config.retrain.min_new_rows:,}."
        )
    return None


def _what_matters(config: Config) -> dict[str, Any]:
    """The settings whose change makes a new version."""
    beside = ("gate", *OPERATIONAL)
    shared = config.shareable()
    values = {key: value for key, value in shared.items() if key not in beside}
    return values | {"train": config.train.keyed()}
