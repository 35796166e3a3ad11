"""What the commands that use a model share: texts in, results out, a chunk at a time."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetide.cli.common import overrides_from, print_json, print_table
from finetide.display.progress import console, progress_bar, status
from finetide.display.text import counted, shorten, without_secrets
from finetide.errors import UserError
from finetide.spec import Spec

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.data.inputs import Input
    from finetide.encoder.forward import Encoder

Results = list[dict[str, Any]]
log = logging.getLogger(__name__)


def checked_settings(
    given: list[list[str]],
    input_file: str | None,
    output: Path | None,
    columns: list[str] | None,
    settings: list[str] | None,
    formats: tuple[str, ...] | None = None,
) -> "Config":
    """The settings, once the arguments make sense: loading a model takes a while."""
    from finetide.config.loading import changed
    from finetide.data.outputs import FORMATS, check_apart, check_output

    if bool(given) == bool(input_file):
        raise UserError("Give either the text itself or --input FILE.")
    if output:
        check_output(output, formats or FORMATS)
        check_apart(output, [input_file] if input_file else [])
    flags = {"data.source": input_file or "-", "data.text": columns}
    return changed({}, overrides_from(settings, flags))


def load_encoder(model: str, head: str, config: "Config") -> "Encoder":
    with status("Loading the model"):
        from finetide.encoder.forward import load_encoder
        from finetide.registry.locate import fetched, locate
        from finetide.registry.versions import Registry

        trust = config.model.trust_remote_code
        folder = fetched(registry := Registry(), locate(registry, model), trust)
        return load_encoder(folder, head, config.train.device, trust)


def read_rows(
    given: list[list[str]],
    file: str | None,
    config: "Config",
    spec: Spec | None,
    count: int | None,
    blank_lines: bool = False,
) -> "Input":
    import pyarrow as pa

    from finetide.data.inputs import Input, read_input

    if file:
        rows = read_input(file, config.data, spec, count, blank_lines)
        if not len(rows.table):
            raise UserError(
                f"{without_secrets(file)} has no rows. Give a file with at least one text."
            )
        return rows
    table = pa.table(dict(zip(("text", "text_pair"), given, strict=False)))
    return Input(table, table.columns)


def in_chunks(
    rows: "Input", compute: Callable[[list[list[str]]], Any], size: int = 2048
) -> Iterator[Any]:
    total = len(rows.table)
    with progress_bar("Rows") as update:
        for start in range(0, total, size):
            if total > size:
                update(start, total, "")
            yield compute([column[start : start + size].to_pylist() for column in rows.texts])


def deliver(
    rows: "Input",
    chunks: Iterator[Any],
    output: Path | None,
    as_json: bool,
    as_table: Callable[[Any], Any],
) -> Results | None:
    """Write the file and print the JSON that were asked for. If neither was, return the results."""
    from finetide.data import outputs

    if as_json or not output:
        chunks = iter(kept := list(chunks))
        results = [result for chunk in kept for result in chunk]
        if not as_json:
            return results
        print_json(results)
    if output:
        outputs.write(rows.table, map(as_table, chunks), output)
        console.print(f"Wrote {len(rows.table):,} rows to {output}.")
    return None


def warn_of_texts(empty: int, cut: int, fate: str) -> None:
    if empty:
        log.warning("No text in %s: %s.", counted(empty, "row"), fate)
    if cut:
        log.warning(
            "Too long for the model, and cut: %s. Split such texts, or train with a larger "
            "tokenize.max_length if the base model allows it.",
            counted(cut, "text"),
        )


def show(rows: "Input", results: Results) -> None:
    texts = [
        " | ".join(row) for row in zip(*(column.to_pylist() for column in rows.texts), strict=True)
    ]
    lines = [
        [*(f"{v:.5f}" if isinstance(v, float) else v for v in result.values()), shorten(text, 80)]
        for text, result in zip(texts, results, strict=True)
    ]
    print_table([*results[0], "text"], lines)
