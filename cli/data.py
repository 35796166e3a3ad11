"""`finetide validate` and `finetide init`: look at data without training on it."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finetide.cli.common import (
    Checkpoint,
    Columns,
    Json,
    Label,
    Levels,
    MachineLabel,
    Name,
    Query,
    Settings,
    Source,
    TableName,
    Texts,
    config_from,
    out,
    print_json,
)
from finetide.errors import UserError
from finetide.system.files import replacing
from finetide.system.progress import status
from finetide.system.text import printable, shorten, without_secrets, without_secrets_in

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.data.dataset import Dataset
    from finetide.data.summary import Summary

CLASSES_SHOWN = 12


def validate(
    source: Source,
    text: Texts = None,
    label: Label = None,
    query: Query = None,
    table: TableName = None,
    columns: Columns = None,
    levels: Levels = None,
    machine_label: MachineLabel = None,
    settings: Settings = None,
    output: Annotated[
        Path | None, typer.Option(metavar="ROWS.jsonl", help="Write the rows as they were read.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read and check data, and say how it was understood."""
    from finetide.data.batch.outputs import check_apart, check_output
    from finetide.data.sources.finding import sources_of

    config = config_from(
        source,
        text,
        label,
        settings,
        query=query,
        table=table,
        columns=columns,
        levels=levels,
        machine_label=machine_label,
    )
    if output:
        check_output(output, (".jsonl", ".ndjson", ".json"))
        check_apart(output, sources_of(config.data).values())
    dataset = _validated(config)
    summary = dataset.summary()
    if output:
        _write_rows(output, dataset)
    if as_json:
        print_json(summary)
        return

    _show(summary)
    if summary.rows["train"] and summary.rows["validation"]:
        flags = {
            "--query": query,
            "--table": table,
            "--text": text,
            "--label": label,
            "--column": columns,
            "--level": levels,
            "--machine-label": machine_label,
            "--set": [without_secrets_in(setting) for setting in settings or ()],
        }
        out.print(printable(f"\nNext: {_run_command(source, flags)}"))


def init(
    source: Source,
    name: Name = None,
    model: Checkpoint = None,
    text: Texts = None,
    label: Label = None,
    query: Query = None,
    table: TableName = None,
    columns: Columns = None,
    levels: Levels = None,
    machine_label: MachineLabel = None,
    settings: Settings = None,
) -> None:
    """Write a commented config for this data."""
    from finetide.config.template import render

    config = config_from(
        source,
        text,
        label,
        settings,
        name,
        model,
        query=query,
        table=table,
        columns=columns,
        levels=levels,
        machine_label=machine_label,
    )
    path = Path(f"{config.name}.yaml")
    if path.exists():
        raise UserError(f"{path} exists already. Move it away, or give another --name.")

    summary = _validated(config).summary()
    inferred = {
        "text": None if config.data.join else summary.text,
        "label": None if config.data.levels else summary.label,
        # One class a row, of however many there will be.
        "task": "multiclass" if summary.task == "binary" else summary.task,
    }
    has_secrets = config.shareable() != config.model_dump(mode="json")
    _write_config(path, render(config, inferred, Path.cwd()), is_private=has_secrets)

    _show(summary)
    checkpoint = config.model.checkpoint
    start = "a model chosen for the data" if checkpoint == "auto" else checkpoint
    out.print(printable(f"\nWrote {path}, which starts from {start}."))
    out.print(f"Next: finetide run {shlex.quote(str(path))}")


def _run_command(source: str, flags: dict[str, str | list[str] | None]) -> str:
    words = ["finetide", "run", without_secrets(source)]
    for flag, values in flags.items():
        for value in [values] if isinstance(values, str) else values or ():
            words += [flag, value]
    return shlex.join(words)


def _write_config(path: Path, content: str, *, is_private: bool) -> None:
    try:
        path.touch(0o600 if is_private else 0o666, exist_ok=False)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror}. Try another folder."
        ) from error


def _validated(config: "Config") -> "Dataset":
    from finetide.steps.ask_llm import kept_answers
    from finetide.steps.context import Context
    from finetide.steps.download import download
    from finetide.steps.validate import read

    context = Context()
    with status("Reading"):
        files = download(context, config.data)
        answers = kept_answers(context, files, config)
        return replace(read(context, files, config.data, answers=answers), limit=None)


def _show(summary: "Summary") -> None:
    from finetide.data.remarks import needs_action

    splits = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
    classes = [f"{shorten(name, 40)} ({count:,})" for name, count in summary.labels.items()]
    if len(classes) > CLASSES_SHOWN:
        classes[CLASSES_SHOWN:] = [f"and {len(classes) - CLASSES_SHOWN:,} more"]
    facts = {
        "Task": summary.task,
        "Text": ", ".join(summary.text),
        "Label": summary.label,
        "Classes": ", ".join(classes),
        "Rows": f"{summary.rows_read:,} read: {splits}, {summary.set_aside:,} set aside",
        "Set aside": summary.set_aside_file,
    }

    lines = [*summary.brief_reading(), ""]
    lines += [f"{name:<10} {value}" for name, value in facts.items() if value]
    lines += summary.suggestions()
    if summary.warnings:
        lines.append("")
    for finding in summary.warnings:
        lines.append(f"{'Warning' if needs_action(finding) else 'Note'}: {finding}")
    out.print("\n".join(map(printable, lines)))


def _write_rows(path: Path, dataset: "Dataset") -> None:
    try:
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in dataset.records())
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Give another.") from error
