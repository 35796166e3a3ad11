"""The texts that a server was asked about, with its answers, as rotating JSON Lines files."""

import json
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from finetide.data.batch.row_tables import as_text
from finetide.data.beside import Cells
from finetide.data.texts import TEXT_FIELDS, Texts

CURRENT_FILE = "requests.jsonl"
FILE_BYTES = 10 * 2**20
FILES = 10
RECENT_ROWS = 300  # the fewest by which to judge the traffic
_NOT_LOGGED = ("scores", "words", "similar", "version")
log = logging.getLogger(__name__)


class _RotatingFiles(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # the stock handler would print the record, which is a customer's text


class RequestLog:
    """Writes the log. A failure to do so is kept in `problem`, and stops no answer."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.problem: str | None = None
        self._folder = folder
        self._lock = threading.Lock()
        self._files = _RotatingFiles(folder / CURRENT_FILE, "a", FILE_BYTES, FILES - 1, "utf-8")
        self._files.close()
        self._files.namer = lambda name: str(folder / f"requests.{name.rpartition('.')[2]}.jsonl")

    def add(
        self,
        version: int | None,
        texts: Texts,
        answers: list[dict[str, Any]],
        cells: Cells | None = None,
    ) -> None:
        """Log some answers. The file is opened anew, since it may have been removed meanwhile."""
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._lock, closing(self._files):
                self._write(version, texts, answers, cells or {})
            self.problem = None
        except OSError as error:  # the answers are given all the same
            problem = f"Requests are not logged: {error.strerror}. Check the log's folder and disk."
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem

    def _write(
        self, version: int | None, texts: Texts, answers: list[dict[str, Any]], cells: Cells
    ) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        for index, (*row, answer) in enumerate(zip(*texts, answers, strict=True)):
            entry: dict[str, Any] = {"time": time, "version": version}
            entry.update(zip(TEXT_FIELDS, row, strict=False))
            if cells:
                entry["columns"] = {name: as_text(cells[name][index]) for name in cells}
            for key, value in answer.items():
                if key not in _NOT_LOGGED:
                    # The prefix keeps an answer from ever being read as a person's label.
                    entry[f"predicted_{key}"] = value
            line = json.dumps(entry, ensure_ascii=False)
            self._files.handle(logging.makeLogRecord({"msg": line}))


def is_log(path: Path) -> bool:
    """Whether a path is a log's folder or its current file, which may still be empty."""
    current = path if path.name == CURRENT_FILE else path / CURRENT_FILE
    if not current.is_file():
        return False
    with current.open("rb") as file:
        return re.fullmatch(rb'(\{"time": "[^"]{25}", "version":)?', file.read(48)) is not None


def read_texts(path: Path) -> list[list[str]]:
    """Each logged row's text, or the two of its pair."""
    texts, _ = read_rows(path, names=())
    return texts


def read_rows(path: Path, names: Iterable[str]) -> tuple[list[list[str]], dict[str, list[str]]]:
    """Each logged row's texts, and the cells of these columns. One that it lacks is blank."""
    texts = []
    cells: dict[str, list[str]] = {name: [] for name in names}
    for entry in _entries(path):
        texts.append([entry[key] for key in TEXT_FIELDS if key in entry])
        for name, column in cells.items():
            column.append(entry.get("columns", {}).get(name, ""))
    return texts, cells


def count_recent(path: Path) -> int:
    """The rows of the log's last week, or more if those are too few to go by."""
    times = [datetime.fromisoformat(entry["time"]) for entry in _entries(path)]
    last_week = sum(time > times[-1] - timedelta(days=7) for time in times)
    return max(last_week, RECENT_ROWS)


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    """The log's lines, the oldest first. The server may be writing meanwhile."""
    older = [path / f"requests.{number}.jsonl" for number in range(FILES - 1, 0, -1)]
    files = [*older, path / CURRENT_FILE] if path.is_dir() else [path]
    for file in files:
        with suppress(FileNotFoundError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError):  # it is still being written, or its server was killed
                    yield json.loads(line)
