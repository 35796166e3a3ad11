"""The choose-model step: the plans of a run, with their base models fetched into the store."""

import logging
from functools import partial
from pathlib import Path

from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.data.dataset import Dataset, texts_of
from finetide.models.encoders import catalog
from finetide.models.encoders.language import FOREIGN_SHARE, SAMPLED_ROWS, foreign_share
from finetide.models.encoders.tokens import plain_tokenizer
from finetide.models.plan import Plan
from finetide.models.planning import make_plans
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import write_json

SHARE_FILE = "foreign-share.json"

log = logging.getLogger(__name__)


@step
def choose_model(
    context: Context, config: Config, dataset: Dataset, *, quiet: bool = False
) -> list[Plan]:
    """Decide what to train, and say why. `quiet` is for callers that will not train it."""
    level = logging.DEBUG if quiet else logging.INFO
    is_english = partial(_is_english, context, config, dataset)
    choice = make_plans(config, dataset.spec, is_english, partial(fetch_model, context))
    log.log(level, "%s", choice.reason)
    if len(choice.plans) > 1 and dataset.held_out != "test":
        why = "with no test rows, a choice would flatter the figures"
        log.log(level, "Only the first is trained: %s.", why)
        return choice.plans[:1]
    return choice.plans


def _is_english(context: Context, config: Config, dataset: Dataset) -> bool:
    """A name that reads other languages goes on so for longer, or it would swing to and fro."""
    limit = FOREIGN_SHARE
    if not config.model.search and _latest_base(context, config) == catalog.MULTILINGUAL.name:
        limit /= 2
    return _foreign_share(context, dataset) < limit


def _latest_base(context: Context, config: Config) -> str | None:
    versions = context.registry.versions(str(config.name))
    return context.registry.record(versions[-1]).base.checkpoint if versions else None


def _foreign_share(context: Context, dataset: Dataset) -> float:
    english = catalog.PAIRS if dataset.spec.is_pair else catalog.E5
    base = fetch_model(context, english.in_config(ModelConfig(init="random")))  # no weights

    def build(folder: Path) -> None:
        vocabulary = plain_tokenizer(context.store.folder(base)).get_vocab()
        sample = dataset.table("train").take(dataset.hashes("train").argsort()[:SAMPLED_ROWS])
        texts = [text for column in texts_of(sample) for text in column]
        write_json(folder / SHARE_FILE, foreign_share(texts, vocabulary))

    inputs = {"tokenizer": base.digest(), "rows": dataset.digest()}
    ref = context.store.run(Step("language", 2, build, inputs, {"limit": dataset.limit}))
    return float(context.store.read_json(ref, SHARE_FILE))
