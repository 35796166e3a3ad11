"""Telling a person's edits of the answers file from an old copy, and from a spreadsheet's changes.

Each row names the version of an answer that the page wrote there. A row that still says what that
version says is no edit, however old it is.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from finetide.data.answers import answer_record as events
from finetide.data.answers.answer_record import Answer, AnswerRecord, Edit, Event, Labels
from finetide.data.answers.answer_rows import Row, Saved, unreadable
from finetide.data.corrections.reading import EDITOR
from finetide.data.corrections.row_ids import is_damaged
from finetide.data.labels.spelling import class_named, label_key, near_miss
from finetide.errors import UserError
from finetide.system.text import as_typed, counted, quoted

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LIKE_A_DATE = re.compile(rf"(?i)\d+([-/.:]\d+){{1,2}}|{_MONTH}\w*[- ]?\d+|\d+[- ]{_MONTH}\w*")
_DATE = re.compile(rf"(?i)\d+([-/.:]\d+){{2}}.*|\d+[-. ]+{_MONTH}(-\d+)?|{_MONTH}[- ]\d+")


class Edits:
    """What a saved file changes in the record."""

    def __init__(
        self, saved: Saved, record: AnswerRecord, classes: Iterable[str], time: str
    ) -> None:
        self._saved = saved
        self._record = record
        self._time = time
        self._classes = {*classes, *(n for one in record.answers.values() for n in one.labels)}
        self._keys = {row.answer.key for row in saved.rows}
        self._spellings = {name for row in saved.rows for name in row.answer.labels}
        self._ids = dict.fromkeys(row.answer.id for row in saved.rows)
        self._positions = [record.position[one] for one in self._ids if one in record.position]
        self._said: dict[int, Labels | None] = {}  # by row: what the file gives it
        self._rows_put_right = 0  # whose text or label does not count as it stands there
        self.events: list[Event] = []
        several = next((row for row in saved.rows if row.is_multilabel), None)
        if several and not record.is_multilabel:
            if record.answers:
                raise unreadable(saved.path, several.line, "it has 'labels' in place of 'label'")
            self.events.append({"event": "multilabel"})
        for row in saved.rows:
            self._take(row)
        self.events += map(events.deleted, self._deleted())

    def notice(self) -> str:
        """What a person may not expect of this save. Ask once the record has the events."""
        name, sentences = self._saved.path.name, []
        now = {key: answer.labels for key, answer in self._record.answers.items()}
        if overruled := sum(self._said.get(key) != now.get(key) for key in now | self._said):
            sentences.append(
                f"{name} was saved without {counted(overruled, 'answer')}, or with older ones. "
                "They are put back. To take an answer back there, clear its label."
            )
        if self._rows_put_right:
            sentences.append(
                f"In {counted(self._rows_put_right, 'row')} of {name}, a cell has a class's "
                "former name, or looks like a spreadsheet's work, as 7 for 007. It is put back."
            )
        if deleted := sum(event["event"] == "deleted" for event in self.events):
            sentences.append(f"Deleting rows of {name} took back {counted(deleted, 'answer')}.")
        return " ".join(sentences)

    def _take(self, row: Row) -> None:
        written, key = self._as_written(row), row.answer.key
        is_known = written or key in self._record.history
        if row.may_be_cut and is_known and key not in self._said:  # the page writes no text twice
            return
        about = written or row.answer
        labels = None if row.is_cleared else self._labels(row, written)
        if not written:
            self._take_new(row, labels)
        elif self._is_edit(written, labels):
            self._take_edit(row, written, labels)
        elif written.id in self._record.deleted and labels == self._renamed(written.labels):
            self.events.append(events.answered(replace(written, labels=labels)))
        self._said[about.key] = labels
        is_as_typed = set(map(label_key, labels or ())) == set(map(label_key, row.answer.labels))
        self._rows_put_right += about.texts != row.answer.texts or not is_as_typed

        before = self._record.own_columns.get(about.key, {})
        cells = {name: cell for name, cell in (before | row.own_cells).items() if cell != ""}
        if cells != before:
            self.events.append({"event": "own columns", "texts": about.texts, "cells": cells})

    @property
    def _copy(self) -> int:
        """Which copy of the file this is, by the newest answer in it."""
        return max(self._positions, default=-1)

    def _is_edit(self, written: Answer, labels: Labels | None) -> bool:
        """An editor may save its copy many times, while the page goes on."""
        last = self._record.last_edit.get(written.id, Edit(written.labels, self._copy))
        if labels == (last.labels and self._renamed(last.labels)):
            return False
        # Only the copy that was edited can take the edit back. Any other never had it.
        return labels != self._renamed(written.labels) or last.copy == self._copy

    def _take_edit(self, row: Row, written: Answer, labels: Labels | None) -> None:
        if labels is None:
            event = events.withdrawn(written.texts)
        else:
            self._check_encoding(row, labels)
            self._check_spelling(row, labels)
            by = EDITOR if row.answer.by in (written.by, "") else row.answer.by
            event = events.answered(replace(written, labels=labels, by=by, time=self._time))
        self.events.append(event | {"edit of": written.id, "copy": self._copy})

    def _take_new(self, row: Row, labels: Labels | None) -> None:
        """A row that a person has typed, or one of another file, such as that of release 0.3.0."""
        answer = row.answer
        present = self._record.answers.get(answer.key)
        if present and answer.id in self._record.versions:  # its notes are those of another row
            answer = replace(present, by=EDITOR, time=self._time)
        is_older = present and answer.time.startswith("20") and answer.time < present.time
        if is_older or (present and labels == present.labels):
            return
        if labels is None:
            self.events += [events.withdrawn(answer.texts)] if present else []
            return
        if not all(text.strip() for text in answer.texts):
            raise unreadable(self._saved.path, row.line, "there is a label, but no text")
        other = next(iter(self._record.answers.values()), self._saved.rows[0].answer)
        if len(answer.texts) != len(other.texts):
            raise unreadable(self._saved.path, row.line, "some rows are pairs and some are not")
        self._check_encoding(row, labels)
        if not row.answer.time:  # else a page wrote it, which has asked already
            self._check_spelling(row, labels)
        self.events.append(events.answered(replace(answer, labels=labels)))

    def _check_encoding(self, row: Row, labels: Labels) -> None:
        if any("\ufffd" in name for name in set(labels) - self._classes):
            raise unreadable(self._saved.path, row.line, "the label was not saved as UTF-8")

    def _check_spelling(self, row: Row, labels: Labels) -> None:
        for name in sorted(set(labels) - self._classes):
            if alike := near_miss(name, sorted(self._classes)):
                raise UserError(
                    f"{self._saved.path}, line {row.line}: {quoted(name)} is no class, but nearly "
                    f"{quoted(alike)}, so the file is left alone. Mend that line. If it is "
                    "another class, make it in the page, or with `finetide label --class`."
                )

    def _as_written(self, row: Row) -> Answer | None:
        """The version that the page wrote in this row, if it wrote the row."""
        found, record = row.answer, self._record
        if named := record.versions.get(found.id):
            if named.key == found.key:
                return named
            # If its text stands in another row, this one was copied, or sorted without its id.
            if named.key not in self._keys and all(
                map(_is_changed_by_accident, found.texts, named.texts)
            ):
                return named
        versions = [one for one in record.history.get(found.key, ()) if one.time == found.time]
        if not versions and found.time and not named:
            versions = [
                one
                for one in record.versions.values()
                if one.time == found.time
                and one.key not in self._keys
                and all(map(self._is_reformatted, found.texts, one.texts))
            ]
        unchanged = [one for one in versions if one.labels == found.labels]
        return (unchanged or versions)[-1] if versions else None

    def _labels(self, row: Row, written: Answer | None) -> Labels:
        before = written.labels if written else ()
        return self._renamed(self._spelled_as(cell, before) for cell in row.answer.labels)

    def _renamed(self, names: Iterable[str]) -> Labels:
        """By the names that these classes have now."""
        renames = self._record.renames
        return tuple(sorted({n if n in self._classes else renames.get(n, n) for n in names}))

    def _spelled_as(self, cell: str, before: Labels) -> str:
        """The label that a cell stands for, given those that the page wrote in it."""
        if cell in before:
            return cell
        for name in before:
            # A spreadsheet that makes 1.1 of 1.10 does so in every row. A person may not.
            is_everywhere = cell not in self._classes or name not in self._spellings
            if is_everywhere and self._is_reformatted(cell, name):
                return name
        if known := class_named(cell, sorted({*self._classes, *self._record.renames})):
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

    def _deleted(self) -> list[Answer]:
        """The answers whose rows were surely deleted on purpose.

        The newest rows are last, so an old copy or a cut file lacks only rows at its end. Of a
        file that was sorted, or that has lost most of its rows, nothing is sure.
        """
        positions = self._positions
        if self._saved.is_cut or not positions or positions != sorted(positions):
            return []
        missing = [
            answer
            for key, answer in self._record.answers.items()
            if key not in self._said and answer.id not in self._ids
            if self._record.position[answer.id] < positions[-1]
        ]
        return missing if len(missing) <= len(positions) else []


def _is_changed_by_accident(text: str, written: str) -> bool:
    """A spreadsheet cuts only a very long text. Any other was shortened by a person."""
    is_shortened = bool(text.strip()) and written.startswith(text.rstrip())
    return is_damaged(text) if is_shortened else is_damaged(text, written)


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        return math.nan
