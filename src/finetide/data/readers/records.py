"""JSON and JSON Lines, with nested values as columns under dotted paths."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.config.yaml_text import parse_yaml
from finetide.data.readers import intents, names
from finetide.data.readers.decoding import Text
from finetide.data.readers.grid import SAMPLE_ROWS, Layout, NumberedRow, build_table, find_layout
from finetide.data.readers.table import (
    BATCH_ROWS,
    Malformed,
    Numeral,
    RawRow,
    Table,
    check_width,
    without_surrogates,
)
from finetide.data.sources.listing import SPLIT_WORDS, format_of, split_in
from finetide.errors import UserError
from finetide.system.text import quoted

MAX_DEPTH = 64
_VISIBLE = re.compile(r"\S")

Numbered = Callable[[], Iterable[tuple[int, Any]]]  # gives the values afresh, each with its line
RowLists = dict[str | None, list[Any]]  # a document's lists of rows, by their keys


class _Missing(Numeral):
    """NaN, which is how Python and pandas write a missing value, or Infinity."""


class _RepeatedKey(dict[str, Any]):
    """An object that has one key twice, with different values."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                repeated = _RepeatedKey(result)
                repeated.key = key
                return repeated
    return result


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Numeral, parse_constant=_Missing, strict=False
)


def read_rasa(name: str, text: Text, data: DataConfig, *, is_yaml: bool) -> Table:
    """Read Rasa's examples. A project's other YAML files, such as its stories, give no rows."""
    content = text.lines(None).read()
    if not is_yaml:
        items = intents.from_markdown(content)
    elif re.search(r"(?m)^nlu *:", content):
        items = parse_yaml(content, name).get("nlu") or []
    else:
        items = []

    rows = []
    for item in items:
        if item and "intent" in item:
            rows += intents.rows_of(item)

    table = _from_values(name, partial(enumerate, rows, 1), data, every_row=False)
    return replace(
        table,
        unit="example",
        has_own_text=True,
        how=["Rasa", text.encoding, *table.how],
        advice=None if rows else "it has no intents with examples under `nlu`",
    )


def read_json_text(name: str, text: Text, data: DataConfig, *, every_row: bool) -> list[Table]:
    """Read JSON or JSON Lines. The content decides: each is often saved under the other's name."""
    try:
        if _is_json_lines(text):
            kind = "JSON Lines"
            tables = [_from_values(name, partial(_parse_lines, text), data, every_row=every_row)]
        else:
            kind = "JSON"
            tables = _from_document(name, _parse_document(name, text), data, every_row=every_row)
    except RecursionError as error:
        raise UserError(
            f"{name} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
            "Export only the texts and labels."
        ) from error

    for table in tables:
        table.how[:0] = [kind, text.encoding]
    return tables


def _parse_lines(text: Text) -> Iterator[tuple[int, Any]]:
    for number, written in enumerate(text.lines(text.newline(None)), 1):
        line = written.strip().lstrip("\ufeff")  # files that were joined keep their marks
        if not line:
            continue
        try:
            yield number, _DECODER.decode(line)
        except ValueError as error:
            yield number, Malformed(number, f"not valid JSON ({_cause(error)})", line)


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at")
    return "a number is too long"


def _is_json_lines(text: Text) -> bool:
    """Whether the first or, if that is broken, the next lines are each a whole value."""
    values = (value for _, value in _parse_lines(text))
    first = next(values, None)
    second = next(values, None)
    if isinstance(first, Malformed):
        opens_document = first.content.startswith("[") or first.content.endswith(("{", "[", ","))
        return not opens_document and isinstance(second, dict)
    return second is not None


def _parse_document(name: str, text: Text) -> Any:
    """One value, or a list of the values that follow one another."""
    content = text.content.decode("utf-8-sig")
    values = []
    position = 0
    try:
        while visible := _VISIBLE.search(content, position):
            value, position = _DECODER.raw_decode(content, visible.start())
            values.append(value)
    except ValueError as error:
        raise UserError(
            f"{name}, line {getattr(error, 'lineno', 1)}: not valid JSON ({_cause(error)}, column "
            f"{getattr(error, 'colno', 1)}). Mend it there, or export the file again."
        ) from error
    return values[0] if len(values) == 1 else values


def _from_document(name: str, document: Any, data: DataConfig, *, every_row: bool) -> list[Table]:
    parts = _parts(document)
    if _has_configured_text(document, data):
        has_rows = any(_has_configured_text(rows[0], data) for rows in parts.values() if rows)
        if format_of(name) == "jsonl" or not has_rows:
            parts = {None: [document]}  # one row, whatever lists it holds

    tables = []
    for part, rows in parts.items():
        numbered = partial(enumerate, rows, 1)
        table = _from_values(name, numbered, data, every_row=every_row, is_named_list=bool(part))
        tables.append(replace(table, unit="record", part=part, split=split_in(part or "")))
    return tables


