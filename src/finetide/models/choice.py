"""From a config that leaves things open to complete ones, and what a name remembers of that."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from finetide.config import Config, legacy
from finetide.config.sections import AUTO, TrainConfig
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.models import catalog
from finetide.models.catalog import Entry
from finetide.models.finetuning.recipes import CLASSIC_EPOCHS, recipe_of
from finetide.registry.versions import Registry, Version

TAG = "finetide.choice"
CLASSIC_LENGTH, LONG_CHARACTERS = 128, 600
_RIDGES: dict[str, Any] = {"quick": "ridge", "standard": "blend"}


@dataclass(frozen=True)
class Memory:
    """Kept with each version. What was chosen is in the version's own config."""

    asked: dict[str, Any]  # the settings that the choice was made under
    rows: int  # how many there were to train on
    is_kept: bool = False  # from a release that made no choices
    may_ridge: bool = False  # a name from before there were ridges keeps its method

    def as_tags(self) -> dict[str, str]:
        return {TAG: json.dumps(asdict(self))}


@dataclass(frozen=True)
class Choice:
    configs: list[Config]  # one for each base model that is still in the running
    memory: Memory
    reason: str | None = None
    is_settled: bool = True  # else `thorough` has models and rates to try


Past = list[tuple[Version, Memory]]  # the name's own versions, the newest first


def past_of(registry: Registry, config: Config) -> Past:
    versions = [] if config.model.search else registry.versions(str(config.name))
    return [(one, _memory_in(one)) for one in reversed(versions) if not one.is_imported]


def with_ridge(registry: Registry, config: Config, dataset: Dataset, past: Past) -> Config:
    """With `ridge` or `blend` as its recipe, where one is open to it and suits the rows."""
    train, model, spec = config.train, config.model, dataset.spec
    is_open = len(spec.text) == 1 and spec.task != "mlm" and model.init == "pretrained"
    if recipe_of(train.recipe).is_ridge:
        if not is_open or model.stock_only:
            raise UserError(
                f"train.recipe={train.recipe} is for single texts and pretrained weights, and is "
                "more than a stock checkpoint. Remove it, or set it to adaptive."
            )
        return config
    if (
        train.recipe
        or not is_open
        or model.stock_only
        or not memory_of(config, dataset, past).may_ridge
    ):
        return config
    if config.effort == "standard":
        alike = (v for v, memory in past if memory.asked == memory_of(config, dataset, past).asked)
        has_blended = (last := next(alike, None)) and registry.record(last).spec.kind == "ridge"
        if _asks_for_fine_tuning(config) or (_fine_tuning_wins(dataset) and not has_blended):
            return config
    config = config.model_copy(deep=True)
    config.train.recipe = _RIDGES.get(config.effort)
    return config


def _asks_for_fine_tuning(config: Config) -> bool:
    train, usual = config.train, TrainConfig(seed=config.train.seed)
    is_elsewhere = train.device not in ("auto", "cpu") or train.processes > 1
    has_own_model = config.model.checkpoint != AUTO or bool(config.model.revision)
    is_warm = config.retrain.mode == "warm"
    return train.keyed() != usual.keyed() or is_elsewhere or has_own_model or is_warm


def _fine_tuning_wins(dataset: Dataset) -> bool:
    """With many rows, unless their length would make it take hours."""
    characters = dataset.profile()["characters"]["90"]
    return bool(len(dataset.table("train")) > catalog.FEW_ROWS and characters < LONG_CHARACTERS)


def recall(registry: Registry, config: Config, dataset: Dataset, past: Past) -> Choice | None:
    """The choice, if the settings or the name's past make it."""
    fresh = memory_of(config, dataset, past)
    is_auto, is_pretraining = config.model.checkpoint == AUTO, dataset.spec.task == "mlm"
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
    if not memory.may_ridge and len(dataset.spec.text) == 1:
        reason += " The name keeps its recipe until --search, which may find a better one."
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


def with_contenders(
    config: Config, dataset: Dataset, is_english: bool
) -> tuple[list[Config], list[Entry], str]:
    """A complete config for each base model that is worth a try."""
    entries, kind = [Entry(config.model.checkpoint, config.model.revision)], ""
    if config.model.checkpoint == AUTO:
        entries, kind = catalog.contenders(config, dataset, is_english)
    return [completed(_from(config, entry), dataset) for entry in entries], entries, kind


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
    elif config.effort == "quick":
        train.recipe = "ridge" if recipe_of(train.recipe).is_ridge else "frozen"
    train.recipe = train.recipe or "adaptive"
    if train.recipe == "classic":
        train.epochs = train.epochs or CLASSIC_EPOCHS
        if config.tokenize.max_length == AUTO:
            config.tokenize.max_length = CLASSIC_LENGTH
    elif task == "multilabel" and config.evaluate.threshold is None:
        config.evaluate.threshold = "best_f1"
    return config


def memory_of(config: Config, dataset: Dataset, past: Past) -> Memory:
    asked = {"effort": config.effort, **config.model.model_dump(include={"checkpoint", "revision"})}
    if config.effort == "thorough":
        asked |= config.train.model_dump(include={"recipe", "learning_rate", "epochs"})
    return Memory(asked, len(dataset.table("train")), may_ridge=not past or past[0][1].may_ridge)


def _memory_in(version: Version) -> Memory:
    stored = version.tags.get(TAG)
    return Memory(**json.loads(stored)) if stored else Memory({"effort": "standard"}, 0, True)


def _from(config: Config, entry: Entry) -> Config:
    return config.model_copy(update={"model": entry.in_config(config.model)}).model_copy(deep=True)
