"""The record of the labelling page's answers: a hidden file that is only ever appended to.

Each line is a list of events that were saved together. Reading them in order gives the answers.
"""

import hashlib
import json
import os
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from finetide.data.hashes import input_hash
from finetide.data.markup import visible_text
from finetide.data.review_format import BETWEEN
from finetide.errors import UserError

Event = dict[str, Any]
LabelNames = tuple[str, ...]
NamedCells = tuple[tuple[str, str], ...]  # the columns beside a text: each name, with its cell


def as_shown(texts: tuple[str, ...]) -> tuple[str, ...]:
    """The texts as the page shows them. HTML with nothing visible is shown as it is written."""
    return tuple(visible_text(text) or text for text in texts)


def key_of(texts: tuple[str, ...], columns: NamedCells = ()) -> int:
    """The row that an answer is about, which is the same for HTML and for its visible text."""
    visible = as_shown(texts)
    if sum(map(len, visible)) < sum(map(len, texts)):
        return key_of(visible, columns)  # which may quote HTML in its turn
    return input_hash(texts, dict(columns).values())


@dataclass(frozen=True)
class PageAnswer:
    """One version of what a person said about a row."""

    texts: tuple[str, ...]
    labels: LabelNames
    reason: str
    by: str
    time: str
    present: str = ""  # the export's label, if this mends one
    suggestion: str = ""  # the model's, if it doubted the label and a person has looked
    id: str = ""  # the record gives each version of an answer its own
    columns: NamedCells = ()

    @cached_property
    def key(self) -> int:
        return key_of(self.texts, self.columns)


@dataclass(frozen=True)
class Edit:
    """What a person last made of a row of the answers file."""

    labels: LabelNames | None
    copy: int  # the position of the newest answer in the copy that they saved


def about_row(texts: tuple[str, ...], columns: NamedCells) -> Event:
    """The part of an event that says which row it is about."""
    return {"texts": texts, "columns": dict(columns)} if columns else {"texts": texts}


def _columns_in(event: Event) -> NamedCells:
    return tuple(event.get("columns", {}).items())


def _key_in(event: Event) -> int:
    return key_of(event["texts"], _columns_in(event))


def answered(answer: PageAnswer) -> Event:
    names = [field.name for field in fields(answer) if field.name not in ("id", "columns")]
    said = {name: getattr(answer, name) for name in names}
    return {"event": "answered"} | said | about_row(answer.texts, answer.columns)


def withdrawn(texts: tuple[str, ...], columns: NamedCells = ()) -> Event:
    return {"event": "withdrawn"} | about_row(texts, columns)


def deleted(answer: PageAnswer) -> Event:
    """A deleted answer, unlike a withdrawn one, counts again if its row comes back to the file."""
    return {"event": "deleted", "id": answer.id} | about_row(answer.texts, answer.columns)


def columns_named(names: list[str]) -> Event:
    """From now on, a row is known by these columns as well as by its text."""
    return {"event": "columns", "names": names}


def skipped(key: int, is_skipped: bool = True) -> Event:
    return {"event": "skipped" if is_skipped else "unskipped", "row": key}


def renamed(old: str, new: str) -> Event:
    """A class gets a new name, or is merged into the class that has it."""
    return {"event": "renamed", "old": old, "new": new}


