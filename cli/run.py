"""The commands that train."""

import atexit
import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from finetide.cli.common import (
    Checkpoint,
    Columns,
    Json,
    Label,
    Levels,
    MachineLabel,
    Name,
    Query,
    Settings,
    Source,
    TableName,
    Texts,
    before_a_flow,
    config_from,
    overrides_from,
    print_json,
)
from finetide.cli.details import print_details
from finetide.cli.notices import without_details
from finetide.cli.summary import summarise
from finetide.errors import Unavailable
from finetide.system.environment import torchrun_rank

if TYPE_CHECKING:
    from finetide.config import Config

Effort = Literal["quick", "standard", "thorough"]
EffortOption = Annotated[
    Effort | None,
    typer.Option(
        help="quick fits a ridge in seconds, standard (the default) adds tuning where it pays, "
        "thorough spends more on that and also tries fine-tuning."
    ),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show each step's log, and all the figures.")
]

log = logging.getLogger(__name__)


def quickstart(
    model: Checkpoint = None,
    settings: Settings = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Train a small model on MRPC, or on the bundled tickets if that cannot be downloaded."""
    from finetide.config.data import TICKETS
    from finetide.steps.download import check_mrpc_reachable
    from finetide.store.store import Store

    source = "mrpc"
    try:
        check_mrpc_reachable(Store())
    except Unavailable:
        log.warning(
            "MRPC cannot be downloaded, so this trains on the bundled %s instead. "
            "`finetide run mrpc` says why.",
            TICKETS,
        )
        source = TICKETS
        if settings or model:  # these may need a fine-tuning, which cannot read the channel
            settings = ["data.columns=null", *(settings or ())]
    _run(config_from(source, settings=settings, model=model), verbose, as_json)


def run(
    source: Source,
    name: Name = None,
    model: Checkpoint = None,
    text: Texts = None,
    label: Label = None,
    query: Query = None,
    table: TableName = None,
    columns: Columns = None,
    levels: Levels = None,
    machine_label: MachineLabel = None,
    effort: EffortOption = None,
    search: Annotated[
        bool,
        typer.Option("--search", help="Choose the base model afresh, whichever the name has now."),
    ] = False,
    settings: Settings = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Validate, train, evaluate and register, redoing only what changed."""
    if search:
        settings = ["model.search=true", *(settings or ())]
    settings = with_effort(effort, settings)
    config = config_from(
        source,
        text,
        label,
        settings,
        name,
        model,
        query=query,
        table=table,
        columns=columns,
        levels=levels,
        machine_label=machine_label,
    )
    _run(config, verbose, as_json)


def pretrain(
    source: Source,
    name: Name = None,
    model: Checkpoint = None,
    text: Texts = None,
    query: Query = None,
    table: TableName = None,
    settings: Settings = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Adapt an encoder to unlabelled text, as a masked language model."""
    from finetide.config.loading import changed
    from finetide.config.sections import PretrainConfig

    config = config_from(source, text, None, [], name, model, query=query, table=table)
    if not config.pretrain:  # there is nothing else for `data` and `train` to be about
        config.pretrain = PretrainConfig(source=config.data.source, train=config.train)
        config.data.source = None
    elif text and config.pretrain.source:
        config.pretrain.text = text

    settings = [
        f"pretrain.{setting}" if setting.startswith("train.") else setting
        for setting in settings or ()
    ]
    _run(changed(config, overrides_from(settings, {})), verbose, as_json, pretraining=True)


def with_effort(effort: Effort | None, settings: list[str] | None) -> list[str] | None:
    """The settings, after the one that --effort is short for."""
    return [f"effort={effort}", *(settings or ())] if effort else settings


def _run(config: "Config", verbose: bool, as_json: bool, pretraining: bool = False) -> None:
    rank = torchrun_rank()
    if rank is not None:
        from finetide.models.finetuning import distributed
        from finetide.models.finetuning.trainer import take_part

        if rank > 0:  # only the first process runs the flow, and the others join its trainings
            for order in distributed.announced():
                take_part(order)
            return
        atexit.register(distributed.announce, b"")  # which lets them go

    with nullcontext() if verbose or as_json else without_details(), before_a_flow():
        from finetide.flows import pretrain_pipeline, train_pipeline

        pipeline = pretrain_pipeline if pretraining else train_pipeline
        result = pipeline(config)

    if as_json:
        print_json(result)
        return
    if verbose:
        print_details(result)
    summarise(result)
