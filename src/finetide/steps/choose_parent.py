"""The choose-parent step: whether a warm retrain continues from the champion, and on which rows.

The choice is recorded once for a name, training rows and settings. The same data therefore
finds the same parent again, and never the model that it produced itself.
"""

import logging
import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.data.dataset import Dataset
from finetide.models.plan import ROWS_FILE, Parent, TrainingRequest
from finetide.registry.rows import changes_between, labelled_hashes, rows_of, used_as
from finetide.registry.versions import Registry
from finetide.spec import SPEC_FILE
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Ref, Step
from finetide.system.files import digest_of_json, write_json

PLAN_FILE = "plan.json"
MAX_GROWTH = 0.25
MAX_GENERATIONS = 5
# The recipe: one epoch in which each new row comes as often as in a full
# training, among this share of a full training's old rows.
REPLAY_SHARE = 0.15
RATE_SHARE = 0.5
NEW_CLASS_STEPS = 150  # at least: an output that starts from nothing needs them
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    reason: str
    parent: str | None = None  # NAME@VERSION
    parent_digest: str | None = None
    learning_rate: float | None = None


def settings_digest(config: Config, base: Ref) -> str:
    """Of the settings that a model must share with its parent."""
    tokenize, train = config.tokenize.keyed(), config.train.keyed()
    return digest_of_json([base.digest(), config.model.init, tokenize, train])


@step
def choose_parent(
    context: Context, config: Config, dataset: Dataset, full: TrainingRequest
) -> TrainingRequest:
    """The candidate as a warm retrain, if it can be one."""
    store, registry, settings = context.store, context.registry, settings_digest(config, full.base)

    def build(folder: Path) -> None:
        plan = _plan(registry, config, settings, dataset, full.config.epochs or 1, folder)
        write_json(folder / PLAN_FILE, asdict(plan))

    inputs = {"rows": full.data.digest("train", SPEC_FILE)}
    ref = store.run(Step("parent", 1, build, inputs, {"name": config.name, "settings": settings}))
    plan = Plan(**store.read_json(ref, PLAN_FILE))
    version = plan.parent_digest and registry.with_digest(str(config.name), plan.parent_digest)
    if plan.parent and (not version or version.is_pruned):
        plan, version = _from_base(f"its parent, {plan.parent}, is gone"), None
    log.info("%s", plan.reason)
    if not version:
        return full
    wanted = ModelConfig(checkpoint=str(version), trust_remote_code=full.trust_remote_code)
    parent = Parent(**vars(ref), model=fetch_model(context, wanted))
    changed = {"epochs": 1, "learning_rate": plan.learning_rate, "shuffle": True}
    train = full.config.model_copy(update=changed)
    return replace(full, parent=parent, config=train, random_init=False)


def _from_base(why: str) -> Plan:
    return Plan(f"Training from the base model, because {why}.")


def _plan(
    registry: Registry, config: Config, settings: str, dataset: Dataset, epochs: int, folder: Path
) -> Plan:
    if not (champion := registry.champion(str(config.name))):
        return _from_base("there is no champion")
    if champion.is_imported:
        return _from_base("the champion was imported")
    record = registry.record(champion)
    if record.settings_digest != settings:
        return _from_base("the model's settings changed")
    if len(record.parents) >= MAX_GENERATIONS:
        return _from_base(f"the champion is already {MAX_GENERATIONS} warm generations from it")
    before = used_as(registry.rows(champion), "train")
    after = used_as(rows_of(dataset), "train")
    changes = changes_between(before, after)
    if changes.removed or changes.relabelled:
        return _from_base(
            f"{changes.removed:,} training rows were removed and {changes.relabelled:,} relabelled"
        )
    if not changes.added:
        return _from_base("no training row is new")
    if changes.added > MAX_GROWTH * len(before):
        return _from_base(f"the training rows grew by {changes.added / len(before):.0%}")

    unmatched, is_new = Counter(labelled_hashes(before)), []
    for row in labelled_hashes(after):
        is_new.append(unmatched[row] <= 0)
        unmatched[row] -= 1
    new, old = np.flatnonzero(is_new), np.flatnonzero(np.logical_not(is_new))
    rng = np.random.default_rng([config.train.seed, len(after)])
    replayed = np.resize(rng.permutation(old), round(REPLAY_SHARE * epochs * len(old)))
    rows = np.concatenate([np.tile(new, epochs), replayed])
    has_new_class = not set(dataset.spec.labels) <= set(record.spec.labels)
    passes = (
        math.ceil(NEW_CLASS_STEPS * config.train.batch_size / len(rows)) if has_new_class else 1
    )
    np.save(folder / ROWS_FILE, np.tile(rows, passes))
    return Plan(
        f"Continuing from {champion} on {len(new):,} new rows and {passes * len(replayed):,} draws "
        f"from the {len(old):,} old ones.",
        str(champion),
        champion.digest,
        RATE_SHARE * (record.training.full_learning_rate or 0),
    )
