"""A table's values as Python has them, with lists that were spread over columns made whole."""

from typing import Any

from finetide.data.readers.lists import literal
from finetide.data.readers.table import Table


def values(table: Table, name: str) -> list[Any]:
    """A column's values, which are all None if the table lacks it."""
    if name not in table.columns:
        return [None] * table.cells.num_rows
    return list(table.columns[name].to_pylist())


def lists_at(table: Table, path: str) -> list[list[Any]]:
    """Each row's list at a path, whether it is one cell or was spread over `path.0` and so on."""
    lists = []
    for cell, parts in zip(values(table, path), _spread_parts(table, path), strict=True):
        if parts:
            value = _with_lists(parts)
        elif isinstance(cell, str):
            value = literal(cell)
        else:
            value = cell
        lists.append(list(value) if isinstance(value, list | tuple) else [])
    return lists


def _spread_parts(table: Table, path: str) -> list[dict[str, Any]]:
    """Each row's cells below `path.0`, `path.1` and so on, as nested objects."""
    rows: list[dict[str, Any]] = [{} for _ in range(table.cells.num_rows)]
    for name in table.columns:
        steps = name.removeprefix(f"{path}.").split(".")
        if name.startswith(f"{path}.") and steps[0].isdecimal():
            for row, value in zip(rows, values(table, name), strict=True):
                if value is not None:
                    _put(row, steps, value)
    return rows


def _put(into: Any, steps: list[str], value: Any) -> None:
    for step in steps[:-1]:
        into = into.setdefault(step, {})
        if not isinstance(into, dict):  # a key with a dot in it, beside one without
            return
    into[steps[-1]] = value


def _with_lists(value: Any) -> Any:
    """Turn each object whose keys are numbers back into a list."""
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}
