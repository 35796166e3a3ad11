"""Reads texts to predict, score or embed: every row and column as it is, and no label needed."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.sources import finding
from finetide.data.sources.transfer import fetch_url, is_remote, is_web
from finetide.display.text import counted, listed, printable, quoted, without_secrets
from finetide.errors import UserError
from finetide.spec import Spec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    table: pa.Table
    texts: list[pa.ChunkedArray]  # one, or the two of a pair; an empty text is ""

    def with_text(self) -> "Input":
        rows = zip(*(side.to_pylist() for side in self.texts), strict=True)
        has = pa.array([not is_empty(row) for row in rows])
        return Input(self.table.filter(has), [side.filter(has) for side in self.texts])


def is_empty(row: Sequence[str]) -> bool:
    return not all(text.strip() for text in row)


def read_input(
    path: str, data: DataConfig, spec: Spec | None, count: int | None, blank_lines: bool = False
) -> Input:
    """`spec` names the model's own columns, and `count` is how many texts it reads."""
    prefer = (spec.join or spec.text) if spec else []
    try:
        tables = _read_source(path, data, prefer)
        largest = max(tables, key=lambda table: table.cells.nbytes)
        # With only some of the joined columns, the others are asked for; with none, it is a text.
        if spec and spec.join and not (data.text or data.join):
            has_any = any(columns.find(largest, name) for name in spec.join)
            data = data.model_copy(update={"join": spec.join if has_any else None})
        tables, text = _with_text(tables, largest, data, prefer, count)
        _require_well_formed(tables)
    except UserError as error:
        raise UserError(printable(str(error))) from None
    if blank_lines:
        tables = [_with_blank_lines(table) if table.is_plain_text else table for table in tables]
    for table in tables:
        for warning in table.warnings:
            log.warning("%s", printable(f"{table.name}: {warning}"))
    texts = [
        pa.chunked_array(
            [
                chunk
                for table in tables
                for chunk in columns.as_text(table, columns.require(table, name, "--text")).chunks
            ],
            pa.string(),
        ).fill_null("")
        for name in text
    ]
    if data.join:
        parts = zip(*(column.to_pylist() for column in texts), strict=True)
        texts = [pa.chunked_array([map(columns.joined, parts)], pa.string())]
    try:
        cells = pa.concat_tables([table.cells for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(
            f"The files of {without_secrets(path)} differ in a column's type ({error}). "
            "Give them one at a time."
        ) from error
    return Input(cells, texts)


def _with_blank_lines(table: Table) -> Table:
    """So that a result's row is its text's line."""
    lines = pa.array(range(1, max(table.lines.to_pylist(), default=0) + 1), table.lines.type)
    texts = table.cells["text"].take(pc.index_in(lines, table.lines)).fill_null("")
    return replace(table, cells=pa.table({"text": texts}), lines=lines)


def _read_source(source: str, data: DataConfig, prefer: list[str]) -> list[Table]:
    # The model's own columns show where the header is, but are no sign that a .txt is a table.
    names = data.text or data.join or [name for name in prefer if not name.isdecimal()] or None
    for_tables = data.model_copy(update={"text": names})
    tables = []
    with tempfile.TemporaryDirectory() as scratch:
        for file in finding.list_at_rest(source).files:
            path = Path(scratch, "copy") if is_remote(source) else Path(file.location)
            if is_web(source):
                fetch_url(source, path)
            elif is_remote(source):
                finding.fetch(file, path)
            try:
                tables += read_file(path, file.name, data if file.format == "txt" else for_tables)
            except PermissionError as error:
                raise UserError(f"{path} cannot be read. Check its permissions.") from error
            finding.check_unchanged(file)
    return tables


def _with_text(
    tables: list[Table], model: Table, data: DataConfig, prefer: list[str], count: int | None
) -> tuple[list[Table], list[str]]:
    """The text columns of the largest table, and the tables that have them too."""
    if not model.cells.num_columns:
        _require_well_formed(tables)
        raise UserError(f"{model.name} holds no rows. Give a file with texts in it.")
    # Numbers name no column, so they say nothing about a file of another shape.
    is_named = not any(name.isdecimal() for name in prefer) or len(model.columns) > len(prefer)
    is_given = data.text or data.join
    if not is_given and prefer and is_named and all(columns.find(model, name) for name in prefer):
        text = prefer
    else:
        text = columns.choose_text(model, data, count)
    if count is not None and (1 if data.join else len(text)) != count:
        raise UserError(
            f"The model reads {'pairs' if count == 2 else 'single texts'}, but is given "
            f"{listed(map(quoted, text))}. Give --text {'twice' if count == 2 else 'once'}."
        )
    kept = []
    for table in tables:
        has_text = all(columns.find(table, name) for name in text)
        if (has_text and table.is_plain_text == model.is_plain_text) or not table.columns:
            kept.append(table)
        else:
            log.warning("%s", printable(f"{table.name} is ignored: it has other columns."))
    _require_well_formed(kept)
    return [table for table in kept if table.columns], text


def _require_well_formed(tables: list[Table]) -> None:
    faults = [
        f"{table.place(line)}: {reason}: {quoted(content)}"
        for table in tables
        for line, reason, content in table.malformed
    ]
    if faults:
        raise UserError(
            "\n  ".join([f"Found {counted(len(faults), 'malformed row')}:", *faults[:20]])
            + "\nMend them. A text that holds the separator or a line break must be in quotes."
        )
