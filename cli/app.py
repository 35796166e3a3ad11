"""The commands, and how their errors end."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from finetide.cli import (
    cache,
    count,
    data,
    diagnostics,
    labelling,
    models,
    operate,
    run,
    serve,
    use,
)
from finetide.cli.notices import Notices
from finetide.errors import Unavailable, UserError, causes, failed_write, is_disk_full
from finetide.system import environment
from finetide.system.progress import console
from finetide.system.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Train": [run.quickstart, run.run, run.pretrain],
    "Look at data": [data.validate, data.init, diagnostics.inspect],
    "Use a model": [
        use.predict,
        count.count,
        serve.serve,
        diagnostics.evaluate,
        use.score,
        use.fill_mask,
        use.embed,
    ],
    "Spend labels well": [labelling.label, labelling.review, labelling.monitor],
    "Run unattended": [operate.up, operate.deploy, operate.worker, operate.watch],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command(rich_help_panel="Manage")(diagnostics.doctor)
app.add_typer(models.app, name="models", rich_help_panel="Manage")
app.add_typer(cache.app, name="cache", rich_help_panel="Manage")

# Their errors mean that something outside did not answer; a traceback would not help.
_CLIENT_LIBRARIES = ("aiohttp", "botocore", "httpcore", "httpx", "httpx2", "requests", "urllib3")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"finetide {version('finetide')}")
        raise typer.Exit


@app.callback()
def _finetide(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Keep a text classifier current. Start with `finetide quickstart`."""


def main() -> None:
    environment.collect_seldom()
    environment.set_defaults(environment.NO_TELEMETRY | environment.QUIET)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    _set_up_logging()

    try:
        _without_types_on_flags(typer.main.get_command(app))(prog_name="finetide")
    except Exception as error:
        explanation = _explanation(error)
        if not explanation:
            raise
        message = " ".join([explanation, *getattr(error, "__notes__", [])])
        console.print(printable(f"Error: {message}"), style="red")
        sys.exit(2 if isinstance(error, UserError) else 1)


def _set_up_logging() -> None:
    log = logging.getLogger("finetide")
    log.addHandler(Notices())
    log.setLevel(logging.INFO)
    log.propagate = False
    # It prints a traceback for each error that it then raises.
    logging.getLogger("mlflow.store.db.utils").addFilter(lambda _: False)


def _without_types_on_flags(command: Any) -> Any:
    """Typer would show `<bool>` beside each, as if it took a value."""
    for option in command.get_params(typer.Context(command)):
        if getattr(option, "is_flag", False):
            option.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _without_types_on_flags(inner)
    return command


def _explanation(error: Exception) -> str | None:
    """The cause and the remedy, or None for an error that deserves its traceback."""
    from finetide.system import workspace

    # A server that a full disk stops does not pass on the cause.
    if is_disk_full(error) or (not isinstance(error, UserError) and workspace.is_full()):
        return (
            "The disk is full. Free some space (`finetide cache prune` can) or set FINETIDE_HOME "
            "to a larger disk, then run again; finished steps are kept."
        )
    if isinstance(error, UserError | Unavailable):
        return str(error)

    reason = failed_write(error)
    if reason:
        return f"A write failed: {reason}. Check the disk and `ulimit -f`, then run again."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."

    for cause in causes(error):
        if type(cause).__module__.partition(".")[0] in _CLIENT_LIBRARIES:
            return (
                f"A server could not be used: {cause}. Check the network, and the addresses and "
                "credentials for FINETIDE_STORE, MLFLOW_TRACKING_URI and PREFECT_API_URL."
            )
    return None
