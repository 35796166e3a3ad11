"""The order of the steps: validate, choose and fit, evaluate, register, gate."""

import logging
import time

from prefect.runtime import flow_run

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.loading import complete
from finetide.config.sections import EvaluateConfig, PretrainConfig
from finetide.flows.result import RunResult, result_of
from finetide.flows.search import select_model
from finetide.flows.server import connected_flow
from finetide.store import pruning
from finetide.tasks import data, model
from finetide.tasks.caching import steps_done

log = logging.getLogger(__name__)


@connected_flow("finetide-run")
def train_pipeline(config: Config) -> RunResult:
    """Train, evaluate and register a model, redoing only what changed."""
    return run(complete(config))


@connected_flow("finetide-pretrain")
def pretrain_pipeline(config: Config) -> RunResult:
    """Adapt an encoder to unlabelled text, as a masked language model."""
    return run_steps(pretraining_config(complete(config)), pretraining=True)


def run(config: Config, on_gpu_pool: bool = False) -> RunResult:
    if config.pretrain:
        pretrained = run_steps(pretraining_config(config), on_gpu_pool, pretraining=True)
        if not config.data.source:
            return pretrained
        log.info("%s", pretrained.gate.reason)
        config = after_pretraining(config, pretrained.model.name, pretrained.gate.champion_version)
    return run_steps(config, on_gpu_pool)


def run_steps(config: Config, on_gpu_pool: bool = False, pretraining: bool = False) -> RunResult:
    started = time.monotonic()
    with steps_done() as steps, pruning.sparing_inputs():
        dataset = data.validate(data.download(config), config, labelled=not pretraining)
        choice = data.choose_model(config, dataset)
        tfidf = None if pretraining else model.yardstick(dataset, choice.configs[0])
        selection = select_model(config, choice, dataset, on_gpu_pool)
        evaluation = model.evaluate(selection, dataset, tfidf)
        version = model.register(selection, evaluation, dataset)
        decision, stale = model.gate(version, selection, evaluation, dataset)
    seconds = time.monotonic() - started
    return result_of(
        selection, evaluation, version, decision, stale, steps, str(flow_run.id), seconds
    )


def pretraining_config(config: Config) -> Config:
    """Pretraining is the same steps under this config."""
    pretrain = config.pretrain or PretrainConfig()
    is_chained = bool(config.pretrain and config.data.source)
    data = config.data.model_copy(update={"limit": None}) if is_chained else config.data
    if pretrain.source:  # the settings for reading one source say nothing about another
        data = (DataConfig() if is_chained else data).model_copy(update={"source": pretrain.source})
    return config.model_copy(
        update={
            "name": f"{str(config.name)[:96]}-mlm" if is_chained else config.name,
            "data": data.model_copy(update={"text": pretrain.text or data.text}),
            "train": pretrain.train if config.pretrain else config.train,
            "evaluate": EvaluateConfig(),
            "pretrain": pretrain,
        }
    )


def after_pretraining(config: Config, name: str, champion: int | None) -> Config:
    """The config that fine-tunes from the pretrained model's champion."""
    if champion is None:
        log.warning("'%s' has no champion, so training starts from the base model.", name)
        return config
    start = {"checkpoint": f"{name}@{champion}", "revision": None, "init": "pretrained"}
    return config.model_copy(update={"model": config.model.model_copy(update=start)})
