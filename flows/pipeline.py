"""download -> validate -> tokenize -> select -> train -> evaluate -> register -> gate"""

import logging
import time

from prefect.runtime import flow_run

from finetide.config import Config
from finetide.config.loading import complete
from finetide.flows.connected import connected_flow
from finetide.flows.result import RunResult, result_of
from finetide.steps.outcome import Outcome
from finetide.steps.pretraining import after_pretraining, pretraining_config
from finetide.steps.train import request_of
from finetide.tasks import data, model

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
    files = data.download(config)
    goal = data.validate(files.value, config, labelled=not pretraining)
    validated = goal.value.validated
    base = data.fetch_model(config.model).value
    tokenized = data.tokenize(validated, base, config)
    selected = data.select(tokenized.value, config.data.limit)

    counts = data.count(selected.value, config.model).value if pretraining else None
    plan, request = None, request_of(config, goal.value, base.ref, selected.value, counts)
    if config.retrain.mode == "warm" and not pretraining:
        plan, request = model.choose_parent(config, validated, request).value
    trained = model.train(request, str(config.name), on_gpu_pool)
    evaluated = model.evaluate(request, trained.value, config)

    outcome = Outcome(config, validated, base, plan, request, trained.value, *evaluated.value)
    version = model.register(outcome)
    decision = model.gate(outcome, version.value).value

    cached = {
        "download": files.cached,
        "validate": goal.cached,
        "tokenize": tokenized.cached,
        "select": selected.cached,
        "train": trained.cached,
        "evaluate": evaluated.cached,
        "register": version.cached,
    }
    seconds = time.monotonic() - started
    return result_of(outcome, version.value, decision, cached, str(flow_run.id), seconds)
