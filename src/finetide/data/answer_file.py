"""The labelling page's answers: a plain file with a row for each text."""

import csv
import io
import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from finetide.data.corrections import BY, PRESENT, REASON, SUGGESTION, TEXTS, TIME
from finetide.data.splits import ordered_hash
from finetide.display.text import as_typed, inert
from finetide.errors import UserError
from finetide.system.files import replacing

FORMATS = (".jsonl", ".csv")
_NOTES = (REASON, BY, TIME, PRESENT, SUGGESTION)


@dataclass(frozen=True)
class Answer:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    reason: str
    by: str
    time: str
    present: str = ""  # the export's label, if this mends one
    suggestion: str = ""  # the model's, if it doubted the label and a person has looked


def is_answer_file(path: Path) -> bool:
    if path.suffix not in FORMATS or not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline()
    return not first or (BY.encode() in first and TIME.encode() in first)


class AnswerFile:
    """It is replaced as a whole, so no reader, crash or full disk ever meets half of one."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_multilabel = path, False
        self.answers: dict[int, Answer] = {}
        self._stamp: tuple[int, int] | None = None
        self._line = cache(self._line_of)
        self.refresh()

    def refresh(self) -> None:
        """Take in what another program has saved there meanwhile."""
        if not self.path.exists() or self._stamp == (stamp := self._stamp_now()):
            return
        csv.field_size_limit(2**31 - 1)
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                is_csv = self.path.suffix == ".csv"
                rows = csv.DictReader(file) if is_csv else map(json.loads, filter(str.strip, file))
                found = [self._answer_in(row, is_csv) for row in rows]
        except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
            raise UserError(
                f"{self.path} is not as the labelling page writes its answers ({error!r}), so it "
                "is left alone. Mend it, or give another file as --answers."
            ) from error
        self.answers, self._stamp = {ordered_hash(one.texts): one for one in found}, stamp

    def save(self, answers: dict[int, Answer]) -> None:
        """Once this returns, they are on disk. If it raises, nothing has changed."""
        lines = [self._line(one, self.is_multilabel) for one in answers.values()]
        if answers and self.path.suffix == ".csv":  # the mark is for Excel
            header = self._record(next(iter(answers.values())))
            lines.insert(0, "\ufeff".encode() + _csv_line(list(header)))
        with replacing(self.path) as draft, draft.open("wb") as file:
            file.write(b"".join(lines))
            file.flush()
            os.fsync(file.fileno())
        self.answers, self._stamp = answers, self._stamp_now()

    def _stamp_now(self) -> tuple[int, int]:
        return (stat := self.path.stat()).st_mtime_ns, stat.st_size

    def _record(self, one: Answer) -> dict[str, Any]:
        label = {"labels": one.labels} if self.is_multilabel else {"label": one.labels[0]}
        notes = (one.reason, one.by, one.time, one.present, one.suggestion)
        texts = dict(zip(TEXTS, one.texts, strict=False))
        return texts | label | dict(zip(_NOTES, notes, strict=True))

    def _line_of(self, answer: Answer, is_multilabel: bool) -> bytes:
        record = self._record(answer)
        if self.path.suffix != ".csv":
            return json.dumps(record, ensure_ascii=False).encode() + b"\n"
        if is_multilabel:
            record["labels"] = json.dumps(answer.labels, ensure_ascii=False)
        return _csv_line(list(map(inert, record.values())))

    def _answer_in(self, row: dict[str, Any], is_csv: bool) -> Answer:
        if unknown := row.keys() - {*TEXTS, *_NOTES, "label", "labels"}:
            raise KeyError(*unknown)  # the next save would lose that column
        row = {name: as_typed(cell) for name, cell in row.items()} if is_csv else row
        self.is_multilabel |= "labels" in row
        labels = row["labels"] if "labels" in row else [row["label"]]
        labels = json.loads(labels) if isinstance(labels, str) else labels
        texts = tuple(row[name] for name in TEXTS if name in row)
        return Answer(texts, tuple(map(str, labels)), *(row[name] for name in _NOTES))


def _csv_line(cells: list[str]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode()
