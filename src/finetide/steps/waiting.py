"""Whether a deployed run should wait for more rows before it retrains."""

from typing import Any

from finetide.config import Config
from finetide.config.sections import OPERATIONAL
from finetide.data.dataset import Dataset
from finetide.evaluation.held_out import threshold_rule
from finetide.registry.decisions import decision_of
from finetide.registry.rows import changes_between, rows_of, used_as
from finetide.spec import SPLITS, Spec
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context


def too_small_a_change(context: Context, config: Config, dataset: Dataset) -> str | None:
    """Why not to retrain yet. Changes count from the latest version, so small ones add up."""
    registry = context.registry
    versions = registry.versions(str(config.name))
    if not versions or not decision_of(versions[-1]):
        return None

    latest = versions[-1]
    before = used_as(registry.rows(latest), *SPLITS, "unused")
    changed = changes_between(before, rows_of(dataset)).total
    if not 0 < changed < config.retrain.min_new_rows:
        return None

    then = registry.record(latest).settings
    if config.pretrain:  # the record names the pretrained model as its checkpoint
        config = config.model_copy(update={"model": then.model})
    plans = choose_model(context, config, dataset, quiet=True)
    todays = [plan.written_into(config) for plan in plans]
    if _what_matters(then, dataset.spec) not in [
        _what_matters(now, dataset.spec) for now in todays
    ]:
        return None
    return (
        f"{changed:,} rows were added, changed or removed since {latest}, and "
        f"retrain.min_new_rows is {config.retrain.min_new_rows:,}."
    )


def _what_matters(config: Config, spec: Spec) -> dict[str, Any]:
    """The settings whose change makes a new version."""
    settings = config.shareable()
    for section in ("gate", *OPERATIONAL):
        del settings[section]
    del settings["data"]["poll_seconds"]
    settings["train"] = config.train.keyed()
    settings["evaluate"]["threshold"] = threshold_rule(config.evaluate.threshold, spec)
    return settings
