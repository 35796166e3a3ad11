"""The commands that train."""

import atexit
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finetide.cli.common import (
    Checkpoint,
    Json,
    Label,
    Settings,
    Source,
    Texts,
    config_from,
    out,
    overrides_from,
    print_json,
    print_table,
    quiet_prefect,
)
from finetide.environment import torchrun_rank
from finetide.errors import Unreachable
from finetide.spec import Spec
from finetide.text import printable

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.flows import RunResult

QUICKSTART_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
Name = Annotated[str | None, typer.Option(help="The model's name. By default, the source's.")]
log = logging.getLogger(__name__)


def quickstart(model: Checkpoint = None, settings: Settings = None, as_json: Json = False) -> None:
    """Train a small model on MRPC, in a few minutes on a CPU."""
    from finetide.steps.download import check_mrpc_reachable
    from finetide.store.store import Store

    source = "mrpc"
    try:
        check_mrpc_reachable(Store())
    except Unreachable as error:
        log.warning("%s Training on the bundled sample instead, under the name 'sample'.", error)
        source = "sample"
    _run(config_from(source, settings=settings, model=model or QUICKSTART_MODEL), as_json)


def run(
    source: Source,
    name: Name = None,
    model: Checkpoint = None,
    text: Texts = None,
    label: Label = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Validate, train, evaluate and register, redoing only what changed."""
    _run(config_from(source, text, label, settings, name, model), as_json)


def pretrain(
    source: Source,
    name: Name = None,
    model: Checkpoint = None,
    text: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Adapt an encoder to unlabelled text, as a masked language model."""
    from finetide.config.loading import changed
    from finetide.config.sections import PretrainConfig

    config = config_from(source, text, None, [], name, model)
    if not config.pretrain:  # there is nothing else for `data` and `train` to be about
        config.pretrain = PretrainConfig(source=config.data.source, train=config.train)
        config.data.source = None
    settings = [f"pretrain.{s}" if s.startswith("train.") else s for s in settings or ()]
    _run(changed(config, overrides_from(settings, {})), as_json, pretraining=True)


def _run(config: "Config", as_json: bool, pretraining: bool = False) -> None:
    if (rank := torchrun_rank()) is not None:
        from finetide.steps import ranks

        if rank > 0:
            return ranks.follow()
        atexit.register(ranks.dismiss)
    quiet_prefect()
    from finetide.flows import pretrain_pipeline, train_pipeline

    with redirect_stdout(sys.stderr):  # stdout is for the result alone, whatever libraries print
        result = (pretrain_pipeline if pretraining else train_pipeline)(config)
    return print_json(result) if as_json else _summarise(result)


def _summarise(result: "RunResult") -> None:
    from finetide.steps.evaluate import Evaluation

    model = result.model
    out.print()
    print_table(*Evaluation(result.metrics, result.baseline).table())
    out.print()
    for state in ("ran", "cached"):
        if steps := [step for step, was in result.steps.items() if was == state]:
            out.print(f"{state.capitalize()}: {', '.join(steps)}.")
    if result.threshold is not None:
        out.print(f"Threshold: {result.threshold:.4f}.")
    out.print(printable(result.gate.reason))
    champion = result.gate.champion_version
    standing = f"the champion is version {champion}" if champion else "there is no champion yet"
    out.print(
        f"{model.name}@{model.version} is the champion."
        if model.champion
        else f"{model.name}@{model.version} is registered; {standing}.",
        style="bold",
    )
    if model.report:
        out.print(f"Report: {model.report}")
    handle = model.name if model.champion else f"{model.name}@{model.version}"
    spec = Spec.load(Path(model.path))
    texts = '"A sentence." "Another sentence."' if len(spec.text) == 2 else '"Some text."'
    command = f"run SOURCE --model {handle}" if spec.task == "mlm" else f"predict {handle} {texts}"
    out.print(f"Next:   finetide {command}")
