"""From a config that leaves things open to complete ones, and what a name remembers of that."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from finetide.config import Config, legacy
from finetide.config.sections import AUTO
from finetide.data.dataset import Dataset
from finetide.registry.versions import Registry, Version
from finetide.selection import catalog
from finetide.selection.catalog import Entry
from finetide.training.recipes import CLASSIC_EPOCHS

TAG = "finetide.choice"
CLASSIC_LENGTH = 128


@dataclass(frozen=True)
class Memory:
    """Kept with each version. What was chosen is in the version's own config."""

    asked: dict[str, Any]  # the settings that the choice was made under
    rows: int  # how many there were to train on
    is_kept: bool = False  # from a release that made no choices

    def as_tags(self) -> dict[str, str]:
        return {TAG: json.dumps(asdict(self))}


@dataclass(frozen=True)
class Choice:
    configs: list[Config]  # one for each base model that is still in the running
    memory: Memory
    reason: str | None = None
    is_settled: bool = True  # else `thorough` has models and rates to try


def recall(registry: Registry, config: Config, dataset: Dataset) -> Choice | None:
    """The choice, if the settings or the name's past make it."""
    fresh = memory_of(config, dataset)
    is_auto, is_pretraining = config.model.checkpoint == AUTO, dataset.spec.task == "mlm"
    versions = [] if config.model.search else registry.versions(str(config.name))
    past = [
        (version, _memory_in(version)) for version in reversed(versions) if not version.is_imported
    ]
    usual = [(v, memory) for v, memory in past if memory.asked["effort"] == "standard"]
    may_keep = config.effort == "standard" and config.train.recipe in (None, "classic")
    if usual and usual[0][1].is_kept and may_keep:
        return _kept(config, dataset, legacy.stored_config(registry.record(usual[0][0]).config))
    # Only pretrained weights have merits, and a revision was given with BERT in mind.
    if is_auto and (is_pretraining or config.model.init == "random" or config.model.revision):
        config, is_auto = (
            _from(config, Entry(catalog.BERT.checkpoint, config.model.revision)),
            False,
        )
    if is_pretraining or not (is_auto or config.effort == "thorough"):
        return Choice([completed(config, dataset)], fresh)

    version, memory = next(((v, m) for v, m in past if m.asked == fresh.asked), (None, fresh))
    if not version or fresh.rows >= 2 * memory.rows:
        return None
    then = legacy.stored_config(registry.record(version).config)
    config = _from(config, Entry(then.model.checkpoint, then.model.revision))
    if config.effort == "thorough":
        config.train.recipe, config.train.learning_rate = (
            then.train.recipe,
            then.train.learning_rate,
        )
    reason = (
        f"Starting from {then.model.checkpoint}, as {version} did. The choice is made again at "
        f"{2 * memory.rows:,} training rows, or with --search."
    )
    return Choice([completed(config, dataset)], memory, reason)


def _kept(config: Config, dataset: Dataset, then: Config) -> Choice:
    """A name from format 1 goes on as it was, so that an upgrade retrains nothing."""
    is_auto, reason = config.model.checkpoint == AUTO, None
    if not config.train.recipe and dataset.spec.task != "mlm":
        reason = (
            f"'{config.name}' keeps its base model, the classic recipe and its gate rule. "
            f"For a better {'model and recipe' if is_auto else 'recipe'}, run once with --search."
        )
    kept = completed(legacy.as_format_1(config, then), dataset)
    return Choice([kept], Memory({"effort": "standard"}, 0, True), reason)


def with_contenders(config: Config, dataset: Dataset) -> tuple[list[Config], list[Entry], str]:
    """A complete config for each base model that is worth a try."""
    entries, kind = [Entry(config.model.checkpoint, config.model.revision)], ""
    if config.model.checkpoint == AUTO:
        entries, kind = catalog.contenders(config, dataset)
    return [completed(_from(config, entry), dataset) for entry in entries], entries, kind


def likeliest(registry: Registry, config: Config, dataset: Dataset) -> Config:
    """What a run would most likely train, without trying anything."""
    choice = recall(registry, config, dataset)
    return (choice.configs if choice else with_contenders(config, dataset)[0])[0]


def completed(config: Config, dataset: Dataset) -> Config:
    """With the recipe, and the defaults that go with it."""
    config, task = config.model_copy(deep=True), dataset.spec.task
    train, config.model.search = config.train, False
    config.gate.on_inconclusive = config.gate.on_inconclusive or "auto"
    # Validation has warned of settings about classes that have come or gone since.
    if isinstance(rule := config.evaluate.threshold, dict):
        config.evaluate.threshold = {k: v for k, v in rule.items() if k in dataset.spec.labels}
    elif task == "multiclass":
        config.evaluate.threshold = None
    if task == "mlm":
        train.recipe, train.class_weights = "classic", "none"
    else:
        train.recipe = "frozen" if config.effort == "quick" else train.recipe or "adaptive"
    if train.recipe == "classic":
        train.epochs = train.epochs or CLASSIC_EPOCHS
        if config.tokenize.max_length == AUTO:
            config.tokenize.max_length = CLASSIC_LENGTH
    elif task == "multilabel" and config.evaluate.threshold is None:
        config.evaluate.threshold = "best_f1"
    return config


def memory_of(config: Config, dataset: Dataset) -> Memory:
    asked = {"effort": config.effort, **config.model.model_dump(include={"checkpoint", "revision"})}
    if config.effort == "thorough":
        asked |= config.train.model_dump(include={"recipe", "learning_rate", "epochs"})
    return Memory(asked, len(dataset.table("train")))


def _memory_in(version: Version) -> Memory:
    stored = version.tags.get(TAG)
    return Memory(**json.loads(stored)) if stored else Memory({"effort": "standard"}, 0, True)


def _from(config: Config, entry: Entry) -> Config:
    return config.model_copy(update={"model": entry.in_config(config.model)}).model_copy(deep=True)
