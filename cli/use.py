"""The commands that use a model."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from finetide.cli import batch
from finetide.cli.common import Json, Model, Settings, Texts, print_json, print_table
from finetide.display.progress import status
from finetide.errors import UserError
from finetide.spec import SPEC_FILE, Spec

InputFile = Annotated[
    str | None, typer.Option("--input", help="A file of texts, in any format that `run` reads.")
]
Output = Annotated[
    Path | None,
    typer.Option(help="Write the input's columns and the results to .csv, .jsonl or .parquet."),
]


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
    config = batch.checked_settings(given, input_file, output, columns, settings)
    with status("Loading the model"):
        from finetide.inference.predicting import load_classifier, prediction_table
        from finetide.inference.predicting import predict as answers_for
        from finetide.registry.versions import Registry

        classifier = load_classifier(
            Registry(), model, config.train.device, config.model.trust_remote_code
        )
    spec = classifier.spec
    rows = batch.read_rows(given, input_file, config, spec, len(spec.text) or None)
    chunks = batch.in_chunks(rows, lambda texts: answers_for(classifier, texts))
    answers = batch.deliver(
        rows, chunks, output, as_json, lambda part: prediction_table(part, spec)
    )
    if answers:
        batch.show(rows, [_in_brief(answer) for answer in answers])


def _in_brief(answer: dict[str, Any]) -> dict[str, Any]:
    if "labels" not in answer:
        return {key: value for key, value in answer.items() if key != "scores"}
    labels = [f"{name} ({answer['scores'][name]:.3f})" for name in answer["labels"]]
    marked = {key: value for key, value in answer.items() if key == "confident"}
    return {"labels": ", ".join(labels) or "(none)"} | marked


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
    config = batch.checked_settings(given, input_file, output, columns, settings)
    if len(config.data.text or ()) > 1:
        raise UserError("score takes one column at a time. Give --text once.")
    encoder = batch.load_encoder(model, "masked language model", config)
    from finetide.mlm.scoring import pseudo_log_likelihoods, score_table

    rows = batch.read_rows(given, input_file, config, None, 1)
    chunks = batch.in_chunks(
        rows, lambda texts: pseudo_log_likelihoods(encoder, texts[0], within_word), 256
    )
    if results := batch.deliver(rows, chunks, output, as_json, score_table):
        for result in results:
            result["tokens"] = "  ".join(f"{t['token']} {t['score']:.2f}" for t in result["tokens"])
        batch.show(rows, results)


def fill_mask(
    model: Model,
    text: Annotated[str, typer.Argument(help="A text with [MASK] in it.")],
    top: Annotated[int, typer.Option(min=1, help="How many candidates to list.")] = 5,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the likeliest tokens for each [MASK]."""
    config = batch.checked_settings([[text]], None, None, None, settings)
    encoder = batch.load_encoder(model, "masked language model", config)
    from finetide.mlm import scoring

    candidates = scoring.fill_mask(encoder, text, top)
    if as_json:
        print_json(candidates)
    else:
        print_table(list(candidates[0]), [list(candidate.values()) for candidate in candidates])


def embed(
    model: Model,
    input_file: Annotated[str, typer.Option("--input", help="A file of texts.")],
    output: Annotated[Path, typer.Option(help="The .parquet file to write.")],
    pooling: Annotated[
        Literal["first", "mean", "all"],
        typer.Option(help="The first token, the mean, or all tokens."),
    ] = "first",
    columns: Texts = None,
    settings: Settings = None,
) -> None:
    """Write each row's last hidden states to Parquet."""
    from finetide.data.outputs import check_output

    check_output(output, (".parquet",))
    config = batch.checked_settings([], input_file, output, columns, settings)
    encoder = batch.load_encoder(model, "encoder", config)
    from finetide.inference import embedding

    folder = Path(encoder.model.name_or_path)
    spec = Spec.load(folder) if (folder / SPEC_FILE).exists() else None
    rows = batch.read_rows([], input_file, config, spec, None)
    chunks = batch.in_chunks(rows, lambda texts: embedding.embed(encoder, texts, pooling), 512)
    batch.deliver(rows, chunks, output, False, lambda table: table)
