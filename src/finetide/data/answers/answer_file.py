"""The labelling page's answers file: a view of their record, which a person may edit."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from finetide.data.answers.answer_edits import Edits
from finetide.data.answers.answer_paths import record_of
from finetide.data.answers.answer_record import AnswerRecord, Event
from finetide.data.answers.answer_rows import content_of, read_rows
from finetide.data.corrections.reading import BY, TIME
from finetide.errors import UserError
from finetide.system.files import replacing

FORMATS = (".jsonl", ".csv")
log = logging.getLogger(__name__)


def is_answer_file(path: Path) -> bool:
    """Release 0.3.0 kept no record, so its files are known by their columns."""
    if record_of(path).is_file():
        return True
    if path.suffix not in FORMATS or not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline()
    return BY.encode() in first and TIME.encode() in first


def read_answers(path: Path, classes: Iterable[str] = ()) -> AnswerRecord:
    """The record, with the edits that the file holds. Nothing is written."""
    if not path.exists():
        return AnswerRecord(record_of(path))
    with path.open("rb") as file:
        saved = read_rows(path, file.read())  # first, so that the record knows all of its rows
        record = AnswerRecord(record_of(path))
        edits = Edits(saved, record, classes, _saved_at(file))
    record.apply(edits.events)
    if notice := edits.notice():
        log.warning("%s", notice)
    return record


class AnswerFile:
    """For the one page that writes to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = AnswerRecord(record_of(path))
        self.problem = ""  # why the file is behind its record
        self.notice = ""  # about what was saved from outside since the last answer
        self._content: bytes | None = None  # as it was last read or written
        self._is_behind = True
        # An editor that was in the middle of a save goes on writing to the file that was replaced.
        self._replaced: tuple[BinaryIO, bytes] | None = None

    def save(self, events: list[Event]) -> None:
        """Once this returns, they are on disk. If it raises, nothing has changed."""
        self.record.append(events)
        self._is_behind = True

    def sync(self, classes: Iterable[str]) -> bool:
        """Take in a person's edits, and write the file anew. Tells whether there were any."""
        before = len(self.record.versions), len(self.record.answers)
        problem = ""
        try:
            self._take_late_edits(classes)
            self._take_edits_and_write(classes)
        except UserError as error:
            problem = str(error)
        except OSError as error:
            problem = f"{self.path} cannot be brought up to date: {error.strerror}."
        if problem and problem != self.problem:
            log.warning("%s New answers are safe in its record meanwhile.", problem)
        self.problem = problem
        return before != (len(self.record.versions), len(self.record.answers))

    def close(self) -> None:
        if self._replaced:
            self._replaced[0].close()
            self._replaced = None

    def _take_late_edits(self, classes: Iterable[str]) -> None:
        if not self._replaced:
            return
        file, known = self._replaced
        file.seek(0)
        if (content := file.read()) != known:
            self._replaced = file, content
            self._take(content, _saved_at(file), classes)

    def _take_edits_and_write(self, classes: Iterable[str]) -> None:
        if not self.path.exists():
            self._write()
            return
        with ExitStack() as opened:
            file = opened.enter_context(self.path.open("rb"))
            content = file.read()
            if content != self._content:
                self._take(content, _saved_at(file), classes)
                self._content = content
                if self._write():
                    self.close()
                    self._replaced = file, content
                    opened.pop_all()
            elif self._is_behind:
                self._write()

    def _write(self) -> bool:
        """Tells whether the file was replaced. There is none before the first answer."""
        view = content_of(self.record, self.path.suffix)
        differs = view != (self._content if self.path.exists() else b"")
        if differs:
            with replacing(self.path) as draft:
                draft.write_bytes(view)
        self._content = view
        self._is_behind = False
        return differs

    def _take(self, content: bytes, time: str, classes: Iterable[str]) -> None:
        edits = Edits(read_rows(self.path, content), self.record, classes, time)
        self.save(edits.events)
        self.notice = edits.notice() or self.notice


def _saved_at(file: BinaryIO) -> str:
    changed = os.fstat(file.fileno()).st_mtime
    return datetime.fromtimestamp(changed, UTC).isoformat(timespec="seconds")
