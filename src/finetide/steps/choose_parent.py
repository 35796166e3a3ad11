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
import pyarrow as pa

from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.data.dataset import Dataset
from finetide.evaluation.record import Record
from finetide.evaluation.scores import Array
from finetide.models.finetuning.trainer import epochs_for
from finetide.models.plan import PARENT_ROWS_FILE, Parent, TrainingRequest
from finetide.registry.rows import changes_between, labelled_hashes, rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPEC_FILE
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Ref, Step
from finetide.system.files import digest_of_json, write_json

CHOICE_FILE = "plan.json"
MAX_GROWTH = 0.25
MAX_GENERATIONS = 5
# The recipe: one epoch in which each new row comes as often as in a full training, among this
# share of a full training's old rows.
REPLAY_SHARE = 0.15
RATE_SHARE = 0.5
NEW_CLASS_STEPS = 150  # at least: an output that starts from nothing needs them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParentChoice:
    reason: str
    parent: str | None = None  # NAME@VERSION
    parent_digest: str | None = None
    learning_rate: float | None = None


def settings_digest(config: Config, base: Ref) -> str:
    """The digest of the settings that a model must share with its parent."""
    settings = [config.model.init, config.tokenize.keyed(), config.train.keyed()]
    return digest_of_json([base.digest(), *settings])


@step
def choose_parent(
    context: Context, config: Config, dataset: Dataset, full: TrainingRequest
) -> TrainingRequest:
    """Make a warm retrain of the request for a full training, if it can be one."""
    name = str(config.name)
    settings = settings_digest(full.plan.written_into(config), full.plan.base)

    def build(folder: Path) -> None:
        write_json(
            folder / CHOICE_FILE, asdict(_choose(context, name, settings, dataset, full, folder))
        )

    inputs = {"rows": full.rows.digest("train", SPEC_FILE)}
    ref = context.store.run(Step("parent", 1, build, inputs, {"name": name, "settings": settings}))
    choice = ParentChoice(**context.store.read_json(ref, CHOICE_FILE))
    if not choice.parent_digest:
        log.info("%s", choice.reason)
        return full
    version = context.registry.with_digest(name, choice.parent_digest)
    if not version or version.is_pruned:
        log.info("%s", _from_base(f"its parent, {choice.parent}, is gone").reason)
        return full

    log.info("%s", choice.reason)
    wanted = ModelConfig(checkpoint=str(version), trust_remote_code=full.plan.trust_remote_code)
    one_pass = {"epochs": 1, "learning_rate": choice.learning_rate, "shuffle": True}
    plan = replace(
        full.plan,
        parent=Parent(fetch_model(context, wanted), ref),
        settings=full.plan.settings.model_copy(update=one_pass),
        random_init=False,
    )
    return replace(full, plan=plan)


def _choose(
    context: Context,
    name: str,
    settings: str,
    dataset: Dataset,
    full: TrainingRequest,
    folder: Path,
) -> ParentChoice:
    """If there is a parent, this also saves the numbers of the rows to train on."""
    registry = context.registry
    champion = registry.champion(name)
    if not champion:
        return _from_base("there is no champion")
    record = registry.record(champion)
    after = used_as(rows_of(dataset), "train")
    obstacle = _unfit_parent(champion, record, settings) or _unfit_change(registry, champion, after)
    if obstacle:
        return _from_base(obstacle)

    is_new = _are_new(used_as(registry.rows(champion), "train"), after)
    new = np.flatnonzero(is_new)
    old = np.flatnonzero(~is_new)
    epochs = epochs_for(full, context.store)
    rng = np.random.default_rng([full.plan.settings.seed, len(after)])
    replayed = np.resize(rng.permutation(old), round(REPLAY_SHARE * epochs * len(old)))
    rows = np.concatenate([np.tile(new, epochs), replayed])

    passes = 1
    if not set(dataset.spec.labels) <= set(record.spec.labels):
        passes = math.ceil(NEW_CLASS_STEPS * full.plan.settings.batch_size / len(rows))
    np.save(folder / PARENT_ROWS_FILE, np.tile(rows, passes))

    reason = (
        f"Continuing from {champion} on {len(new):,} new rows and {passes * len(replayed):,} draws "
        f"from the {len(old):,} old ones."
    )
    assert record.training.full_learning_rate
    rate = RATE_SHARE * record.training.full_learning_rate
    return ParentChoice(reason, str(champion), champion.digest, rate)


def _from_base(why: str) -> ParentChoice:
    return ParentChoice(f"Training from the base model, because {why}.")


def _unfit_parent(champion: Version, record: Record, settings: str) -> str | None:
    if champion.is_imported:
        return "the champion was imported"
    if record.settings_digest != settings:
        return "the model's settings changed"
    if len(record.parents) >= MAX_GENERATIONS:
        return f"the champion is already {MAX_GENERATIONS} warm generations from it"
    return None


def _unfit_change(registry: Registry, champion: Version, after: pa.Table) -> str | None:
    before = used_as(registry.rows(champion), "train")
    changes = changes_between(before, after)
    if changes.removed or changes.relabelled:
        return (
            f"{changes.removed:,} training rows were removed and {changes.relabelled:,} relabelled"
        )
    if not changes.added:
        return "no training row is new"
    if changes.added > MAX_GROWTH * len(before):
        return f"the training rows grew by {changes.added / len(before):.0%}"
    return None


def _are_new(before: pa.Table, after: pa.Table) -> Array:
    """A row that was there twice and is there three times is new once."""
    unmatched = Counter(labelled_hashes(before))
    is_new = []
    for row in labelled_hashes(after):
        is_new.append(unmatched[row] <= 0)
        unmatched[row] -= 1
    return np.array(is_new)
