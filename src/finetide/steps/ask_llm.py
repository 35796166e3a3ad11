"""The ask-llm step: an LLM's answers for the rows that have no machine's, and for the traffic."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import BESIDE, SIDES
from finetide.errors import GaveUp, Unavailable, UserError
from finetide.llm import traffic
from finetide.llm.in_bulk import BulkAsking
from finetide.llm.labeller import Usage
from finetide.llm.prompt import described
from finetide.llm.remembered import forget, remember
from finetide.steps.context import Context, step
from finetide.steps.download import Download
from finetide.steps.validate import ANSWERS_FILE, Unanswered, unanswered
from finetide.store.arrow import write_table
from finetide.store.store import Ref, Step
from finetide.system import workspace
from finetide.system.files import digest_of_json
from finetide.system.progress import progress_bar
from finetide.system.text import counted

NAME = "ask-llm"
VERSION = 1
NO_REPLY = "(an empty reply)"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    """Both are None if there is no LLM."""

    answers: Ref | None = None  # for `validate`
    usage: Usage | None = None  # of this run alone


def ask_if_configured(context: Context, files: Download, config: Config) -> Asked:
    if config.llm:
        return ask_llm(context, files, config)
    forget(str(config.name))  # so that `predict` and `serve` send nothing either
    return Asked()


@step
def ask_llm(context: Context, files: Download, config: Config) -> Asked:
    """Have the LLM label rows. No reply is paid for twice."""
    assert config.llm
    rows = unanswered(context, files, config.data)
    classes = described(rows.classes, config.data.classes)
    if len(classes) < 2:
        raise UserError(
            "An LLM needs two classes or more to choose from. Name them all in data.classes: "
            "--set 'data.classes=[billing, login]'."
        )

    with workspace.lock(NAME):  # two runs at once would both pay
        asking = _asking(rows, config)
        kept = len(asking.replies)
        try:
            _ask_with_progress(context, asking)
        except Unavailable as error:
            if context.is_deployed:  # its retries may sit out an outage
                raise
            raise GaveUp(str(error)) from None
        finally:
            usage = asking.labeller.usage
            log.info(
                "The LLM was paid for %s. Kept from before: %s.", usage.in_words(), f"{kept:,}"
            )

    served = _served_rows(config, len(rows.texts))
    if served:
        log.info("The LLM's answers to %s of the traffic are added.", counted(len(served), "row"))
    elif config.llm.answers_unsure and not (config.serve and config.serve.log):
        log.warning("%s", traffic.NOT_LEARNED)
    remember(config, classes)
    return Asked(_stored(context, rows, asking.replies, served), usage)


def kept_answers(context: Context, files: Download, config: Config) -> Ref | None:
    """The answers that have been paid for already, for `validate` or `read`. It sends nothing."""
    if not config.llm:
        return None
    rows = unanswered(context, files, config.data)
    served = _served_rows(config, len(rows.texts))
    return _stored(context, rows, _asking(rows, config).replies, served)


def _asking(rows: Unanswered, config: Config) -> BulkAsking:
    assert config.llm
    classes = described(rows.classes, config.data.classes)
    return BulkAsking(config.llm, list(zip(*rows.texts, strict=True)), classes)


def _ask_with_progress(context: Context, asking: BulkAsking) -> None:
    with context.progress("Asking the LLM") as show, progress_bar("Asking the LLM") as update:

        def on_progress(done: int, total: int) -> None:
            show(100 * done / total, f"{done:,} of {counted(total, 'row')}")
            update(done, total, "")

        asking.ask(on_progress)


def _served_rows(config: Config, sides: int) -> list[traffic.AnsweredRow]:
    if not (config.serve and config.serve.log):
        return []
    return [row for row in traffic.read(Path(config.serve.log)) if len(row.texts) == sides]


def _stored(
    context: Context, rows: Unanswered, replies: dict[int, str], served: list[traffic.AnsweredRow]
) -> Ref:
    """The answers as a step's output, whose key is their content."""
    records: list[dict[str, Any]] = []
    for row in served:
        # They were asked about because the model was unsure, so they are no sample of the traffic.
        record = dict(zip(SIDES, row.texts, strict=False)) | {"answer": row.answer, "picked": True}
        records.append(record | {BESIDE + name: cell for name, cell in row.columns.items()})
    for index, reply in sorted(replies.items()):
        texts = {side: column[index] for side, column in zip(SIDES, rows.texts, strict=False)}
        # A blank would mean that the row was never asked about.
        records.append(texts | {"answer": reply or NO_REPLY, "picked": False})

    cells = sorted({BESIDE + name for row in served for name in row.columns})
    fields = dict.fromkeys([*SIDES[: len(rows.texts)], "answer", *cells], pa.string())
    schema = pa.schema(fields | {"picked": pa.bool_()})

    def build(folder: Path) -> None:
        write_table(pa.Table.from_pylist(records, schema), folder / ANSWERS_FILE)

    return context.store.run(Step(NAME, VERSION, build, {"answers": digest_of_json(records)}))
