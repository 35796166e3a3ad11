"""The label that a correction gives, in the terms of the export's classes."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.corrections.reading import BETWEEN, NO_LABEL, Correction, as_cell, is_sent_out
from finetide.data.labels import numbers
from finetide.data.labels.spelling import (
    class_named,
    label_parts,
    lookalikes,
    map_setting,
    near_miss,
)
from finetide.data.labels.task import Labels
from finetide.errors import UserError
from finetide.system.text import counted, listed, quoted, set_flag

Meaning = tuple[str, ...] | float  # the classes, or the value
_UNWANTED = ""  # in place of a name to which `label_map` gives null


class Reader:
    """Reads answers in the terms of the export's classes, which grow by those that are new."""

    def __init__(self, labels: Labels, data: DataConfig) -> None:
        self._labels = labels
        self._data = data
        self._names = [*labels.names, *data.classes]
        self._cells: dict[str, Meaning] = {}

    def admit_classes(self, given: list[Correction]) -> None:
        """A new name needs a person's word: in data.classes, the page or a review file."""
        if self._labels.task == "regression":
            return
        reviews = {id(one.table): one.table for one in given}
        sent_out = {key for key, table in reviews.items() if is_sent_out(table)}
        for one in given:
            if one.is_from_page:
                self._names += self._unknown(one)
        # Of two new names that are nearly the same, the commoner is the class.
        typed = [(one, self._unknown(one)) for one in given if id(one.table) in sent_out]
        for name, _ in Counter(name for _, names in typed for name in names).most_common():
            if not class_named(name, self._names) and self._likeness(name):
                raise self._no_class(name, next(one for one, names in typed if name in names))
            self._names += [] if class_named(name, self._names) else [name]
        for one in given:
            for name in self._unknown(one):
                raise self._no_class(name, one)

    def _unknown(self, correction: Correction) -> list[str]:
        names = [name for name in self._typed(correction.answer) if not self._is_known(name)]
        if self._labels.task == "multilabel":
            return [name for name in names if name != NO_LABEL]
        return names

    def _is_known(self, name: str) -> bool:
        renames = self._data.label_map
        known = [*self._names, *renames, *filter(None, renames.values())]
        return class_named(name, self._names) is not None or class_named(name, known) is not None

    def _likeness(self, name: str) -> str | None:
        alike = (group[0] for group in lookalikes([*self._names, name]) if name in group)
        return next(alike, None) or near_miss(name, self._names)

    def _no_class(self, name: str, correction: Correction) -> UserError:
        meant = self._likeness(name)
        as_a_class = set_flag("data.classes", {**self._data.classes, name: ""})
        return UserError(
            f"{correction.place}: {quoted(name)} is none of the classes "
            f"({listed(map(quoted, dict.fromkeys(self._names)), 12)}). It may be:\n"
            f"  {f'a slip for {quoted(meant)}' if meant else 'another name for one'}. Mend it "
            f"there, or use {map_setting(self._data, {name: meant or 'CLASS'})}\n"
            f"  a new class, with {as_a_class}"
        )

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
        if self._labels.task == "multilabel" and names != {_UNWANTED}:
            return tuple(sorted(names - {NO_LABEL, _UNWANTED}))
        return tuple(names) if len(names) == 1 else None

    def _pieces(self, part: str) -> list[str]:
        if self._is_known(part):
            return [part]
        for mark in (f"[{BETWEEN}|]", ","):
            pieces = [piece.strip() for piece in re.split(mark, part) if piece.strip()]
            are_known = all(map(self._is_known, pieces))
            if pieces != [part] and (are_known or self._labels.task == "multilabel"):
                return [one for piece in pieces for one in self._pieces(piece)]
        return [part]

    def _name(self, label: str) -> str:
        # An answer is in the model's terms, so label_map is only for a name that has gone since.
        renames = self._data.label_map
        if not class_named(label, self._labels.names) and (old := class_named(label, renames)):
            label = (renames[old] or _UNWANTED).strip()
        return class_named(label, self._labels.names) or class_named(label, self._names) or label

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
        unwanted = {cell for cell, one in meanings.items() if one == (_UNWANTED,)}
        meanings = {cell: one for cell, one in meanings.items() if cell not in unwanted}
        sizes = Counter[str]()
        for cell, classes in meanings.items():
            sizes.update(dict.fromkeys(classes, counts[cell]))
        new = sorted(sizes.keys() - set(old.names))
        names = [name for name in old.names if name in sizes or name in declared] + new
        number = {name: index for index, name in enumerate(names)}
        lists = {cell: sorted(number[name] for name in one) for cell, one in meanings.items()}
        labels = replace(old, names=names, values=lists, unwanted=old.unwanted | unwanted)
        if old.task != "multilabel":
            values = {cell: indexes[0] for cell, indexes in lists.items()}
            labels = replace(
                labels, task="multiclass" if len(names) > 2 else "binary", values=values
            )
        new = [name for name in new if name not in self._data.classes]
        found = listed(f"{quoted(name)} ({counted(sizes[name], 'row')})" for name in new)
        warning = f"Corrections add classes that the export does not have: {found}."
        return labels, [warning] * bool(new)
