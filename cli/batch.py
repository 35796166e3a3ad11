"""What the commands that use a model share: texts in, results out, a chunk at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetide.cli.common import overrides_from, print_json, print_table
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.databases import is_database
from finetide.system.progress import console, progress_bar, status
from finetide.system.text import counted, printable, quoted, shorten

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.data.batch.inputs import Input
    from finetide.data.batch.streams import Spool
    from finetide.data.beside import Cells
    from finetide.models.transformer.forward import Transformer

Results = list[dict[str, Any]]
TextsByColumn = list[list[str]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chunk:
    """Some rows, as a model takes them."""

    texts: TextsByColumn
    cells: "Cells"  # the model's columns beside the text
    is_made_up: bool = False  # it is no row of the user's, and only shows the results' columns


def checked_settings(
    typed: TextsByColumn,
    input_file: str | None,
    output: Path | None,
    columns: list[str] | None,
    settings: list[str] | None,
    formats: tuple[str, ...] | None = None,
    defaults: dict[str, Any] | None = None,
    **data_flags: Any,
) -> "Config":
    """The settings, once the arguments make sense: loading a model takes a while.

    `defaults` are config keys that the arguments overrule. `data_flags` are further keys of `data`.
    """
    from finetide.config.loading import changed
    from finetide.data.batch.outputs import FORMATS, check_apart, check_output

    if bool(typed) == bool(input_file):
        raise UserError("Give either the text itself or --input FILE.")
    if output:
        check_output(output, formats or FORMATS)
        check_apart(output, [input_file] if input_file and not is_database(input_file) else [])

    flags = {"data.source": input_file or "-", "data.text": columns}
    flags |= {f"data.{key}": value for key, value in data_flags.items()}
    config = changed({}, (defaults or {}) | overrides_from(settings, flags))
    if typed and (config.data.query or config.data.table):
        raise UserError("A query or a table is given, but no database. Give it as --input.")
    return config


def load_transformer(model: str, head: str, config: "Config") -> "Transformer":
    with status("Loading the model"):
        from finetide.models.transformer.forward import load_transformer
        from finetide.registry.locate import fetch_folder, locate
        from finetide.registry.versions import Registry

        registry = Registry()
        trust = config.model.trust_remote_code
        folder = fetch_folder(registry, locate(registry, model), trust, config.model.revision)
        return load_transformer(folder, head, config.train.device, trust)


def read_rows(
    typed: TextsByColumn,
    file: str | None,
    config: "Config",
    spec: Spec | None,
    count: int | None,
) -> "Input":
    """The rows of `--input` all at once, or else the texts that were typed on the command line."""
    from finetide.data.batch.inputs import Input, read_input

    if not file:
        return Input.from_texts(typed)
    rows = read_input(file, config.data, spec, count, every_row=True)
    _say_what_is_read(rows)
    return rows


def read_pieces(
    typed: TextsByColumn,
    file: str | None,
    config: "Config",
    spec: Spec | None,
    count: int | None,
    typed_cells: dict[str, str] | None = None,
) -> "Spool":
    """The same rows, of which only a piece is in memory. `typed_cells` go with a typed text."""
    import pyarrow as pa

    from finetide.data.batch.input_cells import InputCells
    from finetide.data.batch.inputs import Input
    from finetide.data.batch.streams import Spool, with_pieces

    if not file:
        rows = Input.from_texts(typed)
        if typed_cells:
            beside = pa.table({name: [cell] for name, cell in typed_cells.items()})
            rows = replace(rows, renamed=InputCells.from_arrow(beside).tables)
        return Spool([rows])

    with status("Reading"):
        pieces = with_pieces(file, config.data, spec, count, Spool)
    _say_what_is_read(pieces.first)
    return pieces


def _say_what_is_read(rows: "Input") -> None:
    if rows.chosen.is_inferred:
        names = " and ".join(quoted(name) for name in rows.chosen.names if name)
        header = "" if rows.tables[0].has_header else ", which has no header"
        console.print(printable(f"The text is read from the column {names}{header}."))


def chunks_of(
    pieces: Iterable["Input"], rows: int, spec: Spec | None, size: int
) -> Iterator[Chunk]:
    """The pieces' rows, `size` at a time and under a progress bar."""
    from finetide.data.batch.inputs import cells_between

    done = 0
    with progress_bar("Rows") as update:
        for piece in pieces:
            # A model of joined columns gets them apart, so that it sees which a row lacks.
            columns = piece.parts if spec and spec.join else piece.texts
            beside = _checked_cells(piece, spec)
            for start in range(0, len(piece), size):
                if rows > size:
                    update(done, rows, "")
                texts = [column[start : start + size].to_pylist() for column in columns]
                yield Chunk(texts, cells_between(beside, start, start + size))
                done += len(texts[0])


def _checked_cells(piece: "Input", spec: Spec | None) -> Any:
    from finetide.data.batch.input_cells import InputCells
    from finetide.data.batch.streams import require_readable

    beside = piece.beside(spec)
    if spec and spec.columns:
        require_readable(beside.to_pydict(), spec, InputCells(piece.tables).place)
    return beside


def deliver(
    pieces: "Spool",
    spec: Spec | None,
    compute: Callable[[Chunk], Any],
    as_table: Callable[[Any], Any],
    *,
    size: int,
    output: Path | None,
    as_json: bool,
) -> Results:
    """Write the file and print the JSON that were asked for. If neither was, return the results."""
    from finetide.data.batch import outputs
    from finetide.data.batch.cells_in_pieces import CellsInPieces
    from finetide.data.batch.input_cells import InputCells

    chunks = map(compute, chunks_of(pieces, pieces.rows, spec, size))
    results: Results = []

    def tables() -> Iterator[Any]:
        # The columns come first: there may be no rows, or no room for them in a workbook.
        any_texts = [["a"] for _ in pieces.first.texts]
        no_cells = {name: [None] for name in (spec and spec.columns) or ()}
        yield as_table(compute(Chunk(any_texts, no_cells, is_made_up=True)))[:0]
        for chunk in chunks:
            if as_json:
                results.extend(chunk)
            yield as_table(chunk)

    if output:
        cells = CellsInPieces(lambda: (InputCells(piece.tables) for piece in pieces))
        outputs.write(cells, tables(), output)
        console.print(f"Wrote {counted(pieces.rows, 'row')} to {output}.")
    else:
        results.extend(chain.from_iterable(chunks))

    if as_json:
        print_json(results)
        return []
    if not output and not results:
        console.print("The input has no rows.")
    return results


def warn_of_texts(empty: int, cut: int, fate: str) -> None:
    """Say how many rows were empty, with what became of them, and how many were cut."""
    if empty:
        log.warning("No text in %s: %s.", counted(empty, "row"), fate)
    if cut:
        log.warning(
            "Too long for the model, and cut: %s. Split such texts, or train with a larger "
            "tokenize.max_length if the base model allows it.",
            counted(cut, "text"),
        )


def show(texts: list[str], results: Results) -> None:
    """Print a table of the results, each with the start of its text."""
    lines = []
    for text, result in zip(texts, results, strict=True):
        cells = [f"{value:.5f}" if isinstance(value, float) else value for value in result.values()]
        lines.append([*cells, shorten(text, 80)])
    print_table([*results[0], "text"], lines)


def joined_texts(pieces: "Spool") -> list[str]:
    """Each row's text to show, with a bar between the two of a pair."""
    from finetide.data.batch.inputs import as_rows

    return [" | ".join(row) for piece in pieces for row in as_rows(piece.texts)]
