"""The labelling page's answers file: a view of their record, which a person may edit."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from finetide.data.answers.edits import Edits
from finetide.data.answers.record import AnswerRecord, Event
from finetide.data.answers.rows import read_rows, render
from finetide.data.review_format import BY, TIME
from finetide.data.sources.listing import record_of
from finetide.errors import UserError
from finetide.system.files import replacing

FORMATS = (".jsonl", ".csv")
log = logging.getLogger(__name__)


def is_answer_file(path: Path) -> bool:
    """Whether the page wrote a file. One that has no record is known by its columns."""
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

    notice = edits.notice()
    if notice:
        log.warning("%s", notice)
    return record


class AnswerFile:
    """Keeps the file and its record in step, for the one page that writes to them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = AnswerRecord(record_of(path))
        self.problem = ""  # why the file is behind its record
        self.notice = ""  # about what was saved from outside since the last answer
        self._content: bytes | None = None  # as it was last read or written
        self._is_behind = True
        # An editor that was in the middle of a save goes on writing to the file that was replaced.
        self._replaced: BinaryIO | None = None
        self._replaced_content = b""

    def save(self, events: list[Event]) -> None:
        """Save events. Once this returns, they are on disk. If it raises, nothing has changed."""
        self.record.append(events)
        self._is_behind = True

    def sync(self, classes: Iterable[str]) -> bool:
        """Take in a person's edits, write the file anew, and tell whether there were any."""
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
            self._replaced.close()
            self._replaced = None

    def _take_late_edits(self, classes: Iterable[str]) -> None:
        """Take in what an editor has written to the file after the page had replaced it."""
        if not self._replaced:
            return
        self._replaced.seek(0)
        content = self._replaced.read()
        if content != self._replaced_content:
            self._replaced_content = content
            self._take(content, _saved_at(self._replaced), classes)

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
                    self._replaced = file
                    self._replaced_content = content
                    opened.pop_all()  # it stays open, for late edits
            elif self._is_behind:
                self._write()

    def _write(self) -> bool:
        """Bring the file up to date, and tell whether that changed it. No answers make no file."""
        view = render(self.record, self.path.suffix)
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
