"""The commands that use a model."""

import shlex
from collections import Counter
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from finetide.cli import batch, scoring
from finetide.cli.common import (
    Json,
    Model,
    Query,
    Settings,
    TableName,
    Texts,
    print_json,
    print_table,
    say,
)
from finetide.errors import UserError
from finetide.spec import SPEC_FILE, Spec
from finetide.system.progress import status
from finetide.system.text import listed, quoted

if TYPE_CHECKING:
    from finetide.inference.similar import LabelledRows

_BRIEF_FIELDS = ("label", "score", "value", "confident", "confident_label", "answered_by")
_NOTE_FIELDS = ("empty", "cut_tokens")
_FATE_OF_EMPTY = "marked `empty`, and given no answer"

InputFile = Annotated[
    str | None, typer.Option("--input", help="A file or a database of texts, as `run` reads them.")
]
Output = Annotated[
    Path | None,
    typer.Option(help="Write the input's columns and the results: .csv, .xlsx, .jsonl, .parquet."),
]


def predict(
    model: Annotated[
        str,
        typer.Argument(
            help="NAME (its champion), NAME@3, NAME@latest, a folder, a hub id, "
            "or a .yaml config with a `predict` section."
        ),
    ],
    text: Annotated[str | None, typer.Argument(help="A text to classify.")] = None,
    text_pair: Annotated[str | None, typer.Argument(help="The second text of a pair.")] = None,
    input_file: InputFile = None,
    query: Query = None,
    table: TableName = None,
    output: Annotated[
        str | None,
        typer.Option(
            help="A file for the input's columns and the answers: .csv, .xlsx, .jsonl, .parquet. "
            "Or, with --id, a folder or a database that gains the answers it lacks."
        ),
    ] = None,
    output_table: scoring.OutputTable = None,
    id_column: scoring.IdColumn = None,
    rescore: scoring.Rescore = False,
    cluster: scoring.Cluster = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the weightiest words, and similar labelled rows.")
    ] = False,
    columns: Texts = None,
    cells: Annotated[
        list[str] | None,
        typer.Option(
            "--column", metavar="COL=VALUE", help="A value beside a typed text; once for each."
        ),
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Classify a text, a pair, or the rows of a file or a database."""
    typed = [[side] for side in (text, text_pair) if side is not None]
    if cells and not typed:
        raise UserError("--column goes with a typed text. An input has its values in its columns.")

    from finetide.llm.remembered import remembered

    section = scoring.Flags(
        input_file, query, table, id_column, output, output_table, rescore, cluster
    )
    if scoring.is_asked_for(model, section):
        if typed or explain:
            raise UserError(
                "A table or a folder of answers takes neither a typed text nor --explain. "
                "Give a model's name, and as --output a file or nothing."
            )
        scoring.score_new_rows(model, section, columns, settings, as_json)
        return

    defaults = remembered(model)
    if typed and not any([*astuple(section), explain, columns, cells, settings, defaults]):
        _predict_at_once(model, typed, as_json)
        return

    file = Path(output) if output else None
    data_flags: dict[str, Any] = {"query": query, "table": table, "id": id_column}
    config = batch.checked_settings(
        typed, input_file, file, columns, settings, defaults=defaults, **data_flags
    )
    with status("Loading the model"):
        from finetide.inference import predicting
        from finetide.inference.answer_columns import prediction_table
        from finetide.inference.unsure import LlmFallback
        from finetide.registry.catalog import Catalog
        from finetide.registry.locate import locate

        catalog = Catalog()
        place = locate(catalog, model)
        classifier = predicting.load_classifier(
            catalog,
            place,
            config.train.device,
            trust_remote_code=config.model.trust_remote_code,
            revision=config.model.revision,
        )
        labelled = _labelled_rows(place) if explain else None

    spec = classifier.spec
    typed_cells = _typed_cells(cells or [], spec) if typed else None
    rows = batch.read_pieces(typed, input_file, config, spec, len(spec.text) or None, typed_cells)
    fallback = LlmFallback.of(config)
    noted: Counter[str] = Counter()  # how many answers have each of the note's fields

    def answer_chunk(chunk: batch.Chunk) -> batch.Results:
        answers = predicting.predict(
            classifier, chunk.texts, chunk.cells, explain=explain, labelled=labelled
        )
        if fallback and chunk.is_made_up:
            answers = [answer | {"answered_by": "model"} for answer in answers]
        elif fallback:
            answers = fallback.answer(answers, chunk.texts, chunk.cells, spec)
        for answer in answers:
            noted.update(field for field in _NOTE_FIELDS if field in answer)
        return answers

    as_table = partial(prediction_table, spec=spec)
    size = 128 if explain else 2048
    answers = batch.deliver(
        rows, spec, answer_chunk, as_table, size=size, output=file, as_json=as_json
    )

    if answers and explain:
        for row_text, answer in zip(batch.joined_texts(rows), answers, strict=True):
            _show_explanation(row_text, answer)
    elif answers:
        _show_answers(batch.joined_texts(rows), answers)
    batch.warn_of_texts(noted["empty"], noted["cut_tokens"], _FATE_OF_EMPTY)
    if fallback:
        fallback.report(spec)


def _predict_at_once(model: str, typed: batch.TextsByColumn, as_json: bool) -> None:
    """A typed text with no setting needs neither a config nor tables, which are slow to import."""
    with status("Loading the model"):
        from finetide.inference import predicting
        from finetide.registry.catalog import Catalog
        from finetide.registry.locate import locate

        catalog = Catalog()
        classifier = predicting.load_classifier(catalog, locate(catalog, model))

    [answer] = predicting.predict(classifier, typed, _typed_cells([], classifier.spec))
    if as_json:
        print_json([answer])
    else:
        _show_answers([" | ".join(text for [text] in typed)], [answer])
    batch.warn_of_texts("empty" in answer, "cut_tokens" in answer, _FATE_OF_EMPTY)


def _labelled_rows(place: object) -> "LabelledRows | None":
    """Only an explanation needs them, and the libraries that read them."""
    from finetide.inference.similar import LabelledRows
    from finetide.registry.versions import Registry

    return LabelledRows.of(Registry(), place)


def _show_answers(texts: list[str], answers: batch.Results) -> None:
    with_note = any(map(_note, answers))
    batch.show(texts, [_in_brief(answer, with_note=with_note) for answer in answers])


def _typed_cells(assignments: list[str], spec: Spec) -> dict[str, str]:
    """The values of `--column`, which must be given for the model's columns and no others."""
    names = list(spec.columns or ())
    cells = {}
    for assignment in assignments:
        named = [name for name in names if assignment.startswith(f"{name}=")]
        if not named:
            known = listed(map(quoted, names), 30) or "nothing"
            raise UserError(
                f"--column {quoted(assignment)} fits none of the model's columns. Write it as "
                f"--column COL=VALUE. Beside the text, the model reads {known}."
            )
        name = max(named, key=len)  # a name may hold a = of its own
        cells[name] = assignment.removeprefix(f"{name}=")

    flags = [f"--column {shlex.quote(f'{name}=')}" for name in names if name not in cells]
    if flags:
        raise UserError(
            "The model reads columns beside the text. Add these, each with its value, "
            f"or with none if that is unknown: {' '.join(flags)}"
        )
    return cells


def _in_brief(answer: dict[str, Any], *, with_note: bool) -> dict[str, Any]:
    """The fields of an answer that fit on a line of a terminal."""
    brief: dict[str, Any] = {}
    if "labels" in answer:
        brief["labels"] = None if "empty" in answer else _labels_with_scores(answer)
    brief |= {field: value for field, value in answer.items() if field in _BRIEF_FIELDS}
    if with_note:
        brief["note"] = _note(answer)
    return brief


def _labels_with_scores(answer: dict[str, Any]) -> str:
    labels = [f"{name} ({answer['scores'][name]:.3f})" for name in answer["labels"]]
    return ", ".join(labels) or "(none)"


def _note(answer: dict[str, Any]) -> str:
    if "empty" in answer:
        return "empty"
    return f"{answer['cut_tokens']:,} tokens cut" if "cut_tokens" in answer else ""


def _show_explanation(text: str, answer: dict[str, Any]) -> None:
    say(quoted(text, 300))
    for field, value in _in_brief(answer, with_note=bool(_note(answer))).items():
        if value is not None:
            say(f"  {field}: {value:.3f}" if isinstance(value, float) else f"  {field}: {value}")

    by_heading: dict[str, list[str]] = {}
    for word in answer["words"]:
        heading = f"words for {word['label']}" if "label" in word else "words"
        by_heading.setdefault(heading, []).append(f"{word['text']} ({word['weight']:+.2g})")
    for heading, words in by_heading.items():
        say(f"  {heading}: {', '.join(words)}")

    for row in answer["similar"]:
        *texts, label = row.values()
        if isinstance(label, list):
            label = ", ".join(label) or "(none)"
        say(f"  like {quoted(' | '.join(texts), 120)}, labelled {label}")
    say("")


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
    typed = [texts] if texts else []
    config = batch.checked_settings(typed, input_file, output, columns, settings)
    if len(config.data.text or ()) > 1:
        raise UserError("score takes one column at a time. Give --text once.")
    encoder = batch.load_transformer(model, "masked language model", config)
    from finetide.models.finetuning.mlm.scoring import pseudo_log_likelihoods, score_table

    rows = batch.read_pieces(typed, input_file, config, None, 1)

    def scored(chunk: batch.Chunk) -> batch.Results:
        return pseudo_log_likelihoods(encoder, chunk.texts[0], within_word)

    results = batch.deliver(
        rows, None, scored, score_table, size=256, output=output, as_json=as_json
    )
    if results:
        for result in results:
            tokens = (f"{token['token']} {token['score']:.2f}" for token in result["tokens"])
            result["tokens"] = "  ".join(tokens)
        batch.show(batch.joined_texts(rows), results)


def fill_mask(
    model: Model,
    text: Annotated[str, typer.Argument(help="A text with [MASK] in it.")],
    top: Annotated[int, typer.Option(min=1, help="How many candidates to list.")] = 5,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the likeliest tokens for each [MASK]."""
    config = batch.checked_settings([[text]], None, None, None, settings)
    encoder = batch.load_transformer(model, "masked language model", config)
    from finetide.models.finetuning.mlm import scoring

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
        Literal["first", "mean", "all"] | None,
        typer.Option(
            help="The first token, the mean, or all tokens. "
            "By default what the model declares, else first."
        ),
    ] = None,
    columns: Texts = None,
    settings: Settings = None,
) -> None:
    """Write each row's last hidden states to Parquet."""
    from finetide.data.batch.outputs import check_output

    check_output(output, (".parquet",))
    config = batch.checked_settings([], input_file, output, columns, settings)
    encoder = batch.load_transformer(model, "encoder", config)
    from finetide.inference import embedding, predicting
    from finetide.models.encoders.base import declared_pooling

    folder = Path(encoder.model.name_or_path)
    # An encoder reads no columns beside the text.
    spec = replace(Spec.load(folder), columns=None) if (folder / SPEC_FILE).exists() else None
    chosen_pooling = pooling or declared_pooling(folder) or "first"
    rows = batch.read_pieces([], input_file, config, spec, None)

    def embedded(chunk: batch.Chunk) -> Any:
        texts = chunk.texts
        # A classifier's encoder embeds single texts and pairs alike.
        checked = predicting.model_input(texts, replace(spec, text=[])) if spec else texts
        return embedding.embed(encoder, checked, chosen_pooling)

    batch.deliver(rows, spec, embedded, lambda table: table, size=512, output=output, as_json=False)
