"""The order of the steps: download, validate, choose, tokenize, select, train, register, gate."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from finetide.config import Config
from finetide.config.loading import complete
from finetide.data.sources.in_memory import frame_as_source
from finetide.flows.connected import connected_flow
from finetide.flows.result import RunResult, result_of
from finetide.models.finetuning.mlm.pretraining import after_pretraining, pretraining_config
from finetide.steps.ask_llm import Asked, ask_if_configured
from finetide.steps.choose_model import choose_model
from finetide.steps.choose_parent import choose_parent
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.evaluate import evaluate, find_blocks, language_model_figures, yardstick
from finetide.steps.gate import gate
from finetide.steps.register import register
from finetide.steps.train import train_best
from finetide.steps.training_requests import tokenize_and_select
from finetide.steps.validate import validate
from finetide.store import pruning
from finetide.tasks.context import Tasks

log = logging.getLogger(__name__)


@connected_flow("finetide-run")
def train_pipeline(config: Config, frame: Any = None) -> RunResult:
    """Train, evaluate and register a model, redoing only what changed.

    A pandas or polars `frame` takes the place of data.source.
    """
    if frame is None:
        return run(Tasks(), complete(config))
    with frame_as_source(frame, config) as with_source:
        return run(Tasks(), with_source)


@connected_flow("finetide-pretrain")
def pretrain_pipeline(config: Config) -> RunResult:
    """Adapt an encoder to unlabelled text, as a masked language model."""
    return run_steps(Tasks(), pretraining_config(complete(config)), labelled=False)


def run(context: Context, config: Config) -> RunResult:
    if config.pretrain:
        pretrained = run_steps(context, pretraining_config(config), labelled=False)
        if not config.data.source:
            return pretrained
        log.info("%s", pretrained.gate.reason)
        config = after_pretraining(config, pretrained.model.name, pretrained.gate.champion_version)
    return run_steps(context, config)


@pruning.protecting_inputs()
def run_steps(context: Context, config: Config, labelled: bool = True) -> RunResult:
    started = time.monotonic()
    context.name = str(config.name)
    context.steps = {}

    files = download(context, config.data)
    asked = ask_if_configured(context, files, config) if labelled else Asked()
    dataset = validate(context, files, config, labelled, asked.answers)
    plans = choose_model(context, config, dataset)
    blocks = find_blocks(context, dataset) if labelled else None
    requests = tokenize_and_select(context, plans, dataset, blocks)
    if labelled and config.retrain.mode == "warm":
        requests = [choose_parent(context, config, dataset, request) for request in requests]

    context.queue(requests)  # any workers train while the yardstick is fitted here
    tfidf = None if blocks is None else yardstick(context, dataset, blocks, config)
    trained = train_best(context, requests, dataset, blocks)

    def held_out_loss(model: Path) -> float:
        return language_model_figures(context, trained, model)["validation"]["loss"]

    evaluation = evaluate(context, trained, dataset, config, tfidf)
    version = register(context, trained, evaluation, dataset, config)
    record = evaluation.record
    decision, stale = gate(
        context, version, record, dataset, evaluation.measured, config, held_out_loss
    )
    result = result_of(context, record, version, decision, stale, time.monotonic() - started)
    return replace(result, llm=asked.usage)
