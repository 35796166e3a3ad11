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
    """A table that no tool wrote stays as it is. All are asked the same question."""
    tables = [with_repeats_joined(table, data) for table in tables]
    found = [next(filter(None, (read(t, data) for read in READERS)), None) for t in tables]
    exports = [export for export in found if export]
    question = _question(exports, data.label)
    tables = [
        _labelled(export, question, data.label) if export else table
        for table, export in zip(tables, found, strict=True)
    ]
    return [table if table.label else with_objects_joined(table, data) for table in tables]


def _question(exports: list[ToolExport], label: str | None) -> str | None:
    """None if there is none, or if --label names some other column."""
    asked = list(dict.fromkeys(question for export in exports for question in export.questions))
    meant = asked
    if label:
        named = [question for question in asked if name_key(question) == name_key(label)]
        aliased = {
            q for e in exports for q in e.aliases.get(columns.find(e.table, label) or "", ())
        }
        meant = named[:1] or [question for question in asked if question in aliased]
        has_column = label.isdecimal() or any(
            columns.find(export.table, label.partition(",")[0]) for export in exports
        )
        if not meant and (has_column or not asked):
            return None
    if len(meant) == 1 or not asked:
        return next(iter(meant), None)
    lines = []
    for question in asked[:20]:
        cells = (
            a.cell for e in exports for a in e.annotations if a.question == question and a.cell
        )
        said = Counter(part for cell in cells for part in label_parts(cell))
        lines.append(f"  {question}: {listed((quoted(v, 30) for v, _ in said.most_common()), 3)}")
    first = next(export for export in exports if export.questions)
    problem = f"has no question {quoted(label)}" if not meant else "answers several questions"
    raise UserError(
        "\n".join([f"{first.table.name}, from {first.tool}, {problem}:", *lines])
        + f"\nName the one to learn, for example: --label {shlex.quote(asked[0])}"
    )


def _labelled(export: ToolExport, question: str | None, name: str | None) -> Table:
    table = export.table
    table = replace(table, how=[f"{export.tool} export", *table.how], not_inferred=export.own)
    if question is None:
        return table
    answers: list[list[str]] = [[] for _ in range(table.cells.num_rows)]
    refusals = {}
    for row, asked, cell, refusal in export.annotations:
        if asked == question and cell is not None:
            answers[row].append(cell)
        elif asked in (question, None) and refusal:
            refusals[row] = refusal
    set_aside = {
        line: refusals.get(row, NOT_YET_LABELLED)
        for row, line in enumerate(table.lines.to_pylist())
        if not answers[row]
    }
    cells = [next(filter(None, said), None) for said in answers]
    name = (name and columns.find(table, name)) or question
    return replace(
        table,
        cells=pa.table(table.columns | {name: pa.array(cells, pa.string())}),
        class_names={key: value for key, value in table.class_names.items() if key != name},
        label=name,
        set_aside=set_aside,
        answers=answers,
        annotator=export.annotator,
    )
