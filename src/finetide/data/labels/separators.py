"""Whether a cell such as `billing;login` is one class or several labels."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

from finetide.config.data import DataConfig
from finetide.data.labels import numbers
from finetide.data.labels.spelling import label_key, tidied
from finetide.data.readers import names
from finetide.errors import UserError
from finetide.system.text import listed, quoted

COMMAS = (",", "，", "、", "،")
LIST_MARKS = (*COMMAS, ";", "；", "|")
WORD_MARKS = ("_", "-", ":", " ")  # these mostly stand within a name

CellReading = Literal["one", "several", "either"]  # labels in a cell; the file may allow either
Mix = tuple[str, ...]  # the keys of a cell's parts


def find(counts: Mapping[str, int], column: str, data: DataConfig) -> str | None:
    """What stands between several labels in one cell, if anything does."""
    if data.task not in (None, "multilabel"):
        return None
    if data.label_separator:
        return data.label_separator

    uses = {mark: sum(mark in cell for cell in counts) for mark in LIST_MARKS}
    if data.task and any(uses.values()):
        return max(uses, key=uses.__getitem__)

    # A point belongs to a number or a path.
    signs = set(re.findall(r"[^\w.\r]", "".join(counts))) - {*LIST_MARKS, *WORD_MARKS}
    marks = (*LIST_MARKS, *sorted(signs), " and ", *WORD_MARKS)
    readings = {mark: _reading(counts, mark, column, data) for mark in marks}
    for mark in marks:
        if readings[mark] == "several":
            return mark
    for mark in marks:
        if readings[mark] == "either":
            raise _two_readings(counts, mark, column)
    return None


def cut(counts: Mapping[str, int], mark: str, data: DataConfig) -> dict[str, list[str]]:
    """The labels of each cell."""
    cells = {cell: cell.split(mark) for cell in counts}
    if mark in LIST_MARKS and not data.label_separator:
        cells = _with_options_whole(cells, mark, counts)
    return {cell: tidied(parts) for cell, parts in cells.items()}


def require_one_separator(labels: set[str], mark: str, column: str) -> None:
    """Stop where `a,b` would be a label of its own beside `a;b`."""
    known = set(map(label_key, labels))
    for label in sorted(labels):
        parts = tidied(re.split("[,;|]", label_key(label)))
        if len(parts) > 1 and known.issuperset(parts):
            raise UserError(
                f"In {quoted(column)}, {quoted(mark)} stands between labels, and {quoted(label)} "
                "may be one label or several. If it is several, write it with the same separator. "
                f"If it is one, use {_setting(mark)}."
            )


def _reading(counts: Mapping[str, int], mark: str, column: str, data: DataConfig) -> CellReading:
    """Whether the cells that have a mark hold one label or several."""
    marked = [cell for cell in counts if mark in cell]
    if not marked:
        return "one"
    # doccano joins labels with a #, which also begins a hashtag and ends C#.
    if mark == "#" and not all(re.search(r"^[^#]*\S#\w", cell) for cell in marked):
        return "one"
    mixes = {tuple(map(label_key, parts)) for parts in cut(counts, mark, data).values() if parts}
    if all(len(mix) == 1 for mix in mixes):
        return "one"

    if all(map(numbers.is_number, marked)):
        return "one" if data.decimal else _reading_in_numbers(mixes, mark, counts, column)
    if mark not in (*LIST_MARKS, "#"):
        return _reading_at_other_mark(mixes, mark, column)
    reading = _reading_at_list_mark(mixes, mark, column)
    return "several" if data.task and reading == "either" else reading


def _reading_in_numbers(
    mixes: set[Mix], mark: str, counts: Mapping[str, int], column: str
) -> CellReading:
    if mark == "," and numbers.are_lists(counts, column):
        return "several"
    # 101,205 may be two codes if those also stand alone. 4,5 is half a star.
    are_codes = any(len(mix[-1]) > 2 for mix in _combinations(mixes))
    return "either" if are_codes and _are_mixed(mixes) else "one"


def _reading_at_list_mark(mixes: set[Mix], mark: str, column: str) -> CellReading:
    """Labels come alone and in many mixes. The parts of a name keep their places."""
    is_plural = names.leaf(column) in names.SEVERAL_LABELS and mark != "#"
    firsts = {mix[0] for mix in mixes}
    parts_move = any(not firsts.isdisjoint(mix[1:]) for mix in mixes)
    if len(set(map(len, mixes))) == 1:
        return "either" if parts_move or is_plural else "one"  # one: FOOD#PRICES, FOOD#QUALITY

    shared = _share_in_other_cells(mixes)
    if parts_move and (shared > 0.5 or is_plural):
        return "several"
    if is_plural:  # names have commas, too
        return "either" if mark in COMMAS or (shared and _is_tree(mixes)) else "several"
    return _reading_of_fixed_parts(mixes, mark, shared)


def _reading_of_fixed_parts(mixes: set[Mix], mark: str, shared: float) -> CellReading:
    """For parts that keep their places, or of which only a small share comes in other cells."""
    if shared <= 0.5:
        return "either" if _combinations(mixes) else "one"
    alone = {mix[0] for mix in mixes if len(mix) == 1}
    joined = [mix for mix in mixes if len(mix) > 1]
    if any(mix[0] in alone for mix in joined):
        return "either" if mark in COMMAS or _is_tree(mixes) else "several"
    are_qualified = mark in (*COMMAS, "#") and len(set(map(len, joined))) == 1  # "Arm, other"
    return "one" if are_qualified else "either"


def _reading_at_other_mark(mixes: set[Mix], mark: str, column: str) -> CellReading:
    """No format lists labels with such a mark, so the file can only raise the question."""
    least = 2 if mark in WORD_MARKS else 1  # Science Fiction may stand beside Science and Fiction
    if len(_combinations(mixes)) >= least and _are_mixed(mixes):
        return "either"
    are_tags = mark == " " and names.leaf(column) == "tags"
    return "either" if are_tags and _share_in_other_cells(mixes) > 0.5 else "one"


def _share_in_other_cells(mixes: set[Mix]) -> float:
    """Of the parts that stand with others, the share that also comes in a different cell."""
    uses = Counter(part for mix in mixes for part in set(mix))
    mixed = {part for mix in mixes if len(mix) > 1 for part in mix}
    return sum(uses[part] > 1 for part in mixed) / len(mixed)


def _combinations(mixes: set[Mix]) -> list[Mix]:
    """The cells of several parts, each of which also stands alone."""
    alone = {mix[0] for mix in mixes if len(mix) == 1}
    return [mix for mix in mixes if len(set(mix)) > 1 and alone.issuperset(mix)]


def _are_mixed(mixes: set[Mix]) -> bool:
    """Whether at least half of the cells of several parts are such combinations."""
    return 2 * len(_combinations(mixes)) >= sum(len(mix) > 1 for mix in mixes)


def _is_tree(mixes: set[Mix]) -> bool:
    """Whether each part always follows the same ones, as in a path of classes."""
    paths = {mix[: depth + 1] for mix in mixes for depth in range(len(mix))}
    return len(paths) == len({path[-1] for path in paths})


def _two_readings(counts: Mapping[str, int], mark: str, column: str) -> UserError:
    marked = [cell for cell in counts if len(tidied(cell.split(mark))) > 1]
    example = max(marked, key=counts.__getitem__)
    parts = listed(map(quoted, tidied(example.split(mark))))
    return UserError(
        f"In {quoted(column)}, {quoted(example)} may be one class, or several labels: {parts}. "
        f"For one class, use --set data.task=multiclass. For several, use {_setting(mark)}."
    )


def _setting(mark: str) -> str:
    value = "space" if mark == " " else json.dumps(mark, ensure_ascii=False)
    return f"--set {shlex.quote(f'data.label_separator={value}')}"


def _with_options_whole(
    cells: dict[str, list[str]], mark: str, counts: Mapping[str, int]
) -> dict[str, list[str]]:
    """Forms join the chosen options with ", " though an option may be "Bills, refunds"."""
    neighbours = _Neighbours(cells, counts)
    options = {cell: parts[:1] for cell, parts in cells.items()}
    for cell, parts in cells.items():
        for first, second in pairwise(parts):
            if neighbours.are_one_option(first, second):
                options[cell][-1] += mark + second
            else:
                options[cell].append(second)
    return options


class _Neighbours:
    """Which parts stand before and after each part, in all the cells of a column."""

    def __init__(self, cells: dict[str, list[str]], counts: Mapping[str, int]) -> None:
        self._counts = counts
        self._before: dict[str, set[str]] = defaultdict(set)
        self._after: dict[str, set[str]] = defaultdict(set)
        self._cells_with: dict[str, set[str]] = defaultdict(set)
        for cell, parts in cells.items():
            for first, second in pairwise(["", *map(label_key, parts), ""]):
                self._after[first].add(second)
                self._before[second].add(first)
                self._cells_with[second].add(cell)

    def are_one_option(self, first: str, second: str) -> bool:
        left = label_key(first)
        right = label_key(second)
        is_words = second.startswith(" ") and any(map(str.isalpha, right))
        if self._before[right] != {left} or not is_words:
            return False

        cells = self._cells_with[right]
        is_seen_often = len(cells) > 1 or sum(self._counts[cell] for cell in cells) >= 5
        is_mid_phrase = second.split()[0].islower() and all(cell[:1].isupper() for cell in cells)
        return is_mid_phrase or (self._after[left] == {right} and is_seen_often)
