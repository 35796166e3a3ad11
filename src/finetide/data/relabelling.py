"""Applying corrections to an export's rows: mending labels, adding rows, reporting conflicts."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from finetide.config.data import DataConfig
from finetide.data import numbers, splits
from finetide.data.corrections import (
    AT_RANDOM,
    BETWEEN,
    NO_LABEL,
    SUSPECT,
    Correction,
    as_cell,
    is_from_page,
    read_corrections,
)
from finetide.data.dataset import CORRECTIONS
from finetide.data.labels import Labels, label_key, label_parts, near_miss, renames_of
from finetide.data.loading import Loaded
from finetide.data.readers.table import Table
from finetide.data.row_ids import is_damaged
from finetide.data.splits import IN_USE, looked_up
from finetide.display.text import counted, listed, quoted
from finetide.errors import UserError

LEAST_AT_RANDOM = 10
Meaning = tuple[str, ...] | float  # the classes, or the value


def relabel(
    found: Loaded, labels: Labels, paths: list[Path], data: DataConfig
) -> tuple[Loaded, Labels, list[int]]:
    """Also gives both hashes of each row that a person has answered.

    Rows that a review chose get `placed`, their split. Those that a model chose get `picked`, and
    those that were changed to its suggestion get `followed`.
    """
    in_use, reader = found.rows.filter(IN_USE), _Reader(labels, data)
    exported = dict(in_use.select("ordered", "cell").iter_rows())
    answers: dict[int, Correction] = {}
    disagreements, reading, notes = [], [], list[str]()
    given: list[Correction] = []
    for path in paths:
        own = list(read_corrections(path, found.text_names, ",".join(found.columns.label), notes))
        if path.stem.endswith(CORRECTIONS):
            reading.append(f"{path.name}: {counted(len(own), 'answer')} for data.corrections")
        given += own
    # The page shows what the other files say, so its answers are the later ones.
    given.sort(key=lambda one: is_from_page(one.table))
    for one in reader.without_typos(_as_sent(given, in_use, notes), notes):
        key = splits.ordered_hash(one.texts)
        if (earlier := answers.get(key)) and reader.answer(earlier) != reader.answer(one):
            disagreements.append(f"{one.place} and {earlier.place}")
        # A row that was added stays added, though it may come back as a suspect.
        answers[key] = replace(one, reason=earlier.reason) if earlier and _mends(one) else one

    gone = [one for key, one in answers.items() if key not in exported and _mends(one)]
    ids = (one.sent.hash for one in answers.values() if one.sent)
    reviewed = sorted({*answers, *ids, *(splits.hash_row(one.texts) for one in answers.values())})
    answers = {key: one for key, one in answers.items() if key in exported or not _mends(one)}
    cells, followed, overruled = {}, [], []
    for key, one in answers.items():
        answer, theirs = reader.answer(one), reader.exported(exported.get(key))
        if theirs not in (None, answer, reader.meaning(one.present)) and one.reason:
            overruled.append(one.place)
        is_changed = theirs not in (None, answer) or one.reason == AT_RANDOM
        if is_changed and answer == reader.meaning(one.suggestion):
            followed.append(key)
        cells[key] = reader.cell_for(answer)

    tables = found.tables + list({id(one.table): one.table for one in answers.values()}.values())
    rows = _with_added(found.rows, [answers[key] for key in answers if key not in exported], tables)
    # A pair and its reverse have their own labels, but one split.
    placed = {splits.hash_row(c.texts): split for c in answers.values() if (split := _split_for(c))}
    at_random = sum(split != "train" for split in placed.values())
    fewer = min(at_random, len(answers) - at_random)
    if exported.keys() <= answers.keys() and fewer < LEAST_AT_RANDOM:
        placed = {}  # there would be nothing to hold out, or to learn from
    is_undated = pl.lit(bool(data.time)) & (pl.col("row") >= len(found.rows))
    rows = rows.with_columns(
        cell=pl.coalesce(looked_up("ordered", cells), "cell"),
        placed=pl.coalesce(looked_up("hash", placed), pl.when(is_undated).then(pl.lit("train"))),
        followed=looked_up("ordered", dict.fromkeys(followed, True), pl.Boolean),
        picked=looked_up("ordered", {key: _is_picked(answers[key]) for key in answers}, pl.Boolean),
    )
    kept = rows.filter(IN_USE)["cell"]
    labels, warnings = reader.relabelled(Counter(kept.to_list()), found.declared)
    for what, places in (
        ("Corrections disagree, and the later one counts", disagreements),
        ("The export has another label than at the review, and the correction counts", overruled),
        ("Corrections are for rows that the export no longer has", [one.place for one in gone]),
    ):
        warnings += [f"{what}: {listed(places, 3)}."] * bool(places)
    reading, warnings = found.reading + reading, found.warnings + notes + warnings
    found = replace(found, rows=rows, tables=tables, reading=reading, warnings=warnings)
    return found, labels, reviewed


def _as_sent(given: list[Correction], rows: pl.DataFrame, warnings: list[str]) -> list[Correction]:
    """With the texts that a spreadsheet has cut or changed put back. Other texts stand."""
    ids = pl.Series([one.sent.hash for one in given if one.sent], dtype=pl.UInt64).implode()
    named = rows.filter(pl.col("hash").is_in(ids) | pl.col("ordered").is_in(ids))
    exported: dict[int, list[list[str]]] = {}
    for either, ordered, *texts in named.select("hash", "ordered", *splits.sides_of(rows)).rows():
        exported[either] = [texts, texts[::-1]]  # such an id, from release 0.2.0, has no order
        exported[ordered] = [texts]
    kept, rewritten, lost = [], [], []
    for one in given:
        sent = one.sent
        if not sent or sent.hash in (splits.ordered_hash(one.texts), splits.hash_row(one.texts)):
            kept.append(one)
            continue
        originals = exported.get(sent.hash) or ([sent.texts] if sent.texts else [])
        fitting = [texts for texts in originals if all(map(is_damaged, one.texts, texts))]
        if fitting and not one.is_copy:
            kept.append(replace(one, texts=fitting[0]))
        elif not originals and not one.is_copy and any(map(is_damaged, one.texts)):
            lost.append(one.place)
        else:
            kept.append(replace(one, sent=None, present="", suggestion="", reason=""))
            rewritten.append(one.place)
    for what, places in (
        ("Rows have another text than was sent out, and the answer is for that text", rewritten),
        ("Not used, as a spreadsheet has changed the text. Review the row again", lost),
    ):
        warnings += [f"{what}: {listed(places, 3)}."] * bool(places)
    return kept


def _mends(correction: Correction) -> bool:
    return correction.reason.casefold() == SUSPECT


def _is_picked(correction: Correction) -> bool:
    return correction.reason.casefold() not in ("", AT_RANDOM, SUSPECT)


def _split_for(correction: Correction) -> str | None:
    """Rows that were chosen for being hard would make any model look worse than it is."""
    if correction.reason.casefold() == AT_RANDOM:
        return ("validation", "test")[splits.hash_row(correction.texts) // 100 % 2]
    return "train" if _is_picked(correction) else None


def _with_added(rows: pl.DataFrame, added: list[Correction], tables: list[Table]) -> pl.DataFrame:
    numbers = {id(table): number for number, table in enumerate(tables)}
    records = [
        dict(zip(splits.sides_of(rows), one.texts, strict=True))
        | {"row": row, "idx": row, "line": one.line, "table": numbers[id(one.table)]}
        | {"split": "train", "is_malformed": False}
        for row, one in enumerate(added, len(rows))
    ]
    return pl.concat([rows, splits.with_hashes(pl.DataFrame(records, rows.schema))])


class _Reader:
    """Reads answers in the terms of the export's classes, which grow by those that are new."""

    def __init__(self, labels: Labels, data: DataConfig) -> None:
        self._labels = labels
        self._names = {label_key(name): name for name in labels.names}
        self._renames = renames_of(data)
        self._declared = list(data.classes)
        self._cells: dict[str, Meaning] = {}

    def without_typos(self, given: list[Correction], warnings: list[str]) -> list[Correction]:
        """Of two names that are nearly the same, the export's or else the commoner is the class."""
        if self._labels.task == "regression":
            return given
        known, typos = [*self._labels.names, *self._declared], {}
        typed = [[] if is_from_page(one.table) else self._typed(one.answer) for one in given]
        for name, _ in Counter(name for names in typed for name in names).most_common():
            if label_key(name) not in self._renames and (meant := near_miss(name, known)):
                place = next(one.place for one, n in zip(given, typed, strict=True) if name in n)
                typos[name] = f"{quoted(name)} for {quoted(meant)}, first in {place}"
            else:
                known.append(name)
        warnings += [
            f"Not used, as they look like typos: {listed(typos.values())}. Mend them there or "
            "with data.label_map. If one is a class of its own, name it in data.classes."
        ] * bool(typos)
        return [one for one, names in zip(given, typed, strict=True) if not typos.keys() & names]

    def _typed(self, cell: str) -> list[str]:
        return [piece for part in label_parts(cell) for piece in self._pieces(part)]

    def exported(self, cell: str | None) -> Meaning | None:
        if (value := self._labels.values.get(cell or "")) is None or isinstance(value, float):
            return value
        indexes = value if isinstance(value, list) else [value]
        return tuple(sorted(self._labels.names[index] for index in indexes))

    def answer(self, correction: Correction) -> Meaning:
        if (meaning := self.meaning(correction.answer)) is None:
            wanted = "one class" if self._labels.names else "a number, such as 2.5"
            raise UserError(
                f"{correction.place}: the answer {quoted(correction.answer)} is not {wanted}. "
                "Mend it, or leave it blank."
            )
        return meaning

    def meaning(self, cell: str) -> Meaning | None:
        if not label_parts(cell):
            return None
        if self._labels.task == "regression":
            return numbers.parse_all(Counter([cell]), "your label", None).get(cell)
        names = set(map(self._name, self._typed(cell)))
        if self._labels.task == "multilabel":
            return tuple(sorted(names - {NO_LABEL}))
        return tuple(names) if len(names) == 1 else None

    def _pieces(self, part: str) -> list[str]:
        if label_key(part) in self._names or part in self._declared:
            return [part]
        for mark in (f"[{BETWEEN}|]", ","):
            pieces = [piece.strip() for piece in re.split(mark, part) if piece.strip()]
            are_known = all(label_key(piece) in self._names for piece in pieces)
            if pieces != [part] and (are_known or self._labels.task == "multilabel"):
                return [one for piece in pieces for one in self._pieces(piece)]
        return [part]

    def _name(self, label: str) -> str:
        # An answer is in the model's terms, so label_map is only for a name that has gone since.
        if label_key(label) not in self._names:
            label = self._renames.get(label_key(label), label)
        return self._names.setdefault(label_key(label), label)

    def cell_for(self, meaning: Meaning) -> str:
        cell = f"{as_cell(meaning if isinstance(meaning, float) else list(meaning))} (corrected)"
        self._cells[cell] = meaning
        return cell

    def relabelled(self, counts: Counter[str], declared: list[str]) -> tuple[Labels, list[str]]:
        """The labels of the rows as they are now. A class whose rows were all mended is gone."""
        old = self._labels
        every = {cell: self._cells.get(cell, self.exported(cell)) for cell in counts}
        meanings: dict[str, Any] = {cell: one for cell, one in every.items() if one is not None}
        if old.task == "regression":
            return replace(old, values=meanings), []
        sizes = Counter[str]()
        for cell, classes in meanings.items():
            sizes.update(dict.fromkeys(classes, counts[cell]))
        new = sorted(sizes.keys() - set(old.names))
        names = [name for name in old.names if name in sizes or name in declared] + new
        number = {name: index for index, name in enumerate(names)}
        lists = {cell: sorted(number[name] for name in one) for cell, one in meanings.items()}
        labels = replace(old, names=names, values=lists)
        if old.task != "multilabel":
            values = {cell: indexes[0] for cell, indexes in lists.items()}
            labels = replace(
                labels, task="multiclass" if len(names) > 2 else "binary", values=values
            )
        new = [name for name in new if name not in self._declared]
        found = listed(f"{quoted(name)} ({counted(sizes[name], 'row')})" for name in new)
        warning = (
            f"Corrections add classes that the export does not have: {found}. "
            "If one is a typo or an old name, map it with data.label_map."
        )
        return labels, [warning] * bool(new)
