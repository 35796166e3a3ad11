"""spaCy: `cats` gives every label a 1 or a 0."""

from finetide.config.data import DataConfig
from finetide.data.labels.lists import cell_of
from finetide.data.readers.nested import values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport

_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def read(table: Table, _: DataConfig) -> ToolExport | None:
    if not (own := [name for name in table.columns if name.startswith("cats.")]):
        return None
    labels, answers = [name.removeprefix("cats.") for name in own], []
    for row, cells in enumerate(zip(*(values(table, name) for name in own), strict=True)):
        given = zip(labels, cells, strict=True)
        marks = {name: _MARKS.get(str(cell).lower()) for name, cell in given if cell is not None}
        if None in marks.values():
            answers.append(Annotation(row, "cats", refusal="its cats are scores, not 0 or 1"))
        elif marks and len(labels) == 1:
            answers.append(Annotation(row, "cats", str(int(marks[labels[0]] is True))))
        elif marks:
            answers.append(Annotation(row, "cats", cell_of(name for name in marks if marks[name])))
    return ToolExport("spaCy", table, answers, own)
