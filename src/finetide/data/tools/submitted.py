"""From the tools' exports to tables with each row's answers, as people submitted them."""

import shlex
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.dataset import NOT_YET_LABELLED
from finetide.data.labels.multilabel import with_objects_joined, with_repeats_joined
from finetide.data.labels.spelling import label_parts
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.data.tools import argilla, doccano, jira, label_studio, prodigy, spacy
from finetide.data.tools.export import ToolExport
from finetide.errors import UserError
from finetide.system.text import listed, quoted

READERS = (label_studio.read, prodigy.read, argilla.read, spacy.read, doccano.read, jira.read)


def with_submitted_labels(tables: list[Table], data: DataConfig) -> list[Table]:
    """The tables with a column of labels, all for the same question. Other tables stay."""
    tables = [with_repeats_joined(table, data) for table in tables]
    exports = [_read_export(table, data) for table in tables]
    question = _choose_question(list(filter(None, exports)), data.label)

    labelled = []
    for table, export in zip(tables, exports, strict=True):
        if export:
            table = _labelled(export, question, data.label)
        labelled.append(table if table.label else with_objects_joined(table, data))
    return labelled


def _read_export(table: Table, data: DataConfig) -> ToolExport | None:
    for read in READERS:
        export = read(table, data)
        if export:
            return export
    return None


def _choose_question(exports: list[ToolExport], label: str | None) -> str | None:
    """The question to learn. None if there is none, or if --label names some other column."""
    asked = list(dict.fromkeys(question for export in exports for question in export.questions))
    if not asked:
        return None
    candidates = _questions_named(label, asked, exports) if label else asked
    if len(candidates) == 1:
        return candidates[0]
    if label and not candidates and _names_a_column(label, exports):
        return None

    first = next(export for export in exports if export.questions)
    problem = "answers several questions" if candidates else f"has no question {quoted(label)}"
    lines = [f"{first.table.name}, from {first.tool}, {problem}:"]
    lines += [f"  {question}: {_commonest_answers(exports, question)}" for question in asked[:20]]
    lines.append(f"Name the one to learn, for example: --label {shlex.quote(asked[0])}")
    raise UserError("\n".join(lines))


def _questions_named(label: str, asked: list[str], exports: list[ToolExport]) -> list[str]:
    """The question that --label names, or else those that the column of that name stands for."""
    for question in asked:
        if name_key(question) == name_key(label):
            return [question]
    aliased: set[str] = set()
    for export in exports:
        column = columns.find(export.table, label)
        aliased.update(export.aliases.get(column or "", ()))
    return [question for question in asked if question in aliased]


def _names_a_column(label: str, exports: list[ToolExport]) -> bool:
    first_name = label.partition(",")[0]
    return label.isdecimal() or any(columns.find(export.table, first_name) for export in exports)


def _commonest_answers(exports: list[ToolExport], question: str) -> str:
    counts = Counter[str]()
    for export in exports:
        for annotation in export.annotations:
            if annotation.question == question and annotation.cell:
                counts.update(label_parts(annotation.cell))
    return listed((quoted(label, 30) for label, _ in counts.most_common()), 3)


def _labelled(export: ToolExport, question: str | None, label: str | None) -> Table:
    """The export's table with the answers to a question. Rows that have none are set aside."""
    how = [f"{export.tool} export", *export.table.how]
    table = replace(export.table, how=how, not_inferred=export.own_columns)
    if question is None:
        return table

    answers, set_aside = _answers_by_row(export, question)
    first_answers = [next(filter(None, ballot), None) for ballot in answers]
    name = (label and columns.find(table, label)) or question
    return replace(
        table,
        cells=pa.table(table.columns | {name: pa.array(first_answers, pa.string())}),
        class_names={key: value for key, value in table.class_names.items() if key != name},
        label=name,
        set_aside=set_aside,
        answers=answers,
        annotator=export.annotator,
    )


def _answers_by_row(export: ToolExport, question: str) -> tuple[list[list[str]], dict[int, str]]:
    """Each row's answers, and by line the reason why a row has none."""
    lines = export.table.lines.to_pylist()
    answers: list[list[str]] = [[] for _ in lines]
    refusals = {}
    for annotation in export.annotations:
        if annotation.question == question and annotation.cell is not None:
            answers[annotation.row].append(annotation.cell)
        elif annotation.question in (question, None) and annotation.refusal:
            refusals[annotation.row] = annotation.refusal

    unanswered = [row for row, ballot in enumerate(answers) if not ballot]
    return answers, {lines[row]: refusals.get(row, NOT_YET_LABELLED) for row in unanswered}
