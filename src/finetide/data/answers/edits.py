"""Telling a person's edits of the answers file from an old copy, and from a spreadsheet's changes.

Each row names the version of an answer that the page wrote there. A row that still says what that
version says is no edit, however old it is.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from finetide.data.answers import record as events
from finetide.data.answers.record import AnswerRecord, Edit, Event, LabelNames, PageAnswer, key_of
from finetide.data.answers.rows import SavedFile, SavedRow, unreadable
from finetide.data.labels.spelling import class_named, label_key, near_miss
from finetide.data.review_format import EDITOR
from finetide.data.row_ids import is_damaged
from finetide.errors import UserError
from finetide.system.text import as_typed, counted, quoted

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What a spreadsheet takes for a date, and what it then writes.
_LIKE_A_DATE = re.compile(rf"(?i)\d+([-/.:]\d+){{1,2}}|{_MONTH}\w*[- ]?\d+|\d+[- ]{_MONTH}\w*")
_DATE = re.compile(rf"(?i)\d+([-/.:]\d+){{2}}.*|\d+[-. ]+{_MONTH}(-\d+)?|{_MONTH}[- ]\d+")


class Edits:
    """The changes that a saved file makes, as `events`. The caller applies them to the record."""

    def __init__(
        self, saved: SavedFile, record: AnswerRecord, classes: Iterable[str], time: str
    ) -> None:
        saved = replace(saved, rows=[row.with_columns(record.columns) for row in saved.rows])
        self._saved = saved
        self._record = record
        self._time = time
        self._classes = set(classes) | _labels_in(record.answers.values())

        in_file = [row.answer for row in saved.rows]
        self._file_keys = {answer.key for answer in in_file}
        self._file_labels = _labels_in(in_file)
        self._file_ids = dict.fromkeys(answer.id for answer in in_file)
        self._positions = [
            record.position[answer_id]
            for answer_id in self._file_ids
            if answer_id in record.position
        ]
        # Which copy of the file this is, by the newest answer in it.
        self._copy = max(self._positions, default=-1)

        self._labels_by_key: dict[int, LabelNames | None] = {}  # what the file gives each row
        self._rows_put_right = 0  # whose text or label does not count as it stands there
        self.events: list[Event] = []

        self._take_task()
        for row in saved.rows:
            self._take(row)
        self.events += map(events.deleted, self._deleted())

    def notice(self) -> str:
        """What a person may not expect of this save. Ask once the record has the events."""
        name = self._saved.path.name
        sentences = []

        saved = self._labels_by_key
        now = {key: answer.labels for key, answer in self._record.answers.items()}
        overruled = sum(saved.get(key) != now.get(key) for key in now | saved)
        if overruled:
            sentences.append(
                f"{name} was saved without {counted(overruled, 'answer')}, or with older ones. "
                "They are put back. To take an answer back there, clear its label."
            )
        if self._rows_put_right:
            sentences.append(
                f"In {counted(self._rows_put_right, 'row')} of {name}, a cell has a class's "
                "former name, or looks like a spreadsheet's work, as 7 for 007. It is put back."
            )
        deleted = sum(event["event"] == "deleted" for event in self.events)
        if deleted:
            sentences.append(f"Deleting rows of {name} took back {counted(deleted, 'answer')}.")
        return " ".join(sentences)

    def _take_task(self) -> None:
        """Let a file with several labels a row make a new record multi-label."""
        first = next((row for row in self._saved.rows if row.is_multilabel), None)
        if first is None or self._record.is_multilabel:
            return
        if self._record.answers:
            raise unreadable(self._saved.path, first.line, "it has 'labels' in place of 'label'")
        self.events.append({"event": "multilabel"})

    def _take(self, row: SavedRow) -> None:
        key = row.answer.key
        written = self._as_written(row)
        is_known = written or key in self._record.history
        # The page writes no text twice, so a second row with it was typed, and is whole.
        if row.may_be_cut and is_known and key not in self._labels_by_key:
            return

        labels = None if row.is_cleared else self._labels(row, written)
        if not written:
            self._take_new(row, labels)
        elif self._is_edit(written, labels):
            self._take_edit(row, written, labels)
        elif written.id in self._record.deleted and labels == self._renamed(written.labels):
            self.events.append(events.answered(replace(written, labels=labels)))

        answer = written or row.answer
        self._labels_by_key[answer.key] = labels
        is_as_typed = set(map(label_key, labels or ())) == set(map(label_key, row.answer.labels))
        if answer.texts != row.answer.texts or answer.key != key or not is_as_typed:
            self._rows_put_right += 1
        self._take_own_cells(row, answer)

    def _take_own_cells(self, row: SavedRow, answer: PageAnswer) -> None:
        before = self._record.own_columns.get(answer.key, {})
        cells = {name: cell for name, cell in (before | row.own_cells).items() if cell != ""}
        if cells != before:
            about = events.about_row(answer.texts, answer.columns)
            self.events.append({"event": "own columns", "cells": cells} | about)

    def _is_edit(self, written: PageAnswer, labels: LabelNames | None) -> bool:
        """Whether the labels are news. An editor may save one copy often while the page goes on."""
        last = self._record.last_edit.get(written.id, Edit(written.labels, self._copy))
        last_labels = None if last.labels is None else self._renamed(last.labels)
        if labels == last_labels:
            return False
        # Only the copy that was edited can take the edit back. Any other never had it.
        return labels != self._renamed(written.labels) or last.copy == self._copy

    def _take_edit(self, row: SavedRow, written: PageAnswer, labels: LabelNames | None) -> None:
        if labels is None:
            event = events.withdrawn(written.texts, written.columns)
        else:
            self._check_encoding(row, labels)
            self._check_spelling(row, labels)
            by = EDITOR if row.answer.by in (written.by, "") else row.answer.by
            event = events.answered(replace(written, labels=labels, by=by, time=self._time))
        self.events.append(event | {"edit of": written.id, "copy": self._copy})

    def _take_new(self, row: SavedRow, labels: LabelNames | None) -> None:
        """Take a row that a person has typed, or that was written without this record."""
        answer = row.answer
        present = self._record.answers.get(answer.key)
        if present:
            if answer.id in self._record.versions:  # its notes are those of another row
                answer = replace(present, by=EDITOR, time=self._time)
            is_older = answer.time.startswith("20") and answer.time < present.time
            if is_older or labels == present.labels:
                return

        if labels is not None:
            self._check_texts(row, answer.texts)
            self._check_encoding(row, labels)
            if not row.answer.time:  # else a page wrote it, which has asked already
                self._check_spelling(row, labels)
            self.events.append(events.answered(replace(answer, labels=labels)))
        elif present:
            self.events.append(events.withdrawn(answer.texts, answer.columns))

    def _check_texts(self, row: SavedRow, texts: tuple[str, ...]) -> None:
        if not all(text.strip() for text in texts):
            raise unreadable(self._saved.path, row.line, "there is a label, but no text")
        other = next(iter(self._record.answers.values()), self._saved.rows[0].answer)
        if len(texts) != len(other.texts):
            raise unreadable(self._saved.path, row.line, "some rows are pairs and some are not")

    def _check_encoding(self, row: SavedRow, labels: LabelNames) -> None:
        if any("\ufffd" in name for name in set(labels) - self._classes):
            raise unreadable(self._saved.path, row.line, "the label was not saved as UTF-8")

    def _check_spelling(self, row: SavedRow, labels: LabelNames) -> None:
        for name in sorted(set(labels) - self._classes):
            alike = near_miss(name, sorted(self._classes))
            if alike:
                raise UserError(
                    f"{self._saved.path}, line {row.line}: {quoted(name)} is no class, but nearly "
                    f"{quoted(alike)}, so the file is left alone. Mend that line. If it is "
                    "another class, make it in the page, or with `finetide label --class`."
                )

    def _as_written(self, row: SavedRow) -> PageAnswer | None:
        """The version that the page wrote in this row, if it wrote the row."""
        saved = row.answer
        by_id = self._record.versions.get(saved.id)
        if by_id and self._is_same_row(saved, by_id):
            return by_id

        history = self._record.history.get(saved.key, ())
        versions = [version for version in history if version.time == saved.time]
        if not versions and saved.time and not by_id:
            versions = self._versions_reformatted_as(saved)
        unchanged = [version for version in versions if version.labels == saved.labels]
        return (unchanged or versions)[-1] if versions else None

    def _is_same_row(self, saved: PageAnswer, written: PageAnswer) -> bool:
        """Whether a row still has the text of the version that its id names."""
        if saved.key == written.key:
            return True
        if written.key in self._file_keys:  # then this row was copied, or sorted without its id
            return False
        if key_of(saved.texts) == key_of(written.texts):
            return True  # only a column differs, and those are the source's to change
        return all(map(_is_changed_by_accident, saved.texts, written.texts))

    def _versions_reformatted_as(self, saved: PageAnswer) -> list[PageAnswer]:
        """The versions of the same time whose text a spreadsheet would have made this of."""
        return [
            version
            for version in self._record.versions.values()
            if version.time == saved.time
            and version.key not in self._file_keys
            and all(map(self._is_reformatted, saved.texts, version.texts))
        ]

    def _labels(self, row: SavedRow, written: PageAnswer | None) -> LabelNames:
        before = written.labels if written else ()
        return self._renamed(self._label_meant(cell, before) for cell in row.answer.labels)

    def _renamed(self, names: Iterable[str]) -> LabelNames:
        """The names that these classes have now."""
        renames = self._record.renames
        now = {name if name in self._classes else renames.get(name, name) for name in names}
        return tuple(sorted(now))

    def _label_meant(self, cell: str, before: LabelNames) -> str:
        """The label that a cell stands for, given those that the page wrote in it."""
        if cell in before:
            return cell
        for name in before:
            # A spreadsheet that makes 1.1 of 1.10 does so in every row. A person may not.
            is_everywhere = cell not in self._classes or name not in self._file_labels
            if is_everywhere and self._is_reformatted(cell, name):
                return name

        known = class_named(cell, sorted({*self._classes, *self._record.renames}))
        if known:
            return known
        alike = [name for name in self._classes if self._is_reformatted(cell, name)]
        return alike[0] if len(alike) == 1 else cell

    def _is_reformatted(self, cell: str, written: str) -> bool:
        """Whether a spreadsheet makes this of what was written: 7 of 007, or 2-Jan of 1-2."""
        if cell in (written, as_typed(written)):
            return True
        if self._saved.path.suffix != ".csv":
            return False
        if math.isclose(_number(cell), _number(written), rel_tol=1e-14):
            return True
        if cell in self._classes:
            return False
        if re.search("[?\ufffd]", cell) and not written.isascii():
            return is_damaged(cell, written)
        return bool(_LIKE_A_DATE.fullmatch(written) and _DATE.fullmatch(cell))

    def _deleted(self) -> list[PageAnswer]:
        """The answers whose rows were surely deleted on purpose.

        The newest rows are last, so an old copy or a cut file lacks only rows at its end. Of a
        file that was sorted, or that has lost most of its rows, nothing is sure.
        """
        positions = self._positions
        if self._saved.is_cut or not positions or positions != sorted(positions):
            return []

        missing = []
        for key, answer in self._record.answers.items():
            is_in_file = key in self._labels_by_key or answer.id in self._file_ids
            if not is_in_file and self._record.position[answer.id] < positions[-1]:
                missing.append(answer)
        return missing if len(missing) <= len(positions) else []


def _labels_in(answers: Iterable[PageAnswer]) -> set[str]:
    return set(chain.from_iterable(answer.labels for answer in answers))


def _is_changed_by_accident(text: str, written: str) -> bool:
    """Whether a spreadsheet has damaged a text. It cuts only a very long one, and a person any."""
    is_shortened = bool(text.strip()) and written.startswith(text.rstrip())
    return is_damaged(text) if is_shortened else is_damaged(text, written)


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        return math.nan
