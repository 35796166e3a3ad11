"""What every tool's reader returns: who answered what, apart from what no one submitted."""

from dataclasses import dataclass, field

from finetide.data.readers.table import Table

# Reasons to set a row aside.
SKIPPED = "the annotator skipped the text"
JOINED = "another row stands for all annotations of its text"

EMPTY = ""  # submitted with nothing chosen, which is an answer only where a text may have no label


@dataclass(frozen=True)
class Annotation:
    """One person's answer to one question about a row, or the reason why it is none."""

    row: int  # from 0
    question: str | None  # None if a refusal is of the whole row
    cell: str | None = None  # what a person submitted
    refusal: str | None = None  # why there is no answer, if `cell` is None


@dataclass(frozen=True)
class ToolExport:
    """A table that a labelling tool wrote, with the annotations in it."""

    tool: str
    table: Table
    annotations: list[Annotation]
    own_columns: list[str]  # the tool's, which hold neither text nor a label to infer
    # The questions that a column's name stands for, if it is given as --label.
    aliases: dict[str, set[str]] = field(default_factory=dict)
    annotator: str | None = None  # a column, if each row is one person's

    @property
    def questions(self) -> list[str]:
        return questions_in(self.annotations)


def questions_in(annotations: list[Annotation]) -> list[str]:
    questions = dict.fromkeys(annotation.question for annotation in annotations)
    return [question for question in questions if question]
