"""`predict` into a table or a folder of answers, which is a flow."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finetide.cli import batch
from finetide.cli.common import before_a_flow, overrides_from, print_json, say
from finetide.errors import UserError
from finetide.system.databases import is_database
from finetide.system.names import is_model_name

if TYPE_CHECKING:
    from finetide.config import Config

IdColumn = Annotated[
    str | None, typer.Option("--id", metavar="COL", help="The column that identifies a row.")
]
OutputTable = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The table of answers. Only rows that it lacks are scored."),
]
Rescore = Annotated[
    bool, typer.Option("--rescore", help="Also replace the answers of other versions.")
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers then score the rows."),
]


@dataclass(frozen=True)
class Flags:
    """Those that stand for the keys of a config's `predict` section."""

    source: str | None
    query: str | None
    table: str | None
    id: str | None
    output: str | None
    output_table: str | None
    rescore: bool
    cluster: str | None


def is_asked_for(model: str, flags: Flags) -> bool:
    """Whether the answers are to be added to a table or a folder, and not to be a file."""
    if _is_config(model) or flags.output_table or flags.rescore or flags.cluster:
        return True
    output = flags.output
    if not output:
        return False
    if "://" in output or is_database(output):
        return True
    from finetide.data.batch.outputs import FORMATS

    return bool(flags.id) and not output.lower().endswith(FORMATS)


def score_new_rows(
    model: str, flags: Flags, texts: list[str] | None, settings: list[str] | None, as_json: bool
) -> None:
    from finetide.data.batch.scoring_settings import completed_settings

    config = _config(model, flags, texts, settings)
    completed_settings(config)  # before a server is started
    with before_a_flow():
        from finetide.flows.scoring import predict_pipeline

        result = predict_pipeline(config, None if _is_config(model) else model)

    if as_json:
        print_json(result)
    else:
        say(result.in_words())
    batch.warn_of_texts(result.empty, result.cut, "each is answered once it has one")


def _is_config(model: str) -> bool:
    return model.lower().endswith((".yaml", ".yml")) and not Path(model).is_dir()


def _config(
    model: str, flags: Flags, texts: list[str] | None, settings: list[str] | None
) -> "Config":
    from finetide.config import load_config
    from finetide.config.loading import changed
    from finetide.llm.remembered import remembered

    keys = {f"predict.{key}": value for key, value in asdict(flags).items()}
    overrides = overrides_from(settings, keys | {"data.text": texts})
    if flags.query or flags.table:  # either takes the place of a config's other
        overrides = {"predict.query": None, "predict.table": None} | overrides

    if _is_config(model):
        config = load_config(model, overrides)
        if not config.predict:
            raise UserError(f"{model} has no `predict` section. Add one, or give a model's name.")
        return config

    if not flags.source:
        raise UserError("Give the rows to score as --input.")
    name = model.partition("@")[0]
    named = {"name": name} if is_model_name(name) else {}
    return changed(named, remembered(model) | {"data.source": flags.source} | overrides)