def _has_configured_text(value: Any, data: DataConfig) -> bool:
    """Whether a value is a record with a text in a column that the user has named."""
    if not isinstance(value, dict):
        return False
    for column in data.text or data.join or ():
        steps = [column] if column in value else column.split(".")
        inner: Any = value
        for step in steps:
            inner = inner.get(step) if isinstance(inner, dict) else None
        if isinstance(inner, str):
            return True
    return False


def _parts(document: Any, depth: int = 1) -> RowLists:
    """The lists of records in a document. It knows the shapes that pandas writes."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if not isinstance(document, dict):
        return {None: document if isinstance(document, list) else [document]}
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return {None: [document["columns"], *document["data"]]}

    if not _is_one_record(document):
        named_lists = _named_lists(document)
        if named_lists:
            return named_lists
        if _is_empty_result(document):
            return {None: []}

    kinds = {dict if isinstance(value, dict) else type(value) for value in document.values()}
    if kinds == {list} and _are_columns(list(document.values())):
        rows = zip(*document.values(), strict=True)
        return {None: [dict(zip(document, row, strict=True)) for row in rows]}
    if kinds == {dict}:
        return _parts_of_objects(document, depth)
    return {None: [document]}


def _is_one_record(document: dict[str, Any]) -> bool:
    """Whether an object is itself a row, so that the lists in it are only its cells."""
    has_text = any(key.lower() in ("text", "sentence1") for key in document)
    is_label_studio_task = isinstance(document.get("data"), dict) and "annotations" in document
    is_intent = intents.rows_of(document) != [document] and "intents" not in document
    return has_text or is_label_studio_task or is_intent


def _named_lists(document: dict[str, Any]) -> RowLists:
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    parts: RowLists = {key: value for key, value in lists.items() if isinstance(value[0], dict)}
    grids = {key: value for key, value in lists.items() if isinstance(value[0], list)}
    # Beside other lists, a list of lists is a column of several labels, unless it names a split.
    if len(grids) == len(lists) or any(map(split_in, grids)):
        parts.update(grids.items())
    return parts


def _is_empty_result(document: dict[str, Any]) -> bool:
    """Whether an object is such as {"count": 0, "results": []}."""
    lists = [value for value in document.values() if isinstance(value, list)]
    return bool(lists) and not any(lists) and not any(map(names.is_known, document))


def _are_columns(lists: list[list[Any]]) -> bool:
    return len(lists) > 1 and len(set(map(len, lists))) == 1


def _parts_of_objects(document: dict[str, dict[str, Any]], depth: int) -> RowLists:
    """The records of an object of objects, which may be wrappers, splits, columns or rows."""
    if len(document) == 1 or document.keys() <= SPLIT_WORDS.keys():
        parts: RowLists = {}
        for key, inner in document.items():
            for part, rows in _parts(inner, depth + 1).items():
                parts[part or key] = rows
        return parts

    objects = list(document.values())
    if all(key.isdecimal() for key in objects[0]):  # columns, each by row number
        rows = []
        for number in dict.fromkeys(chain.from_iterable(objects)):
            rows.append({name: column.get(number) for name, column in document.items()})
        return {None: rows}
    return {None: [{"index": key, **record} for key, record in document.items()]}


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows(values: Numbered, data: DataConfig) -> Iterator[tuple[int, Any]]:
    """Each row with its line. An intent gives one for each of its examples."""
    for line, value in values():
        rows = [value] if _has_configured_text(value, data) else intents.rows_of(value)
        for row in rows:
            yield line, _as_record(row)


def _as_record(row: Any) -> Any:
    """A row as a record, if it is one in some other shape."""
    if isinstance(row, list) and list(map(type, row)) == [str, dict]:
        text, annotations = row  # as in spaCy
        return {"text": text, **annotations}
    if _holds_records(row) and "role" in row[0]:
        return {"messages": row}
    if isinstance(row, str):
        return {"text": row}
    return row


def _records(values: Numbered, data: DataConfig) -> Iterator[RawRow]:
    return (row or {} for _, row in _rows(values, data))


def _from_values(
    name: str, values: Numbered, data: DataConfig, *, every_row: bool, is_named_list: bool = False
) -> Table:
    """Make a table of records, or of arrays if the first row is one."""
    records = RecordColumns(name)
    arrays: list[NumberedRow] = []
    malformed: list[Malformed] = []
    for line, row in _rows(values, data):
        if isinstance(row, Malformed):
            malformed.append(row)
        elif isinstance(row, list) and not records.lines and not _holds_records(row):
            arrays.append((line, [_as_text(cell) or "" for cell in row]))
        elif not arrays and (isinstance(row, dict) or (row is None and every_row)):
            records.add(line, row or {})
        else:
            reason = "not a record like the others"
            malformed.append(Malformed(line, reason, _as_text(row) or "null"))

    if arrays:
        layout = _array_layout(arrays, data, is_named_list=is_named_list)
        table = build_table(name, arrays, layout, data, every_row=every_row)
    else:
        table = records.table()
        if every_row:
            table.records = partial(_records, values, data)
    table.malformed = sorted(table.malformed + malformed)
    return table


def _array_layout(arrays: list[NumberedRow], data: DataConfig, *, is_named_list: bool) -> Layout:
    layout = find_layout([cells for _, cells in arrays[:SAMPLE_ROWS]], data)
    if layout.is_guess and is_named_list:  # a list under a name has no need of a header
        return Layout(title_rows=0, header=None, width=layout.width)
    return layout


class RecordColumns:
    """Turns records into Arrow columns a batch at a time, since as dicts they take more room."""

    def __init__(self, name: str) -> None:
        self.lines: list[int] = []
        self._name = name
        self._malformed: list[Malformed] = []
        self._batches: list[dict[str, pa.Array]] = []
        self._pending: list[dict[str, Any]] = []

    def add(self, line: int, record: dict[str, Any]) -> None:
        row: dict[str, Any] = {}
        try:
            _flatten(record, row)
        except ValueError as error:
            self._malformed.append(Malformed(line, str(error), json.dumps(record)))
            return

        self.lines.append(line)
        self._pending.append(row)
        if len(self._pending) == BATCH_ROWS:
            self._batches.append(_to_arrays(self._name, self._pending))
            self._pending = []

    def table(self, or_columns: Iterable[str] = ()) -> Table:
        """The records' table. If there are none, it has `or_columns`."""
        cells = _joined(self._name, [*self._batches, _to_arrays(self._name, self._pending)])
        if not self.lines:
            cells = pa.table({name: pa.array([], pa.string()) for name in or_columns})
        return Table(self._name, cells, pa.array(self.lines, pa.int32()), malformed=self._malformed)


