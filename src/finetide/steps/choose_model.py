"""The choose-model step: the base model and the recipe, where the config leaves them open."""

import logging
from pathlib import Path

from finetide.config import Config
from finetide.config.sections import AUTO
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.models import catalog
from finetide.models.choice import (
    Choice,
    Memory,
    memory_of,
    past_of,
    recall,
    with_contenders,
    with_ridge,
)
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.ridge.tokens import whole_text_tokenizer
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import write_json

SCORE_FILE, ENGLISH_FILE = "score.json", "is-english.json"

log = logging.getLogger(__name__)


@step
def choose_model(context: Context, config: Config, dataset: Dataset, tries: bool = True) -> Choice:
    """Without `tries`, the likeliest choice comes first, and no model is run."""
    registry, past = context.registry, past_of(context.registry, config)
    ridged = with_ridge(registry, config, dataset, past)
    if not recipe_of(ridged.train.recipe).is_ridge or _can_ridge(context, config):
        config = ridged
    remembered, memory = recall(registry, config, dataset, past), memory_of(config, dataset, past)
    if remembered and _has_gained_a_language(context, config, dataset, remembered):
        remembered = None
    context.cached = bool(remembered)
    choice = remembered or _afresh(context, config, dataset, memory, tries)
    if choice.reason and tries:
        log.info("%s", choice.reason)
    return choice


def _can_ridge(context: Context, config: Config) -> bool:
    if config.model.checkpoint == AUTO:
        return not config.model.revision
    from finetide.models.ridge.bert import Bert

    is_supported = Bert.at(context.store.folder(fetch_model(context, config.model))).is_supported
    if config.train.recipe and not is_supported:
        raise UserError(
            f"train.recipe={config.train.recipe} needs a plain BERT encoder in fp32 safetensors, "
            f"which {config.model.checkpoint} is not. Remove the recipe, or give another model."
        )
    return is_supported


def _has_gained_a_language(
    context: Context, config: Config, dataset: Dataset, remembered: Choice
) -> bool:
    """`thorough` chose with both kinds of model in hand, and a user's own choice stands."""
    if config.model.checkpoint != AUTO or config.effort == "thorough" or remembered.memory.is_kept:
        return False
    was_english = catalog.reads_only_english(remembered.configs[0].model)
    return was_english and not _is_english(context, config, dataset)


def _afresh(
    context: Context, config: Config, dataset: Dataset, memory: Memory, tries: bool
) -> Choice:
    is_english = config.model.checkpoint != AUTO or _is_english(context, config, dataset)
    configs, entries, kind = with_contenders(config, dataset, is_english)
    if config.effort == "thorough":
        names = " and ".join(entry.checkpoint for entry in entries)
        reason = f"Trying {names}{f', since these are {kind}' if kind else ''}."
        return Choice(configs, memory, reason, is_settled=False)
    if len(configs) == 1 or not tries:
        reason = f"Chose {entries[0].checkpoint}: these are {kind}, and {entries[0].merit}."
        return Choice(configs, memory, reason)

    metric = config.metric or dataset.spec.metrics[0]
    scores = [_trial_score(context, one, dataset, metric) for one in configs]
    best, second = sorted(range(len(configs)), key=lambda index: -scores[index])[:2]
    reason = (
        f"Chose {entries[best].checkpoint}: these are {kind}, and a quick fit gave it {metric} "
        f"{scores[best]:.2f}, against {scores[second]:.2f} for {entries[second].checkpoint}."
    )
    return Choice([configs[best]], memory, reason)


def _is_english(context: Context, config: Config, dataset: Dataset) -> bool:
    model = catalog.for_english(dataset).in_config(config.model)
    base = fetch_model(context, model.model_copy(update={"init": "random"}))  # no weights

    def build(folder: Path) -> None:
        vocabulary = whole_text_tokenizer(context.store.folder(base)).get_vocab()
        write_json(folder / ENGLISH_FILE, catalog.is_english(dataset, vocabulary))

    inputs = {"tokenizer": base.digest(), "rows": dataset.digest()}
    ref = context.store.run(Step("language", 1, build, inputs, {"limit": dataset.limit}))
    return bool(context.store.read_json(ref, ENGLISH_FILE))


def _trial_score(context: Context, config: Config, dataset: Dataset, metric: str) -> float:
    store, base = context.store, fetch_model(context, config.model)

    def build(folder: Path) -> None:
        from finetide.models.frozen import trial_score

        score = trial_score(store.folder(base), dataset, metric, config.train.device)
        write_json(folder / SCORE_FILE, score)

    inputs = {"base": base.digest(), "rows": dataset.digest()}
    settings = {"limit": dataset.limit, "metric": metric, "positive": dataset.spec.positive_index}
    ref = store.run(Step("trial", 1, build, inputs, settings))
    return float(store.read_json(ref, SCORE_FILE))
