"""The choose-model step: the base model and the recipe, where the config leaves them open."""

import logging
from pathlib import Path

import numpy as np

from finetide.config import Config
from finetide.config.sections import AUTO
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.ridge.tokens import whole_text_tokenizer
from finetide.selection import catalog
from finetide.selection.choice import (
    Choice,
    Memory,
    memory_of,
    past_of,
    recall,
    with_contenders,
    with_ridge,
)
from finetide.steps.context import Context, step
from finetide.steps.embed import embedded, find_blocks
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import write_json
from finetide.training.recipes import recipe_of

SCORE_FILE, TRIAL_ROWS = "score.json", 300

log = logging.getLogger(__name__)


@step
def choose_model(context: Context, config: Config, dataset: Dataset, tries: bool = True) -> Choice:
    """Without `tries`, the likeliest choice comes first, and no model is run."""
    registry, past = context.registry, past_of(context.registry, config)
    ridged = with_ridge(registry, config, dataset, past)
    if not recipe_of(ridged.train.recipe).is_ridge or _can_ridge(context, config):
        config = ridged
    remembered, memory = recall(registry, config, dataset, past), memory_of(config, dataset, past)
    context.cached = bool(remembered)
    choice = remembered or _afresh(context, config, dataset, memory, tries)
    if choice.reason and tries:
        log.info("%s", choice.reason)
    return choice


def _can_ridge(context: Context, config: Config) -> bool:
    if config.model.checkpoint == AUTO:
        return not config.model.revision
    from finetide.ridge.bert import Bert

    is_supported = Bert.at(context.store.folder(fetch_model(context, config.model))).is_supported
    if config.train.recipe and not is_supported:
        raise UserError(
            f"train.recipe={config.train.recipe} needs a plain BERT encoder in fp32 safetensors, "
            f"which {config.model.checkpoint} is not. Remove the recipe, or give another model."
        )
    return is_supported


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
    if recipe_of(config.train.recipe).is_ridge:
        metric, scores = "a loss of", [-score for score in scores]
    reason = (
        f"Chose {entries[best].checkpoint}: these are {kind}, and a quick fit gave it {metric} "
        f"{scores[best]:.2f}, against {scores[second]:.2f} for {entries[second].checkpoint}."
    )
    return Choice([configs[best]], memory, reason)


def _is_english(context: Context, config: Config, dataset: Dataset) -> bool:
    model = catalog.for_english(dataset).in_config(config.model)
    base = fetch_model(context, model.model_copy(update={"init": "random"}))  # no weights
    return catalog.is_english(dataset, whole_text_tokenizer(context.store.folder(base)).get_vocab())


def _trial_score(context: Context, config: Config, dataset: Dataset, metric: str) -> float:
    store, base = context.store, fetch_model(context, config.model)
    is_ridge = recipe_of(config.train.recipe).is_ridge

    def build(folder: Path) -> None:
        if is_ridge:  # by the loss, as on so few rows a metric is mostly chance
            from finetide.ridge.assembly import Fitted

            rows = np.sort(dataset.hashes("train").argsort()[:TRIAL_ROWS])
            given, blocks = embedded(context, dataset, config, rows), find_blocks(context, dataset)
            examples = given.examples(store, dataset, blocks, config)
            score = -Fitted.of(examples, np.arange(len(rows))).link.loss
        else:
            from finetide.linear.frozen import trial_score

            score = trial_score(store.folder(base), dataset, metric, config.train.device)
        write_json(folder / SCORE_FILE, score)

    inputs = {"base": base.digest(), "rows": dataset.digest()}
    settings = {"limit": dataset.limit, "metric": metric, "positive": dataset.spec.positive_index}
    settings |= {"ridge": True} if is_ridge else {}
    ref = store.run(Step("trial", 1, build, inputs, settings))
    return float(store.read_json(ref, SCORE_FILE))
