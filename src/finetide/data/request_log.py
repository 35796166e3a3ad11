"""The texts that a server was asked about, with its answers, as rotating JSON Lines files."""

import json
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from finetide.data.dataset import Texts

CURRENT_FILE = "requests.jsonl"
FILE_BYTES, FILES = 10 * 2**20, 10


class RequestLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._files = RotatingFileHandler(
            folder / CURRENT_FILE, "a", FILE_BYTES, FILES - 1, "utf-8"
        )
        self._files.namer = lambda name: str(folder / f"requests.{name.rpartition('.')[2]}.jsonl")

    def add(self, version: int | None, texts: Texts, answers: list[dict[str, Any]]) -> None:
        """The prefix keeps an answer from ever being read as a person's label."""
        about = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "version": version}
        for *row, answer in zip(*texts, answers, strict=True):
            said = {f"predicted_{key}": value for key, value in answer.items() if key != "scores"}
            line = about | dict(zip(("text", "text_pair"), row, strict=False)) | said
            self._files.handle(logging.makeLogRecord({"msg": json.dumps(line, ensure_ascii=False)}))


def is_log(path: Path) -> bool:
    return _is_ours(path if path.name == CURRENT_FILE else path / CURRENT_FILE)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.fullmatch(rb'(\{"time": "[^"]{25}", "version":)?', file.read(48)) is not None


def read_texts(path: Path, newest: int | None = None) -> list[list[str]]:
    """The oldest first. The server may be writing meanwhile, so nothing waits for it to rest."""
    older = [path / f"requests.{number}.jsonl" for number in range(1, FILES)]
    rows: list[list[str]] = []
    for file in [path / CURRENT_FILE, *older] if path.is_dir() else [path]:
        if newest and len(rows) >= newest:
            break
        with suppress(FileNotFoundError):
            rows[:0] = filter(None, map(_texts_in, file.read_bytes().splitlines()))
    return rows[-newest:] if newest else rows


def _texts_in(line: bytes) -> list[str] | None:
    try:
        row = json.loads(line)
    except ValueError:  # it is still being written, or its server was killed
        return None
    return [row[name] for name in ("text", "text_pair") if name in row]