class AnswerRecord:
    """The state that a record's events lead to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_multilabel = False
        self.columns: list[str] = []  # beside the text
        self.answers: dict[int, PageAnswer] = {}  # the present ones by their rows, the oldest first
        self.skipped: set[int] = set()
        self.renames: dict[str, str] = {}
        self.class_flags: dict[str, str] = {}  # each `--class` so far, with its description
        self.own_columns: dict[int, dict[str, Any]] = {}  # what a person has added to a row

        # What follows tells an old row of the answers file from an edited one.
        self.versions: dict[str, PageAnswer] = {}  # every answer that there has been, by its id
        self.history: dict[int, list[PageAnswer]] = defaultdict(list)
        self.position: dict[str, int] = {}  # by id. The answers file is written in this order
        self.last_edit: dict[str, Edit] = {}  # by id
        self.deleted: set[str] = set()  # the ids of rows that were deleted in the file
        self._replay()

    def _replay(self) -> None:
        try:
            content = self.path.read_bytes() if self.path.exists() else b""
        except PermissionError as error:
            raise UserError(
                f"{self.path}, the record of the page's answers, is another account's. "
                "Run this as that account, or use a copy of the answers file."
            ) from error
        for number, line in enumerate(_whole_lines(content).splitlines(), 1):
            try:
                self.apply(json.loads(line))
            except (ValueError, KeyError, TypeError) as error:
                raise UserError(
                    f"Line {number} of {self.path}, the record of the page's answers, is damaged. "
                    "Delete that line. What the answers file holds is then taken in again."
                ) from error

    def append(self, events: list[Event]) -> None:
        """Save events. Once this returns, they are on disk. If it raises, nothing has changed."""
        if not events:
            return
        line = json.dumps(events, ensure_ascii=False).encode() + b"\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)
        self.path.chmod(0o600)  # it holds texts that the answers file no longer has

        with self.path.open("a+b", buffering=0) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                size = file.truncate(len(_whole_lines(self.path.read_bytes())))
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
        self.apply(events)

    def apply(self, events: list[Event]) -> None:
        """Take in events without saving them."""
        for event in events:
            match event["event"]:
                case "answered":
                    self._add(event)
                case "withdrawn":
                    self.answers.pop(_key_in(event), None)
                case "deleted":
                    self.answers.pop(_key_in(event), None)
                    self.deleted.add(event["id"])
                case "skipped":
                    self.skipped.add(event["row"])
                case "unskipped":
                    self.skipped.discard(event["row"])
                case "renamed":
                    self._rename(event["old"], event["new"])
                case "class flags":
                    self.class_flags |= event["flags"]
                case "own columns":
                    self.own_columns[_key_in(event)] = event["cells"]
                case "columns":
                    self.columns = event["names"]
                case "multilabel":
                    self.is_multilabel = True
                case unknown:
                    raise ValueError(unknown)

            edited = event.get("edit of")
            if edited:
                labels = tuple(event["labels"]) if "labels" in event else None
                self.last_edit[edited] = Edit(labels, event["copy"])

    def _add(self, event: Event) -> None:
        answer = PageAnswer(
            texts=tuple(event["texts"]),
            labels=tuple(event["labels"]),
            reason=event["reason"],
            by=event["by"],
            time=event["time"],
            present=event["present"],
            suggestion=event["suggestion"],
            columns=_columns_in(event),
        )
        answer = self._new_version(answer, position=len(self.versions))

        self.answers.pop(answer.key, None)  # so that it moves to the end
        self.answers[answer.key] = answer
        self.skipped.discard(answer.key)
        self.deleted.difference_update(version.id for version in self.history[answer.key])

    def _new_version(self, answer: PageAnswer, position: int) -> PageAnswer:
        # Each id depends on all before it, so a row from another record never passes for one here.
        previous = next(reversed(self.versions), "")
        about = json.dumps([previous, answer.texts, answer.labels, answer.by, answer.time])
        # With a letter, or a spreadsheet might take it for a number.
        answer = replace(answer, id="a" + hashlib.sha256(about.encode()).hexdigest()[:16])
        self.versions[answer.id] = answer
        self.position[answer.id] = position
        self.history[answer.key].append(answer)
        return answer

    def _rename(self, old: str, new: str) -> None:
        def in_new_terms(names: list[str] | LabelNames) -> LabelNames:
            return tuple(sorted({new if name == old else name for name in names}))

        # Each former name leads straight to the present one.
        self.renames = {name: new if now == old else now for name, now in self.renames.items()}
        self.renames[old] = new
        self.renames.pop(new, None)

        between = f"{BETWEEN} "
        for key, answer in self.answers.items():
            suggestion = answer.suggestion
            suggested = suggestion.split(between) if self.is_multilabel else [suggestion]
            if old in answer.labels or old in suggested:
                labels = in_new_terms(answer.labels)
                suggestion = between.join(in_new_terms(suggested))
                changed = replace(answer, labels=labels, suggestion=suggestion)
                self.answers[key] = self._new_version(changed, self.position[answer.id])


def _whole_lines(content: bytes) -> bytes:
    """Drop the part of a line that a crash may have left. Nobody was told that it was saved."""
    return content[: content.rfind(b"\n") + 1]
