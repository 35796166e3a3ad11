"""The texts that a server was asked about, with its answers, as rotating JSON Lines files."""

import json
import logging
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
