"""A table's values as Python has them, with lists that were spread over columns made whole."""

from typing import Any

from finetide.data.labels.lists import literal
from finetide.data.readers.table import Table


def values(table: Table, name: str) -> list[Any]:
    if name not in table.columns:
        return [None] * table.cells.num_rows
    return list(table.columns[name].to_pylist())


def lists_at(table: Table, path: str) -> list[list[Any]]:
    """Each row's list at a path, whether it is one cell or was spread over `path.0` and so on."""
    spread: list[dict[str, Any]] = [{} for _ in range(table.cells.num_rows)]
    for name in table.columns:
        steps = name.removeprefix(f"{path}.").split(".")
        if name.startswith(f"{path}.") and steps[0].isdecimal():
            for row, value in zip(spread, values(table, name), strict=True):
                if value is not None:
                    _put(row, steps, value)
    found = []
    for whole, parts in zip(values(table, path), spread, strict=True):
        value = _nested(parts) if parts else literal(whole) if isinstance(whole, str) else whole
        found.append(list(value) if isinstance(value, list | tuple) else [])
    return found


def _put(into: Any, steps: list[str], value: Any) -> None:
    for step in steps[:-1]:
        into = into.setdefault(step, {})
        if not isinstance(into, dict):  # a key with a dot in it, beside one without
            return
    into[steps[-1]] = value


def _nested(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_nested(value[key]) for key in sorted(value, key=int)]
    return {key: _nested(item) for key, item in value.items()}
