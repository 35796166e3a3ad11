"""JSON and JSON Lines, with nested values as columns under dotted paths."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.config.yaml_text import parse_yaml
from finetide.data.readers import intents, names
from finetide.data.readers.decoding import Text
from finetide.data.readers.grid import SAMPLE_ROWS, Layout, build_table, find_layout
from finetide.data.readers.table import BATCH_ROWS, Malformed, Numeral, Record, Table, check_width
from finetide.data.sources.listing import SPLIT_WORDS, format_of, split_in
from finetide.errors import UserError
from finetide.system.text import quoted

MAX_DEPTH = 64
_SURROGATE = re.compile("[\ud800-\udfff]")

Numbered = Callable[[], Iterable[tuple[int, Any]]]  # gives the values afresh, each with its line


class _Missing(Numeral):
    """NaN, which is how Python and pandas write a missing value, or Infinity."""


class _Repeated(dict[str, Any]):
    """An object that has one key twice, with different values."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                repeated = _Repeated(result)
                repeated.key = key
                return repeated
    return result


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Numeral, parse_constant=_Missing, strict=False
)


def read_rasa(name: str, text: Text, data: DataConfig, *, is_yaml: bool) -> Table:
    """A project's other YAML files, such as its stories, give no rows."""
    content = text.lines(None).read()
    if not is_yaml:
        items = intents.from_markdown(content)
    elif re.search(r"(?m)^nlu *:", content):
        items = parse_yaml(content, name).get("nlu") or []
    else:
        items = []
    rows = [row for one in items if "intent" in (one or ()) for row in intents.rows_of(one)]
    table = _from_records(name, partial(enumerate, rows, 1), data, "example", every_row=False)
    table.has_own_text = True
    table.how[:0] = ["Rasa", text.encoding]
    table.advice = None if rows else "it has no intents with examples under `nlu`"
    return table


def read_json_text(name: str, text: Text, data: DataConfig, *, every_row: bool) -> list[Table]:
    """Goes by the content, since both kinds are often saved under the other's ending."""
    try:
        if _is_json_lines(text):
            lines = partial(_parse_lines, text)
            tables = [_from_records(name, lines, data, "line", every_row=every_row)]
            kind = "JSON Lines"
        else:
            tables = _from_document(name, _parse_document(name, text), data, every_row)
            kind = "JSON"
    except RecursionError as error:
        raise UserError(
            f"{name} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
            "Export only the texts and labels."
        ) from error
    for table in tables:
        table.how[:0] = [kind, text.encoding]
    return tables


def _parse_lines(text: Text) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.lines(text.newline(None)), 1):
        if line := line.strip().lstrip("\ufeff"):  # files that were joined keep their marks
            try:
                yield number, _DECODER.decode(line)
            except ValueError as error:
                cause = getattr(error, "msg", "a number is too long").removesuffix(" at")
                yield number, Malformed(number, f"not valid JSON ({cause})", line)


def _is_json_lines(text: Text) -> bool:
    """Whether the first or, if that is broken, the next lines are each a whole value."""
    lines = _parse_lines(text)
    first, second = (next(lines, (0, None))[1] for _ in range(2))
    if isinstance(first, Malformed):
        opens_document = first.content.startswith("[") or first.content.endswith(("{", "[", ","))
        return not opens_document and isinstance(second, dict)
    return second is not None


def _parse_document(name: str, text: Text) -> Any:
    """One value, or a list of the values that follow one another."""
    content = text.content.decode("utf-8-sig")
    values, at, space = [], 0, re.compile(r"\s*")
    try:
        while (at := space.match(content, at).end()) < len(content):  # type: ignore[union-attr]
            value, at = _DECODER.raw_decode(content, at)
            values.append(value)
    except ValueError as error:
        cause = getattr(error, "msg", "a number is too long").removesuffix(" at")
        raise UserError(
            f"{name}, line {getattr(error, 'lineno', 1)}: not valid JSON ({cause}, column "
            f"{getattr(error, 'colno', 1)}). Mend it there, or export the file again."
        ) from error
    return values[0] if len(values) == 1 else values


