"""What a run writes to its log in the Prefect UI."""

import copy
import logging
from typing import Any

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run, task_run

from finetide.errors import UserError
from finetide.system.text import printable
from finetide.tasks import withholding

# A longer phrase stands before the flag that it begins with.
_CONFIG_KEYS = {
    "--set ": "the config's ",
    "--text COL --text COL": "two columns as data.text",
    "--text twice": "data.text two columns",
    "--text": "data.text",
    "--label": "data.label",
    "--model": "model.checkpoint",
    "--search": "model.search=true",
    "--effort": "effort",
    "--name": "name",
    "--id": "predict.id",
    "--output-table": "predict.output_table",
    "--output a new": "predict.output a new",
}

_closed_logs: set[str] = set()  # the ids of task runs and flow runs that have had their last line


def send_to_prefect() -> None:
    """Show finetide's own log in the UI too, and tidy what Prefect logs about a run."""
    log = logging.getLogger("finetide")
    log.setLevel(log.level or logging.INFO)
    log.addHandler(_UiHandler())

    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_log_open)
        logging.getLogger(name).addFilter(_reword)


def without_flags(advice: str) -> str:
    """A deployed run has no command line, so its advice names config keys in place of flags."""
    run = getattr(FlowRunContext.get(), "flow_run", None)
    if run and run.deployment_id:
        for flag, key in _CONFIG_KEYS.items():
            advice = advice.replace(f" {flag}", f" {key}")
    return advice


def logged_once(mistake: UserError) -> UserError:
    """Log a mistake in the input, unless a step has. Returns it in the words of the log."""
    if getattr(mistake, "is_logged", False):
        return mistake

    reworded = UserError(printable(without_flags(str(mistake))))
    reworded.__context__ = mistake
    vars(reworded)["is_logged"] = True
    get_run_logger().error("%s", withholding.message(reworded))
    return reworded


def closed_with(state: State[Any]) -> State[Any]:
    """End the log of the task or flow at hand, which is about to return this state.

    Prefect would go on to repeat the state's message, as an error.
    """
    get_run_logger().info("Finished in state %s.", state.type.value.capitalize())
    _closed_logs.add(str(task_run.id or flow_run.id))
    return state


class _UiHandler(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        sent = copy.copy(record)  # the terminal gets the whole message
        sent.msg = withholding.log_line(record)
        sent.args = ()

        _reword(record)
        _reword(sent)
        super().emit(sent)


def _is_log_open(record: logging.LogRecord) -> bool:
    run_id = getattr(record, "task_run_id", None) or getattr(record, "flow_run_id", None)
    return str(run_id) not in _closed_logs


def _reword(record: logging.LogRecord) -> bool:
    # A label or a file's name may hold characters that a terminal would obey.
    record.msg = printable(without_flags(record.getMessage()))
    record.args = ()
    return True