def _flatten(value: dict[str, Any], row: dict[str, Any], path: str = "", depth: int = 1) -> None:
    """Put an object's values into `row`, under dotted paths. Only flat lists stay lists."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, _RepeatedKey):
        raise ValueError(f"the key {quoted(path + value.key)} stands twice")

    for key, item in value.items():
        if isinstance(item, list) and any(isinstance(entry, dict | list) for entry in item):
            item = {str(number): entry for number, entry in enumerate(item)}
        if isinstance(item, dict):
            _flatten(item, row, f"{path}{key}.", depth + 1)
        else:
            row[path + key] = None if isinstance(item, _Missing) else item


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, _Missing):
        return None
    if isinstance(value, list):
        return json.dumps([_as_text(item) for item in value], ensure_ascii=False)
    return without_surrogates(value) if isinstance(value, str) else json.dumps(value)


def _to_arrays(name: str, rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_width(name, len(keys))
    return {without_surrogates(key): _to_array([row.get(key) for row in rows]) for key in keys}


def _to_array(values: list[Any]) -> pa.Array:
    """A column in its own type, if it has one that loses nothing of its spelling, else as text."""
    kinds = {type(value) for value in values} - {type(None)}
    with suppress(OverflowError, UnicodeError):
        if kinds in ({str}, {int}, {bool}, set()):
            return pa.array(values)
        if kinds == {Numeral} and all(repr(float(value)) == value for value in values if value):
            return pa.array([value and float(value) for value in values])
        if kinds == {list}:
            lists = [value and list(map(_as_text, value)) for value in values]
            return pa.array(lists, pa.list_(pa.string()))
    return pa.array(map(_as_text, values), pa.string())


def _joined(name: str, batches: list[dict[str, pa.Array]]) -> pa.Table:
    """One table of batches that may differ in their columns, and in a column's type."""
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    for batch in batches:
        for key, array in batch.items():
            types[key].add(array.type)
    check_width(name, len(types))

    mixed = {key for key in types if len(types[key] - {pa.null()}) > 1}
    for batch in batches:
        for key in mixed & batch.keys():
            batch[key] = pa.array(map(_as_text, batch[key].to_pylist()), pa.string())
    return pa.concat_tables(map(pa.table, batches), promote_options="default")
