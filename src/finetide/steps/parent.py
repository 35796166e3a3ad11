"""The parent step: whether a warm retrain continues from the champion, and on which rows.

The choice is recorded once for a name, training rows and settings. The same data therefore
finds the same parent again, and never the model that it produced itself.
"""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.files import digest_of_json, write_json
from finetide.registry.versions import ROWS_FILE as VERSION_ROWS_FILE
from finetide.registry.versions import Registry
from finetide.spec import SPEC_FILE
from finetide.steps.base import fetch_base
from finetide.steps.train import PROVENANCE, ROWS_FILE, Request
from finetide.store.step import Ref, Step
from finetide.store.store import Store

PLAN_FILE = "plan.json"
MAX_GROWTH = 0.25
MAX_GENERATIONS = 5
# The recipe: one epoch in which each new row comes as often as in a full
# training, among this share of a full training's old rows.
REPLAY_SHARE = 0.15
RATE_SHARE = 0.5


@dataclass(frozen=True)
class Plan:
    reason: str
    parent: str | None = None  # NAME@VERSION
    parent_digest: str | None = None
    learning_rate: float | None = None


def settings_digest(config: Config, base: Ref) -> str:
    """Of the settings that a model must share with its parent."""
    train = config.train.model_dump(exclude=PROVENANCE)
    return digest_of_json([base.digest(), config.model.init, config.tokenize.model_dump(), train])


def choose_parent(store: Store, config: Config, validated: Ref, full: Request) -> Step:
    settings = settings_digest(config, full.base)

    def build(folder: Path) -> None:
        plan = _plan(config, settings, store.folder(validated), folder)
        write_json(folder / PLAN_FILE, asdict(plan))

    inputs = {"rows": full.data.digest("train", SPEC_FILE)}
    return Step("parent", 1, build, inputs, {"name": config.name, "settings": settings})


def plan_of(store: Store, chosen: Ref) -> Plan:
    """The recorded plan, unless its parent has left the registry since."""
    plan = Plan(**store.read_json(chosen, PLAN_FILE))
    if plan.parent and plan.parent_digest:
        parent = Registry().with_digest(plan.parent.partition("@")[0], plan.parent_digest)
        if not parent:
            return _from_base(f"its parent, {plan.parent}, is no longer registered")
        return replace(plan, parent=str(parent))
    return plan


def request_for(store: Store, plan: Plan, chosen: Ref, full: Request) -> Request:
    if not plan.parent:
        return full
    parent, _ = fetch_base(
        store, ModelConfig(checkpoint=plan.parent, trust_remote_code=full.trust_remote_code)
    )
    config = full.config.model_copy(
        update={"epochs": 1, "learning_rate": plan.learning_rate, "shuffle": True}
    )
    return replace(full, base=parent.ref, parent=chosen, config=config, random_init=False)


def _from_base(why: str) -> Plan:
    return Plan(f"Training from the base model, because {why}.")


def _plan(config: Config, settings: str, validated: Path, folder: Path) -> Plan:
    import numpy as np

    from finetide.arrow import read_table
    from finetide.registry import rows

    registry = Registry()
    if not (champion := registry.champion(str(config.name))):
        return _from_base("there is no champion")
    record = registry.record(champion)
    if record["settings_digest"] != settings:
        return _from_base("the model's settings changed")
    if len(record["parents"]) >= MAX_GENERATIONS:
        return _from_base(f"the champion is already {MAX_GENERATIONS} warm generations from it")
    before = rows.used_as(read_table(registry.artifact(champion, VERSION_ROWS_FILE)), "train")
    after = rows.used_as(rows.rows_of(validated, config.data.limit), "train")
    changes = rows.changes(before, after)
    if changes.removed or changes.relabelled:
        return _from_base(
            f"{changes.removed:,} training rows were removed and {changes.relabelled:,} relabelled"
        )
    if not changes.added:
        return _from_base("no training row is new")
    if changes.added > MAX_GROWTH * len(before):
        return _from_base(f"the training rows grew by {changes.added / len(before):.0%}")

    is_new = _newcomers(rows.labelled_hashes(before), rows.labelled_hashes(after))
    new, old = np.flatnonzero(is_new), np.flatnonzero(np.logical_not(is_new))
    epochs, rng = config.train.epochs, np.random.default_rng([config.train.seed, len(after)])
    replayed = np.resize(rng.permutation(old), round(REPLAY_SHARE * epochs * len(old)))
    np.save(folder / ROWS_FILE, np.concatenate([np.tile(new, epochs), replayed]))
    return Plan(
        f"Continuing from {champion} on {len(new):,} new rows and {len(replayed):,} draws "
        f"from the {len(old):,} old ones.",
        str(champion),
        champion.tags["finetide.digest"],
        RATE_SHARE * record["training"]["full_learning_rate"],
    )


def _newcomers(before: list[Any], after: list[Any]) -> list[bool]:
    unmatched, is_new = Counter(before), []
    for row in after:
        is_new.append(unmatched[row] <= 0)
        unmatched[row] -= 1
    return is_new
