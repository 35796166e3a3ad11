"""The LLM's answers to rows of the traffic, which the next run learns from.

They lie in the folder of `serve.log`, in a file of their own: the requests' files are rotated
away, and `predict` adds to this one without being traffic that `monitor` should judge.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from finetide.data.batch.request_log import CURRENT_FILE

ANSWERS_FILE = "llm-answers.jsonl"
NOT_LEARNED = (
    "What the LLM answers for `predict` and the server is not learned from, as no serve.log keeps "
    "the texts."
)


@dataclass(frozen=True)
class AnsweredRow:
    texts: list[str]
    columns: dict[str, str]
    answer: str


def add(folder: Path, row: AnsweredRow) -> None:
    """Append a line in one write, so that processes may share the file."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder / CURRENT_FILE).exists():  # by which the folder is known for a log, and no data
        (folder / CURRENT_FILE).touch()

    line = json.dumps(asdict(row)).encode() + b"\n"
    with (folder / ANSWERS_FILE).open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"  # by a full disk
        file.write(b"\n" + line if is_torn else line)


def read(folder: Path) -> list[AnsweredRow]:
    """Each distinct row with its last answer, the oldest first."""
    rows: dict[str, AnsweredRow] = {}
    with suppress(FileNotFoundError), (folder / ANSWERS_FILE).open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # it is still being written, or was torn
                row = AnsweredRow(**json.loads(line))
                rows[json.dumps([row.texts, row.columns])] = row
    return list(rows.values())
