"""The commands that use a model."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from finetide.cli.common import (
    Json,
    Model,
    Settings,
    Texts,
    err,
    overrides_from,
    print_json,
    print_table,
)

from finetide.errors import UserError
from finetide.text import shorten

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.data.inputs import Input
    from finetide.inference.loading import Loaded

InputFile = Annotated[
    str | None, typer.Option("--input", help="A file of texts, in any format that `run` reads.")
]
Output = Annotated[
    Path | None,
    typer.Option(help="Write the input's columns and the results to .csv, .jsonl or .parquet."),
]
Results = list[dict[str, Any]]


class Pooling(StrEnum):
    FIRST = "first"
    MEAN = "mean"
    ALL = "all"


def predict(
    model: Model,
    text: Annotated[str | None, typer.Argument(help="A text to classify.")] = None,
    text_pair: Annotated[str | None, typer.Argument(help="The second text of a pair.")] = None,
    input_file: InputFile = None,
    output: Output = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Classify a text, a pair, or every row of a file."""
    given = [[one] for one in (text, text_pair) if one is not None]
    config = _check(given, input_file, output, columns, settings)
    from finetide.inference import predictor
    from finetide.inference.tables import prediction_table

    loaded = _load(model, "classifier", config)
    spec = predictor.spec_of(loaded)
    rows = _rows(given, input_file, config, spec.text, len(spec.text) or None)
    chunks = _in_chunks(rows, lambda texts: predictor.answers(loaded, texts))
    if (
        answers := _deliver(
            rows, chunks, output, as_json, lambda part: prediction_table(part, spec)
        )
    ) is None:
        return
    if spec.task == "multilabel":
        answers = [
            {
                "labels": ", ".join(
                    f"{name} ({answer['scores'][name]:.3f})" for name in answer["labels"]
                )
                or "(none)"
            }
            for answer in answers
        ]
    _print(rows, [{k: v for k, v in answer.items() if k != "scores"} for answer in answers])


def score(
    model: Model,
    texts: Annotated[list[str] | None, typer.Argument(help="Texts to score.")] = None,
    input_file: InputFile = None,
    output: Output = None,
    within_word: Annotated[
        bool, typer.Option("--within-word", help="Also mask each word's later pieces.")
    ] = False,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Give each text's pseudo-log-likelihood under a masked language model."""
    given = [texts] if texts else []
    config = _check(given, input_file, output, columns, settings)
    if len(config.data.text or ()) > 1:
        raise UserError("score takes one column at a time. Give --text once.")
    from finetide.inference.scoring import pseudo_log_likelihoods
    from finetide.inference.tables import score_table

    loaded = _load(model, "masked language model", config)
    rows = _rows(given, input_file, config, [], 1)
    chunks = _in_chunks(
        rows, lambda texts: pseudo_log_likelihoods(loaded, texts[0], within_word), 256
    )
    if (results := _deliver(rows, chunks, output, as_json, score_table)) is not None:
        for result in results:
            result["tokens"] = "  ".join(f"{t['token']} {t['score']:.2f}" for t in result["tokens"])
        _print(rows, results)


def fill_mask(
    model: Model,
    text: Annotated[str, typer.Argument(help="A text with [MASK] in it.")],
    top: Annotated[int, typer.Option(min=1, help="How many candidates to list.")] = 5,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the likeliest tokens for each [MASK]."""
    from finetide.inference import scoring

    loaded = _load(model, "masked language model", _check([[text]], None, None, None, settings))
    candidates = scoring.fill_mask(loaded, text, top)
    if as_json:
        print_json(candidates)
    else:
        print_table(list(candidates[0]), [list(candidate.values()) for candidate in candidates])


def embed(
    model: Model,
    input_file: Annotated[str, typer.Option("--input", help="A file of texts.")],
    output: Annotated[Path, typer.Option(help="The .parquet file to write.")],
    pooling: Annotated[
        Pooling, typer.Option(help="The first token, the mean, or all tokens.")
    ] = Pooling.FIRST,
    columns: Texts = None,
    settings: Settings = None,
) -> None:
    """Write each row's last hidden states to Parquet."""
    from finetide.data.export import check_output

    check_output(output, (".parquet",))
    config = _check([], input_file, output, columns, settings)
    from finetide.inference import embedding

    loaded = _load(model, "encoder", config)
    rows = _rows([], input_file, config, loaded.spec.text if loaded.spec else [], None)
    chunks = _in_chunks(rows, lambda texts: embedding.embed(loaded, texts, pooling.value), 512)
    _deliver(rows, chunks, output, False, lambda table: table)


def _check(
    given: list[list[str]],
    input_file: str | None,
    output: Path | None,
    columns: list[str] | None,
    settings: list[str] | None,
) -> "Config":
    """The settings, once the arguments make sense: loading a model takes a while."""
    from finetide.config.loading import changed
    from finetide.data.export import check_output

    if bool(given) == bool(input_file):
        raise UserError("Give either the text itself or --input FILE.")
    if output:
        check_output(output)
        if input_file and output.resolve() == Path(input_file).resolve():
            raise UserError("--output would overwrite the input. Give another file.")
    flags = {"data.source": input_file or "-", "data.text": columns}
    return changed({}, overrides_from(settings, flags))


def _load(model: str, head: str, config: "Config") -> "Loaded":
    from finetide.inference.loading import load

    return load(model, head, config.train.device, config.model.trust_remote_code)


def _rows(
    given: list[list[str]], file: str | None, config: "Config", prefer: list[str], count: int | None
) -> "Input":
    import pyarrow as pa

    from finetide.data.inputs import Input, read_input

    if file:
        rows = read_input(file, config.data, prefer, count)
        if not len(rows.table):
            raise UserError(f"{file} has no rows. Give a file with at least one text.")
        return rows
    table = pa.table(dict(zip(("text", "text_pair"), given, strict=False)))
    return Input(table, table.columns)


def _in_chunks(
    rows: "Input", compute: Callable[[list[list[str]]], Any], size: int = 2048
) -> Iterator[Any]:
    from finetide.progress import progress_bar

    total = len(rows.table)
    with progress_bar("Rows") as update:
        for start in range(0, total, size):
            if total > size:
                update(start, total, "")
            yield compute([column[start : start + size].to_pylist() for column in rows.texts])


def _deliver(
    rows: "Input",
    chunks: Iterator[Any],
    output: Path | None,
    as_json: bool,
    as_table: Callable[[Any], Any],
) -> Results | None:
    """Write the file and print the JSON that were asked for. If neither was, return the results."""
    from finetide.data import export

    if as_json or not output:
        chunks = iter(kept := list(chunks))
        results = [result for chunk in kept for result in chunk]
        if not as_json:
            return results
        print_json(results)
    if output:
        export.write(rows.table, map(as_table, chunks), output)
        err.print(f"Wrote {len(rows.table):,} rows to {output}.")
    return None


def _print(rows: "Input", results: Results) -> None:
    texts = [
        " | ".join(row) for row in zip(*(column.to_pylist() for column in rows.texts), strict=True)
    ]
    lines = [
        [*(f"{v:.5f}" if isinstance(v, float) else v for v in result.values()), shorten(text, 80)]
        for text, result in zip(texts, results, strict=True)
    ]
    print_table([*results[0], "text"], lines)
