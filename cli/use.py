"""The commands that use a model."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from finetide.cli import batch
from finetide.cli.common import Json, Model, Settings, Texts, print_json, print_table, say
from finetide.errors import UserError
from finetide.spec import SPEC_FILE, Spec
from finetide.system.progress import status
from finetide.system.text import quoted

_NOTED = {"empty", "cut_tokens"}
InputFile = Annotated[
    str | None, typer.Option("--input", help="A file of texts, in any format that `run` reads.")
]
Output = Annotated[
    Path | None,
    typer.Option(help="Write the input's columns and the results: .csv, .xlsx, .jsonl, .parquet."),
]


def predict(
    model: Model,
    text: Annotated[str | None, typer.Argument(help="A text to classify.")] = None,
    text_pair: Annotated[str | None, typer.Argument(help="The second text of a pair.")] = None,
    input_file: InputFile = None,
    output: Output = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the weightiest words, and similar labelled rows.")
    ] = False,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Classify a text, a pair, or every row of a file."""
    given = [[one] for one in (text, text_pair) if one is not None]
    config = batch.checked_settings(given, input_file, output, columns, settings)
    with status("Loading the model"):
        from finetide.inference import predicting
        from finetide.inference.similar import Labelled
        from finetide.registry.locate import locate
        from finetide.registry.versions import Registry

        place, trust = locate(registry := Registry(), model), config.model.trust_remote_code
        device, revision = config.train.device, config.model.revision
        classifier = predicting.load_classifier(registry, place, device, trust, revision)
        labelled = Labelled.of(registry, place) if explain else None
    spec, marked = classifier.spec, Counter[str]()
    rows = batch.read_rows(given, input_file, config, spec, len(spec.text) or None)

    def answered(texts: list[list[str]]) -> batch.Results:
        part = predicting.predict(classifier, texts, explain, labelled)
        marked.update(key for answer in part for key in answer)
        return part

    as_table = partial(predicting.prediction_table, spec=spec)
    size = 128 if explain else 2048
    answers = batch.deliver(
        rows, spec, answered, as_table, size=size, output=output, as_json=as_json
    )
    if answers and explain:
        for answer, *row in zip(answers, *(side.to_pylist() for side in rows.texts), strict=True):
            _show_why(" | ".join(row), answer)
    elif answers:
        batch.show(rows, [_in_brief(answer, bool(_NOTED & set(marked))) for answer in answers])
    batch.warn_of_texts(
        marked["empty"], marked["cut_tokens"], "marked `empty`, and given no answer"
    )


def _in_brief(answer: dict[str, Any], has_note: bool) -> dict[str, Any]:
    brief = {k: v for k, v in answer.items() if k in ("label", "score", "value", "confident")}
    if "labels" in answer and "empty" in answer:
        brief = {"labels": None} | brief
    elif "labels" in answer:
        labels = [f"{name} ({answer['scores'][name]:.3f})" for name in answer["labels"]]
        brief = {"labels": ", ".join(labels) or "(none)"} | brief
    cut = f"{answer['cut_tokens']:,} tokens cut" if "cut_tokens" in answer else ""
    return brief | ({"note": "empty" if "empty" in answer else cut} if has_note else {})


def _show_why(text: str, answer: dict[str, Any]) -> None:
    say(quoted(text, 300))
    for key, value in _in_brief(answer, bool(_NOTED & set(answer))).items():
        if value is not None:
            say(f"  {key}: {value:.3f}" if isinstance(value, float) else f"  {key}: {value}")
    by_label: dict[str, list[str]] = {}
    for word in answer["words"]:
        about = f"words for {word['label']}" if "label" in word else "words"
        by_label.setdefault(about, []).append(f"{word['text']} ({word['weight']:+.2g})")
    for about, words in by_label.items():
        say(f"  {about}: {', '.join(words)}")
    for row in answer["similar"]:
        *texts, label = row.values()
        label = (", ".join(label) or "(none)") if isinstance(label, list) else label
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
    given = [texts] if texts else []
    config = batch.checked_settings(given, input_file, output, columns, settings)
    if len(config.data.text or ()) > 1:
        raise UserError("score takes one column at a time. Give --text once.")
    encoder = batch.load_transformer(model, "masked language model", config)
    from finetide.models.finetuning.mlm.scoring import pseudo_log_likelihoods, score_table

    rows = batch.read_rows(given, input_file, config, None, 1)

    def scored(texts: batch.Texts) -> batch.Results:
        return pseudo_log_likelihoods(encoder, texts[0], within_word)

    results = batch.deliver(
        rows, None, scored, score_table, size=256, output=output, as_json=as_json
    )
    if results:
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

    folder = Path(encoder.model.name_or_path)
    spec = Spec.load(folder) if (folder / SPEC_FILE).exists() else None
    chosen = pooling or embedding.declared_pooling(folder)
    rows = batch.read_rows([], input_file, config, spec, None)

    def embedded(texts: batch.Texts) -> Any:
        # A classifier's encoder embeds single texts and pairs alike.
        read = predicting.checked(texts, replace(spec, text=[])) if spec else texts
        return embedding.embed(encoder, read, chosen)

    batch.deliver(rows, spec, embedded, lambda table: table, size=512, output=output, as_json=False)
