"""Lists of labels in one cell, as Python, NumPy, R or a database prints them."""

import ast
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

FASTTEXT = "__label__"

_CALL = re.compile(r"(?:np\.|numpy\.)?(?:array|tensor|list|frozenset)\((.*?)(?:,\s*dtype=.*)?\)")
_INNER_ARRAY = re.compile(r"array\((\[[^\[\]]*\])(?:,\s*dtype=[^()]*)?\)\s*,?")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_SCALAR = re.compile(rf"(?:np|numpy)\.(?:\w+\(({_STRING}|[^()]*)\)|(True|False)_)")
_ITEM = rf"(?:{_STRING}|[-+.0-9e]++|True|False|nan)"
_SPACED = re.compile(rf"\[\s*(?:{_ITEM}(?:\s+|(?=\])))*\]")  # NumPy prints no commas
_NUMBERS = re.compile(r"[\[({]\s*(-?[0-9][0-9.]*(?:\s*,\s*-?[0-9][0-9.]*)+)\s*[\])}]")
_TAGS = re.compile(r"(?:<[^<>]+>\s*)+|(?:\[[^\[\]]+\]\s*)+")
_BARE = re.compile(r"\[([^\[\]]*)\]|\{([^{}]*)\}")
_BARE_ITEM = re.compile(r'\s*"([^"]*)"|([^,]+)')
_TAG = re.compile(r"<([^<>]+)>|\[([^\[\]]+)\]")
_FINAL_POINT = re.compile(r"(?<=^[0-9])\.$")  # NumPy prints 1.0 so


def cell_of(labels: Iterable[Any]) -> str:
    """One cell for some labels, which is the same in whatever order they come."""
    return json.dumps(sorted(set(map(str, labels))), ensure_ascii=False)


def literal(cell: str) -> Any:
    """The list, tuple, set or dict that a cell spells, or None."""
    cell = _without_call(cell.strip())
    if not cell.startswith(("[", "{", "(")):
        return None

    cell = _SCALAR.sub(lambda match: match[1] or match[2], cell)
    cell = _INNER_ARRAY.sub(r"\1,", cell)
    if _SPACED.fullmatch(cell):
        items = [item for item in re.findall(_ITEM, cell) if item != "nan"]
        if not any(item[0] in "'\"" for item in items):
            return items  # as they are spelled: 007 is not 7
        cell = f"[{', '.join(items)}]"

    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list | tuple | set | dict) else None
    return None


def _without_call(cell: str) -> str:
    """`[1, 2]` for NumPy's `array([1, 2])` or R's `c(1, 2)`."""
    if cell in ("set()", "character(0)"):
        return "[]"
    call = _CALL.fullmatch(cell.replace("\n", " "))
    if call:
        cell = call[1]
    return re.sub(r"(?s)^c\((.*)\)$", r"[\1]", cell)


def as_list(cell: str) -> list[str] | None:
    """The labels of a cell that is a list. A dict like {'spam': 1, 'rude': 0} marks its keys."""
    if cell.lstrip().startswith(FASTTEXT):
        return [label for label in re.split(rf"[\s,;|]*{FASTTEXT}", cell) if label]
    value = literal(cell)
    if value is None:
        return None

    numbers = _NUMBERS.fullmatch(cell.strip())
    if numbers:
        value = [number.strip() for number in numbers[1].split(",")]  # 1.10 is not 1.1
    if isinstance(value, dict):
        return _marked_keys(value)
    items = sorted(map(str, value)) if isinstance(value, set) else value
    return [_FINAL_POINT.sub("", str(item)) for item in items if item is not None]


def _marked_keys(marks: dict[Any, Any]) -> list[str] | None:
    if all(mark in (0, 1) for mark in marks.values()):
        return [str(key) for key, mark in marks.items() if mark]
    return None


def is_broken_list(cell: str) -> bool:
    """Whether a cell begins as a list and is none, as when a program has cut it short."""
    return re.match(r"""\s*[\[{(]\s*['"]""", cell) is not None and literal(cell) is None


def tag_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """The labels of cells like Stack Exchange's <a><b>. If none has two, they are classes."""
    if not all(_TAGS.fullmatch(cell.strip()) for cell in cells):
        return {}
    tags = {cell: _matches(_TAG, cell) for cell in cells}
    return tags if any(len(labels) > 1 for labels in tags.values()) else {}


def bare_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """The labels of cells like Spark's [a, b] or PostgreSQL's {a,b}. [bug] may be a class."""
    filled = [cell for cell in cells if cell.strip()]
    are_bracketed = all(_BARE.fullmatch(cell.strip()) for cell in filled)
    if not are_bracketed or not any("," in cell and literal(cell) is None for cell in filled):
        return {}
    return {cell: as_list(cell) or _matches(_BARE_ITEM, cell.strip()[1:-1]) for cell in filled}


def _matches(pattern: re.Pattern[str], text: str) -> list[str]:
    """Each match of a pattern that has two alternatives, each with a group."""
    return [first or second for first, second in pattern.findall(text)]
