"""Reading a large file a piece at a time, so that memory does not grow with it.

Each piece goes to the usual reader as if it were a file. Some files are told apart only by all of
their lines, so where a piece does not read like the first, the file is `Irregular`.
"""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetide.config.data import DataConfig
from finetide.data.readers import chat
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import MAX_FIELD_BYTES, Table, row_numbers
from finetide.data.sources.listing import File
from finetide.errors import UserError

FORMATS = ("csv", "tsv", "txt", "jsonl", "parquet")
PIECE_BYTES = 2**20  # about, before they are parsed
_MOST_CHARACTERS = 4 * MAX_FIELD_BYTES  # of one piece; more means a quote that never closes
_MOST_PARQUET_ROWS = 5000  # in a piece, since a repeated text takes no room in the file
_USUAL_PACKING = 4
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}

Lines = list[str]


class Irregular(Exception):
    """A source that has to be read whole. The message says why."""


def likely_bytes(file: File) -> int:
    """About how large it is once unpacked."""
    is_packed = file.format == "parquet" or _codec(file)
    return file.size * (_USUAL_PACKING if is_packed else 1)


def read_in_pieces(path: Path, file: File, data: DataConfig, scratch: Path) -> Iterator[Table]:
    """A file's rows as tables, whose lines are numbered as in the file. `path` has its bytes."""
    try:
        if likely_bytes(file) <= PIECE_BYTES:
            yield from read_file(path, file.name, data, every_row=True)
        elif file.format == "parquet":
            yield from _parquet_pieces(path, file.name)
        else:
            yield from _text_pieces(path, file, data, scratch / "piece")
    except UnicodeError as error:
        raise Irregular(f"{file.name} is not {data.encoding or 'UTF-8'}") from error
    except (pa.ArrowException, OSError, UserError) as error:
        raise Irregular(f"a piece of {file.name} cannot be read by itself") from error


def _parquet_pieces(path: Path, name: str) -> Iterator[Table]:
    # With a buffer, a row group is read page by page.
    with pq.ParquetFile(path, buffer_size=PIECE_BYTES, pre_buffer=False) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        rows = parquet.metadata.num_rows * PIECE_BYTES // max(size, 1)
        rows = min(max(rows, 1), _MOST_PARQUET_ROWS)

        above = 0
        for batch in parquet.iter_batches(rows, use_threads=False):
            batch.validate(full=True)
            cells = pa.Table.from_batches([batch])
            table = Table(name, cells, row_numbers(len(cells)), "row", how=["Parquet"])
            yield _moved_down(chat.with_turns(table, labelled=False), above)
            above += len(cells)


def _text_pieces(path: Path, file: File, data: DataConfig, draft: Path) -> Iterator[Table]:
    if data.empty_rows != "skip" or data.line_ends:
        raise Irregular("data.empty_rows or data.line_ends is set")
    has_quotes = file.format in ("csv", "tsv") and data.quoting != "none"
    settings = data.model_copy(update={"encoding": "utf-8"})

    first: Table | None = None
    header: Lines = []  # with any titles. It stands above every piece
    above = 0  # lines of the file that lie between the header and the piece
    with _opened(path, _codec(file), data.encoding) as lines:
        for block in _blocks(lines, file.name, has_quotes=has_quotes):
            draft.write_text("".join(header + block), "utf-8", newline="")
            table, *others = read_file(draft, file.name, settings, every_row=True)
            if others or not _is_regular(table, first, len(header)):
                line = len(header) + above + 1
                raise Irregular(f"{file.name} has an irregular row at or after line {line:,}")
            yield _moved_down(table, above)

            if first is None:
                first = table
                header = block[: table.lines[0].as_py() - 1]
                settings = settings.model_copy(update={"header": table.has_header})
                above = -len(header)
            above += len(block)


def _codec(file: File) -> str | None:
    return _CODECS.get(Path(file.name).suffix.lower())


def _opened(path: Path, codec: str | None, encoding: str | None) -> io.TextIOWrapper:
    with pa.input_stream(path, codec) as file:
        start = file.read(2)
    is_utf16 = start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = encoding or ("utf-16" if is_utf16 else "utf-8")
    return io.TextIOWrapper(pa.input_stream(path, codec), encoding, newline="\n")


def _blocks(lines: Iterable[str], name: str, *, has_quotes: bool) -> Iterator[Lines]:
    """The lines in blocks of whole rows. No block has one line alone, which may read as JSON."""
    lines = iter(lines)
    block: Lines = []
    size = 0
    is_in_quotes = False
    for line in lines:
        may_end = size >= PIECE_BYTES and len(block) > 1 and not is_in_quotes
        if may_end and line.strip() and block[-1].strip():
            following = list(islice(lines, 1))
            if following:
                # Without its line end, a short last row is not taken for a note below the table.
                yield [*block[:-1], block[-1].removesuffix("\n").removesuffix("\r")]
                block = []
                size = 0
        else:
            following = []

        for taken in chain([line], following):
            block.append(taken)
            size += len(taken)
            if has_quotes and taken.count('"') % 2:
                is_in_quotes = not is_in_quotes
        if size > _MOST_CHARACTERS:
            raise Irregular(f"{name} has a quote or a line that does not end")
    yield block


def _is_regular(table: Table, first: Table | None, header_lines: int) -> bool:
    if table.malformed or table.warnings or table.unit != "line" or not len(table.lines):
        return False
    if first is None:
        return True
    starts_at_once = table.lines[0].as_py() == header_lines + 1
    return bool(starts_at_once) and table.header == first.header and _way(table) == _way(first)


def _way(table: Table) -> list[str]:
    """How it was read, apart from how many empty rows it happens to have."""
    return [finding for finding in table.how if "empty row" not in finding]


def _moved_down(table: Table, lines: int) -> Table:
    return replace(table, lines=pc.add(table.lines.cast(pa.int64()), lines))
