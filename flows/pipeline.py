"""The order of the steps: validate, choose and fit, evaluate, register, gate."""

import logging
import time

from finetide.config import Config
from finetide.config.loading import complete
from finetide.flows.connected import connected_flow
from finetide.flows.result import RunResult, result_of
from finetide.models.finetuning.mlm.pretraining import after_pretraining, pretraining_config
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.embed import find_blocks
from finetide.steps.evaluate import evaluate, yardstick
from finetide.steps.gate import gate
from finetide.steps.register import register
from finetide.steps.search import search
from finetide.steps.validate import validate
from finetide.store import pruning
from finetide.tasks.context import Tasks

log = logging.getLogger(__name__)


@connected_flow("finetide-run")
def train_pipeline(config: Config) -> RunResult:
    """Train, evaluate and register a model, redoing only what changed."""
    return run(Tasks(), complete(config))


@connected_flow("finetide-pretrain")
def pretrain_pipeline(config: Config) -> RunResult:
    """Adapt an encoder to unlabelled text, as a masked language model."""
    return run_steps(Tasks(), pretraining_config(complete(config)), pretraining=True)


def run(context: Context, config: Config) -> RunResult:
    if config.pretrain:
        pretrained = run_steps(context, pretraining_config(config), pretraining=True)
        if not config.data.source:
            return pretrained
        log.info("%s", pretrained.gate.reason)
        config = after_pretraining(config, pretrained.model.name, pretrained.gate.champion_version)
    return run_steps(context, config)


def run_steps(context: Context, config: Config, pretraining: bool = False) -> RunResult:
    started, context.name, context.steps = time.monotonic(), str(config.name), {}
    with pruning.protecting_inputs():
        dataset = validate(context, download(context, config.data), config, not pretraining)
        choice = choose_model(context, config, dataset)
        tfidf = None
        if not pretraining:
            tfidf = yardstick(context, dataset, find_blocks(context, dataset), choice.configs[0])
        result = search(context, config, choice, dataset)
        record, evaluated, measured = evaluate(context, result, dataset, tfidf)
        version = register(context, result, record, evaluated, dataset, choice.memory, measured)
        decision, stale = gate(context, version, result, record, dataset, measured, config)
    return result_of(context, record, version, decision, stale, time.monotonic() - started)
