"""The texts that a server was asked about, with its answers, as rotating JSON Lines files."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from finetide.data.dataset import Texts

CURRENT_FILE = "requests.jsonl"
FILE_BYTES, FILES, RECENT_ROWS = 10 * 2**20, 10, 300
_UNKEPT = ("scores", "words", "similar")
log = logging.getLogger(__name__)


class _Files(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # the stock handler would print the record, which is a customer's text


class RequestLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.problem: str | None = None
        self._folder = folder
        self._files = _Files(folder / CURRENT_FILE, "a", FILE_BYTES, FILES - 1, "utf-8")
        self._files.close()
        self._files.namer = lambda name: str(folder / f"requests.{name.rpartition('.')[2]}.jsonl")

    def add(self, version: int | None, texts: Texts, answers: list[dict[str, Any]]) -> None:
        """The file is opened anew each time, since it or its folder may have been removed."""
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with closing(self._files):
                self._write(version, texts, answers)
            self.problem = None
        except OSError as error:  # the answers are given all the same
            problem = f"Requests are not logged: {error.strerror}. Check the log's folder and disk."
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem

    def _write(self, version: int | None, texts: Texts, answers: list[dict[str, Any]]) -> None:
        """The prefix keeps an answer from ever being read as a person's label."""
        about = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "version": version}
        for *row, answer in zip(*texts, answers, strict=True):
            said = {
                f"predicted_{key}": value for key, value in answer.items() if key not in _UNKEPT
            }
            line = about | dict(zip(("text", "text_pair"), row, strict=False)) | said
            self._files.handle(logging.makeLogRecord({"msg": json.dumps(line, ensure_ascii=False)}))


def is_log(path: Path) -> bool:
    return _is_ours(path if path.name == CURRENT_FILE else path / CURRENT_FILE)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.fullmatch(rb'(\{"time": "[^"]{25}", "version":)?', file.read(48)) is not None


def read_texts(path: Path) -> list[list[str]]:
    return [[row[name] for name in ("text", "text_pair") if name in row] for row in _rows(path)]


def count_recent(path: Path) -> int:
    """The rows of the log's last week, or more if those are too few to go by."""
    times = [datetime.fromisoformat(row["time"]) for row in _rows(path)]
    return max(sum(time > times[-1] - timedelta(days=7) for time in times), RECENT_ROWS)


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    """The oldest first. The server may be writing meanwhile, so nothing waits for it to rest."""
    older = [path / f"requests.{number}.jsonl" for number in range(FILES - 1, 0, -1)]
    for file in [*older, path / CURRENT_FILE] if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError):  # it is still being written, or its server was killed
                    yield json.loads(line)
