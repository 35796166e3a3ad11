"""What every tool's reader returns: who answered what, apart from what no one submitted."""

from dataclasses import dataclass, field
from typing import NamedTuple

from finetide.data.readers.table import Table

SKIPPED = "the annotator skipped the text"
JOINED = "another row stands for all annotations of its text"
EMPTY = ""  # submitted with nothing chosen, which is an answer only where a text may have no label


class Annotation(NamedTuple):
    row: int  # from 0
    question: str | None  # None if a refusal is of the whole row
    cell: str | None = None  # what a person submitted
    refusal: str | None = None  # else why it is no label


@dataclass(frozen=True)
class ToolExport:
    tool: str
    table: Table
    annotations: list[Annotation]
    own: list[str]  # the tool's own columns, which hold neither text nor a label to infer
    # The questions that a column's name stands for, if it is given as --label.
    aliases: dict[str, set[str]] = field(default_factory=dict)
    annotator: str | None = None  # a column, if each row is one person's

    @property
    def questions(self) -> list[str]:
        return list(dict.fromkeys(one.question for one in self.annotations if one.question))