def _from_document(name: str, document: Any, data: DataConfig, every_row: bool) -> list[Table]:
    tables = []
    parts = _parts(document)
    if _has_the_text(document, data):
        has_rows = any(_has_the_text(row, data) for rows in parts.values() for row in rows[:1])
        if format_of(name) == "jsonl" or not has_rows:
            parts = {None: [document]}  # one row, whatever lists it holds
    for part, rows in parts.items():
        numbered = partial(enumerate, rows, 1)
        table = _from_records(name, numbered, data, "record", part, every_row=every_row)
        table.part, table.split = part, split_in(part or "")
        tables.append(table)
    return tables


def _has_the_text(value: Any, data: DataConfig) -> bool:
    if not isinstance(value, dict):
        return False
    for name in data.text or data.join or ():
        found: Any = value
        for key in [name] if name in value else name.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if isinstance(found, str):
            return True
    return False


def _parts(document: Any, depth: int = 1) -> dict[str | None, list[Any]]:
    """The lists of records in a document, by their keys. It knows the shapes that pandas writes."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if not isinstance(document, dict):
        return {None: document if isinstance(document, list) else [document]}
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return {None: [document["columns"], *document["data"]]}
    values = list(document.values())
    lists = {key: value for key, value in document.items() if _holds_records(value)}
    filled = {key: value for key, value in document.items() if isinstance(value, list) and value}
    rows = {key: value for key, value in filled.items() if isinstance(value[0], list)}
    if rows == filled or any(map(split_in, rows)):  # else they are a column, of lists of labels
        lists |= rows
    is_record = any(key.lower() in ("text", "sentence1") for key in document)
    is_record |= isinstance(document.get("data"), dict) and "annotations" in document
    is_record |= intents.rows_of(document) != [document] and "intents" not in document
    if lists and not is_record:
        return dict(lists.items())
    if [] in values and not filled and not is_record and not any(map(names.is_known, document)):
        return {None: []}  # such as {"count": 0, "results": []}
    if len(values) > 1 and all(isinstance(value, list) for value in values):
        if len({len(value) for value in values}) == 1:
            return {
                None: [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
            }
    elif values and all(isinstance(value, dict) for value in values):
        if len(values) == 1 or set(document) <= set(SPLIT_WORDS):
            return {
                part or key: rows
                for key, value in document.items()
                for part, rows in _parts(value, depth + 1).items()
            }
        if all(key.isdecimal() for key in values[0]):  # columns, each by row number
            numbers = dict.fromkeys(row for value in values for row in value)
            return {None: [{key: document[key].get(row) for key in document} for row in numbers]}
        return {None: [{"index": key, **value} for key, value in document.items()]}
    return {None: [document]}


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows(values: Numbered, data: DataConfig) -> Iterator[tuple[int, Any]]:
    """Each row as a record, if it is one in some other shape."""
    for line, value in values():
        for row in [value] if _has_the_text(value, data) else intents.rows_of(value):
            if isinstance(row, list) and list(map(type, row)) == [str, dict]:
                yield line, {"text": row[0], **row[1]}  # a text and its annotations, as in spaCy
            elif _holds_records(row) and "role" in row[0]:
                yield line, {"messages": row}
            elif isinstance(row, str):
                yield line, {"text": row}
            else:
                yield line, row


def _records(values: Numbered, data: DataConfig) -> Iterator[Record]:
    return (row or {} for _, row in _rows(values, data))


def _from_records(
    name: str,
    values: Numbered,
    data: DataConfig,
    unit: str,
    part: str | None = None,
    *,
    every_row: bool,
) -> Table:
    batches: list[dict[str, pa.Array]] = []
    batch: list[dict[str, Any]] = []
    arrays: list[tuple[int, list[str]]] = []
    lines: list[int] = []
    malformed: list[Malformed] = []
    for line, record in _rows(values, data):
        if record is None and every_row and not arrays:
            record = {}  # a blank row
        if isinstance(record, Malformed):
            malformed.append(record)
        elif isinstance(record, list) and not lines and not _holds_records(record):
            arrays.append((line, [_spelled(cell) or "" for cell in record]))
        elif arrays or not isinstance(record, dict):
            malformed.append(
                Malformed(line, "not a record like the others", _spelled(record) or "null")
            )
        else:
            row: dict[str, Any] = {}
            try:
                _flatten(record, "", row, 1)
            except ValueError as error:
                malformed.append(Malformed(line, str(error), json.dumps(record)))
                continue
            batch.append(row)
            lines.append(line)
            if len(batch) == BATCH_ROWS:
                batches.append(_to_arrays(name, batch))
                batch = []
    if arrays:
        layout = find_layout([cells for _, cells in arrays[:SAMPLE_ROWS]], data)
        if layout.is_guess and part:  # a list under a name has no need of a header
            layout = Layout(0, None, layout.width)
        table = build_table(name, arrays, layout, data, every_row=every_row)
    else:
        cells = _joined(name, [*batches, _to_arrays(name, batch)])
        table = Table(name, cells, pa.array(lines, pa.int32()))
        table.records = partial(_records, values, data) if every_row else None
    table.unit, table.malformed = unit, sorted(table.malformed + malformed)
    return table


def _flatten(value: dict[str, Any], path: str, row: dict[str, Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, _Repeated):
        raise ValueError(f"the key {quoted(path + value.key)} stands twice")
    for key, item in value.items():
        if isinstance(item, list) and any(isinstance(entry, dict | list) for entry in item):
            item = {str(number): entry for number, entry in enumerate(item)}
        if isinstance(item, dict):
            _flatten(item, f"{path}{key}.", row, depth + 1)
        else:
            row[path + key] = None if isinstance(item, _Missing) else item


def _spelled(value: Any) -> str | None:
    """A value as text. Half an emoji, left where a text was cut short, becomes U+FFFD."""
    if value is None or isinstance(value, _Missing):
        return None
    if isinstance(value, list):
        return json.dumps([_spelled(item) for item in value], ensure_ascii=False)
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else json.dumps(value)


def _to_arrays(name: str, rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
    keys = dict.fromkeys(key for row in rows for key in row)
    check_width(name, len(keys))
    return {str(_spelled(key)): _to_array([row.get(key) for row in rows]) for key in keys}


def _to_array(values: list[Any]) -> pa.Array:
    """A column keeps its type only if it has one, and nothing of its spelling is lost by it."""
    kinds = {type(value) for value in values} - {type(None)}
    try:
        if kinds in ({str}, {int}, {bool}, set()):
            return pa.array(values)
        if kinds == {Numeral} and all(v is None or repr(float(v)) == v for v in values):
            return pa.array([value and float(value) for value in values])
        if kinds == {list}:
            lists = [value and list(map(_spelled, value)) for value in values]
            return pa.array(lists, pa.list_(pa.string()))
    except (OverflowError, UnicodeError):
        pass
    return pa.array([_spelled(value) for value in values], pa.string())


def _joined(name: str, batches: list[dict[str, pa.Array]]) -> pa.Table:
    """One table of batches that may differ in their columns, and in a column's type."""
    kinds: dict[str, set[pa.DataType]] = defaultdict(set)
    for batch in batches:
        for key, array in batch.items():
            kinds[key].add(array.type)
    check_width(name, len(kinds))
    for key in (key for key, types in kinds.items() if len(types - {pa.null()}) > 1):
        for batch in (batch for batch in batches if key in batch):
            batch[key] = pa.array(map(_spelled, batch[key].to_pylist()), pa.string())
    return pa.concat_tables(map(pa.table, batches), promote_options="default")
