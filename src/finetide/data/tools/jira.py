"""Jira: a field with several values has a column for each, all under one name."""

import re

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport

_OWN = re.compile(r"Issue (key|id)|Project .+|Assignee.*|Reporter.*|Creator.*|Watchers.*|Votes")


def read(table: Table, data: DataConfig) -> ToolExport | None:
    """Any field may be the label, so the user has to name it. A blank one was not filled in."""
    if not {"Summary", "Issue key"} <= set(table.columns):
        return None

    annotations = []
    question = columns.find(table, data.label or "")
    if question:
        cells = columns.as_text(table, question).to_pylist()
        annotations = [Annotation(row, question, cell) for row, cell in enumerate(cells) if cell]
    return ToolExport("Jira", table, annotations, list(filter(_OWN.fullmatch, table.columns)))
