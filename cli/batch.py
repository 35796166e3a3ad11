"""What the commands that use a model share: texts in, results out, a chunk at a time."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetide.cli.common import overrides_from, print_json, print_table
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.progress import console, progress_bar, status
from finetide.system.text import counted, printable, quoted, shorten

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.data.batch.inputs import Input
    from finetide.models.transformer.forward import Transformer

Results = list[dict[str, Any]]
TextsByColumn = list[list[str]]
log = logging.getLogger(__name__)


def checked_settings(
    typed: TextsByColumn,
    input_file: str | None,
    output: Path | None,
    columns: list[str] | None,
    settings: list[str] | None,
    formats: tuple[str, ...] | None = None,
) -> "Config":
    """The settings, once the arguments make sense: loading a model takes a while."""
    from finetide.config.loading import changed
    from finetide.data.batch.outputs import FORMATS, check_apart, check_output

    if bool(typed) == bool(input_file):
        raise UserError("Give either the text itself or --input FILE.")
    if output:
        check_output(output, formats or FORMATS)
        check_apart(output, [input_file] if input_file else [])

    flags = {"data.source": input_file or "-", "data.text": columns}
    return changed({}, overrides_from(settings, flags))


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
    """The rows of `--input`, or else the texts that were typed on the command line."""
    from finetide.data.batch.inputs import Input, read_input

    if not file:
        return Input.from_texts(typed)
    rows = read_input(file, config.data, spec, count, every_row=True)
    if rows.chosen.is_inferred:
        names = " and ".join(quoted(name) for name in rows.chosen.names if name)
        header = "" if rows.tables[0].has_header else ", which has no header"
        console.print(printable(f"The text is read from the column {names}{header}."))
    return rows


def in_chunks(
    rows: "Input", spec: Spec | None, compute: Callable[[TextsByColumn], Any], size: int
) -> Iterator[Any]:
    """Compute the results a chunk at a time, under a progress bar."""
    # A model of joined columns gets them apart, so that it sees which a row lacks.
    columns = rows.parts if spec and spec.join else rows.texts
    with progress_bar("Rows") as update:
        for start in range(0, len(rows), size):
            if len(rows) > size:
                update(start, len(rows), "")
            yield compute([column[start : start + size].to_pylist() for column in columns])


def deliver(
    rows: "Input",
    spec: Spec | None,
    compute: Callable[[TextsByColumn], Any],
    as_table: Callable[[Any], Any],
    *,
    size: int,
    output: Path | None,
    as_json: bool,
) -> Results:
    """Write the file and print the JSON that were asked for. If neither was, return the results."""
    from finetide.data.batch import outputs
    from finetide.data.batch.input_cells import InputCells

    chunks = in_chunks(rows, spec, compute, size)
    results: Results = []

    def tables() -> Iterator[Any]:
        # The columns come first: there may be no rows, or no room for them in a workbook.
        any_row = [["a"] for _ in rows.texts]
        yield as_table(compute(any_row))[:0]
        for chunk in chunks:
            if as_json:
                results.extend(chunk)
            yield as_table(chunk)

    if output:
        outputs.write(InputCells(rows.tables), tables(), output)
        console.print(f"Wrote {counted(len(rows), 'row')} to {output}.")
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


def show(rows: "Input", results: Results) -> None:
    """Print a table of the results, each with the start of its text."""
    lines = []
    for text, result in zip(joined_texts(rows), results, strict=True):
        cells = [f"{value:.5f}" if isinstance(value, float) else value for value in result.values()]
        lines.append([*cells, shorten(text, 80)])
    print_table([*results[0], "text"], lines)


def joined_texts(rows: "Input") -> list[str]:
    """Each row's text to show, with a bar between the two of a pair."""
    from finetide.data.batch.inputs import as_rows

    return [" | ".join(row) for row in as_rows(rows.texts)]
