"""The label that a correction gives, in the terms of the data's classes."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.corrections.correction_files import LabelCorrection
from finetide.data.labels import numbers, paths
from finetide.data.labels.spelling import (
    class_named,
    label_key,
    label_parts,
    lookalikes,
    map_setting,
    near_miss,
)
from finetide.data.labels.task import Labels
from finetide.data.review_format import BETWEEN, NO_LABEL, as_cell, is_sent_out
from finetide.errors import UserError
from finetide.spec import PATH_SEPARATOR
from finetide.system.text import counted, listed, quoted, set_flag

Meaning = tuple[str, ...] | float  # the classes, or the value
_UNWANTED = ""  # in place of a name to which `label_map` gives null


class AnswerReader:
    """Reads answers in the terms of the data's classes, which grow by those that are new."""

    def __init__(self, labels: Labels, data: DataConfig) -> None:
        self._labels = labels
        self._data = data
        self._names = [*labels.names, *data.classes]
        self._has_paths = bool(data.levels) or paths.are_paths(self._names)
        self._corrected_cells: dict[str, Meaning] = {}

    def admit_classes(self, corrections: list[LabelCorrection]) -> None:
        """A new class needs a person's word: in data.classes, on the page or in a review file."""
        if self._labels.task == "regression":
            return
        for correction in corrections:
            if correction.is_from_page:
                self._names += self._unknown(correction)

        tables = {id(correction.table): correction.table for correction in corrections}
        review_files = {key for key, table in tables.items() if is_sent_out(table)}
        self._admit_typed([answer for answer in corrections if id(answer.table) in review_files])

        for correction in corrections:
            unknown = self._unknown(correction)
            if unknown:
                raise self._no_class(unknown[0], correction, corrections)

    def _admit_typed(self, corrections: list[LabelCorrection]) -> None:
        """Admit the names typed into review files, unless they may be slips."""
        uses = Counter[str]()
        first_use: dict[str, LabelCorrection] = {}
        for correction in corrections:
            for name in self._unknown(correction):
                uses[name] += 1
                first_use.setdefault(name, correction)

        # Of two new names that are nearly the same, the commoner is the class.
        for name, _ in uses.most_common():
            if class_named(name, self._names):
                continue
            if self._similar_class(name) or (self._has_paths and paths.has_gap(name)):
                raise self._no_class(name, first_use[name], [])
            self._names.append(name)

    def _unknown(self, correction: LabelCorrection) -> list[str]:
        names = [
            name for name in self._names_in_cell(correction.answer) if not self._is_known(name)
        ]
        if self._labels.task == "multilabel":
            return [name for name in names if name != NO_LABEL]
        return names

    def _is_known(self, name: str) -> bool:
        renames = self._data.label_map
        known = [*self._names, *renames, *filter(None, renames.values())]
        return class_named(name, self._names) is not None or class_named(name, known) is not None

    def _similar_class(self, name: str) -> str | None:
        alike = (group[0] for group in lookalikes([*self._names, name]) if name in group)
        return next(alike, None) or self._path_ending_in(name) or near_miss(name, self._names)

    def _path_ending_in(self, name: str) -> str | None:
        """A path whose first levels a person may have left out."""
        if not self._has_paths:
            return None
        ending = label_key(PATH_SEPARATOR.join(filter(None, paths.parts_of(name))))
        endings = (path for path in self._names if label_key(path).endswith(f"> {ending}"))
        return next(endings, None)

    def _no_class(
        self, name: str, correction: LabelCorrection, others: list[LabelCorrection]
    ) -> UserError:
        """It names the others' unknown classes too, so that one edit of the config will do."""
        meant = self._similar_class(name)
        mistake = f"a slip for {quoted(meant)}" if meant else "another name for one"
        as_a_class = set_flag("data.classes", {**self._data.classes, name: ""})
        more = {unknown for other in others for unknown in self._unknown(other)} - {name}
        about_more = f"\nThe same goes for {listed(map(quoted, sorted(more)), 12)}." if more else ""
        return UserError(
            f"{correction.place}: {quoted(name)} is none of the classes "
            f"({listed(map(quoted, dict.fromkeys(self._names)), 12)}). It may be:\n"
            f"  {mistake}. Mend it "
            f"there, or use {map_setting(self._data, {name: meant or 'CLASS'})}\n"
            f"  a new class, with {as_a_class}{about_more}"
        )

    def _names_in_cell(self, cell: str) -> list[str]:
        return [piece for part in label_parts(cell) for piece in self._pieces(part)]

    def exported(self, cell: str | None) -> Meaning | None:
        """What a label cell of the data means."""
        value = self._labels.values.get(cell or "")
        if value is None or isinstance(value, float):
            return value
        indexes = value if isinstance(value, list) else [value]
        return tuple(sorted(self._labels.names[index] for index in indexes))

    def answer(self, correction: LabelCorrection) -> Meaning:
        """What a correction's answer means. Stops if it is no label."""
        meaning = self.meaning(correction.answer)
        if meaning is None:
            wanted = "one class" if self._labels.names else "a number, such as 2.5"
            raise UserError(
                f"{correction.place}: the answer {quoted(correction.answer)} is not {wanted}. "
                "Mend it, or leave it blank."
            )
        return meaning

    def meaning(self, cell: str) -> Meaning | None:
        """What a cell of a corrections file means, if it is a label."""
        if not label_parts(cell):
            return None
        if self._labels.task == "regression":
            return numbers.parse_all(Counter([cell]), "your label", None).get(cell)
        names = set(map(self._name, self._names_in_cell(cell)))
        if self._labels.task == "multilabel" and names != {_UNWANTED}:
            return tuple(sorted(names - {NO_LABEL, _UNWANTED}))
        return tuple(names) if len(names) == 1 else None

    def _pieces(self, part: str) -> list[str]:
        """The names in what a person typed, which may be several with marks between them."""
        if self._is_known(part):
            return [part]
        if self._has_paths and self._labels.task != "multilabel":
            return [paths.as_path(part)]
        for mark in (f"[{BETWEEN}|]", ","):
            pieces = [piece.strip() for piece in re.split(mark, part) if piece.strip()]
            are_known = all(map(self._is_known, pieces))
            if pieces != [part] and (are_known or self._labels.task == "multilabel"):
                return [name for piece in pieces for name in self._pieces(piece)]
        return [part]

    def _name(self, label: str) -> str:
        # An answer is in the model's terms, so label_map is only for a name that has gone since.
        renames = self._data.label_map
        old_name = class_named(label, renames)
        if old_name and not class_named(label, self._labels.names):
            label = (renames[old_name] or _UNWANTED).strip()
        return class_named(label, self._labels.names) or class_named(label, self._names) or label

    def cell_for(self, meaning: Meaning) -> str:
        """A label cell for a corrected row, unlike any that the data has."""
        label = meaning if isinstance(meaning, float) else list(meaning)
        cell = f"{as_cell(label)} (corrected)"
        self._corrected_cells[cell] = meaning
        return cell

    def relabelled(self, counts: Counter[str], declared: list[str]) -> tuple[Labels, list[str]]:
        """The labels of the rows as they are now, and a warning if there are new classes."""
        old = self._labels
        meanings: dict[str, Any] = {}
        unwanted = set(old.unwanted)
        for cell in counts:
            meaning = self._corrected_cells.get(cell, self.exported(cell))
            if meaning == (_UNWANTED,):
                unwanted.add(cell)
            elif meaning is not None:
                meanings[cell] = meaning
        if old.task == "regression":
            return replace(old, values=meanings), []

        sizes = Counter[str]()
        for cell, classes in meanings.items():
            sizes.update(dict.fromkeys(classes, counts[cell]))
        # A class whose rows were all corrected is gone.
        kept = [name for name in old.names if name in sizes or name in declared]
        new = sorted(sizes.keys() - set(old.names))

        labels = replace(old, unwanted=unwanted).with_classes(kept + new, meanings)
        return labels, self._about_new_classes({name: sizes[name] for name in new})

    def _about_new_classes(self, sizes: dict[str, int]) -> list[str]:
        unannounced = [
            f"{quoted(name)} ({counted(rows, 'row')})"
            for name, rows in sizes.items()
            if name not in self._data.classes
        ]
        if not unannounced:
            return []
        return [f"Corrections add classes that the export does not have: {listed(unannounced)}."]
