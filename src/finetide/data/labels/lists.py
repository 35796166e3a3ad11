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


def cell_of(labels: Iterable[Any]) -> str:
    return json.dumps(sorted(set(map(str, labels))), ensure_ascii=False)


def literal(cell: str) -> Any:
    """The list, tuple, set or dict that a cell spells, or None."""
    cell = cell.strip()
    if cell in ("set()", "character(0)"):
        return []
    if call := _CALL.fullmatch(" ".join(cell.split("\n"))):
        cell = call[1]
    cell = re.sub(r"(?s)^c\((.*)\)$", r"[\1]", cell)
    if not cell.startswith(("[", "{", "(")):
        return None
    cell = _SCALAR.sub(lambda found: found[1] or found[2], cell)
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


def as_list(cell: str) -> list[str] | None:
    """A dict like {'spam': 1, 'rude': 0} lists the keys that it marks."""
    if cell.lstrip().startswith(FASTTEXT):
        return [label for label in re.split(rf"[\s,;|]*{FASTTEXT}", cell) if label]
    value = literal(cell)
    if value is not None and (numbers := _NUMBERS.fullmatch(cell.strip())):
        value = [number.strip() for number in numbers[1].split(",")]  # 1.10 is not 1.1
    if isinstance(value, dict):
        is_marks = all(mark in (0, 1) for mark in value.values())
        return [str(key) for key, mark in value.items() if mark] if is_marks else None
    if value is None:
        return None
    items = sorted(map(str, value)) if isinstance(value, set) else value
    return [re.sub(r"(?<=^[0-9])\.$", "", str(item)) for item in items if item is not None]


def is_broken_list(cell: str) -> bool:
    """As when a program has cut it short."""
    return re.match(r"""\s*[\[{(]\s*['"]""", cell) is not None and literal(cell) is None


def tag_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """Stack Exchange writes <a><b>. If no cell has two, they are classes like <none>."""
    if not all(_TAGS.fullmatch(cell.strip()) for cell in cells):
        return {}
    found = {cell: re.findall(r"<([^<>]+)>|\[([^\[\]]+)\]", cell) for cell in cells}
    if all(len(tags) == 1 for tags in found.values()):
        return {}
    return {cell: [angled or square for angled, square in tags] for cell, tags in found.items()}


def bare_lists(cells: Collection[str]) -> dict[str, list[str]]:
    """Spark writes [a, b] and PostgreSQL {a,b}. One cell alone could be a class like [bug]."""
    found = {cell: _BARE.fullmatch(cell.strip()) for cell in cells if cell.strip()}
    if not all(found.values()) or not any("," in cell and literal(cell) is None for cell in found):
        return {}
    items = re.compile(r'\s*"([^"]*)"|([^,]+)')
    return {
        cell: as_list(cell) or [a or b for a, b in items.findall(cell.strip()[1:-1])]
        for cell in found
    }
