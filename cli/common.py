"""Arguments and output that several commands share."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from finetide.system.files import plain
from finetide.system.progress import status
from finetide.system.text import printable

if TYPE_CHECKING:
    from finetide.config import Config

# Markup, emoji and highlighting are off, so that users' text is shown as it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)

Source = Annotated[
    str,
    typer.Argument(
        help="mrpc, sample, a .yaml config, a file, folder, glob, URL, database or hf://OWNER/NAME."
    ),
]
Model = Annotated[
    str, typer.Argument(help="NAME (its champion), NAME@3, NAME@latest, a folder or a hub id.")
]
Name = Annotated[str | None, typer.Option(help="The model's name. By default, the source's.")]
Checkpoint = Annotated[
    str | None,
    typer.Option(
        "--model",
        help="A registered name, folder or hub id to start from. By default, one that suits.",
    ),
]
Texts = Annotated[
    list[str] | None,
    typer.Option("--text", metavar="COL", help="The text column; give it twice for pairs."),
]
Label = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="COL", help="The label column; give it again for several."),
]
Query = Annotated[
    str | None,
    typer.Option("--query", metavar="SQL", help="The SELECT that gives a database's rows."),
]
TableName = Annotated[
    str | None, typer.Option("--table", metavar="NAME", help="The database's table or view.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="COL", help="A number or category beside the text; once for each."
    ),
]
Levels = Annotated[
    list[str] | None,
    typer.Option(
        "--level", metavar="COL", help="A level of the label; once for each, the widest first."
    ),
]
MachineLabel = Annotated[
    str | None,
    typer.Option(
        "--machine-label",
        metavar="COL",
        help="A column of an LLM's, a rule's or a model's answers.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a config key, such as data.encoding=cp1252 or train.device=cpu.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def overrides_from(settings: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The config keys that the flags and `--set` change. `--set` wins."""
    from finetide.config.loading import parse_assignment

    used = {key: value for key, value in flags.items() if value}
    if "data.query" in used or "data.table" in used:  # either takes the place of a config's other
        used = {"data.query": None, "data.table": None} | used
    return used | dict(parse_assignment(setting) for setting in settings or ())


def config_from(
    source: str,
    text: list[str] | None = None,
    label: list[str] | None = None,
    settings: list[str] | None = None,
    name: str | None = None,
    model: str | None = None,
    **data_flags: Any,
) -> "Config":
    """The config for a command's arguments. `data_flags` are further keys of `data`."""
    from finetide.config import load_config

    flags = {"data.text": text, "data.label": label, "name": name, "model.checkpoint": model}
    flags |= {f"data.{key}": value for key, value in data_flags.items()}
    return load_config(source, overrides_from(settings, flags))


def say(sentence: str) -> None:
    """Print to stdout. In a terminal, lines break between words."""
    out.print(printable(sentence), soft_wrap=not out.is_terminal)


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    out.print(table, soft_wrap=False)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else printable(str(value))


@contextmanager
def before_a_flow() -> Iterator[None]:
    """Get a server under way, and load the flows meanwhile."""
    from finetide.flows import server

    quiet_prefect()
    # stdout is for the result alone, whatever libraries print.
    with server.ahead(), redirect_stdout(sys.stderr):
        with status("Loading"):
            import_module("finetide.flows.pipeline")
        yield


def quiet_prefect() -> None:
    """Keep Prefect's log off the terminal, and in its UI. Call this before importing a flow."""
    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
