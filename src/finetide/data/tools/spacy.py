"""spaCy: `cats` gives every label a 1 or a 0."""

from finetide.config.data import DataConfig
from finetide.data.readers.lists import cell_of
from finetide.data.readers.nested import values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport

_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def read(table: Table, _: DataConfig) -> ToolExport | None:
    own_columns = [name for name in table.columns if name.startswith("cats.")]
    if not own_columns:
        return None

    labels = [name.removeprefix("cats.") for name in own_columns]
    rows = zip(*(values(table, name) for name in own_columns), strict=True)
    annotations = []
    for row, cells in enumerate(rows):
        marks = {
            label: _MARKS.get(str(cell).lower())
            for label, cell in zip(labels, cells, strict=True)
            if cell is not None
        }
        marked = [label for label in marks if marks[label]]
        if None in marks.values():
            annotations.append(Annotation(row, "cats", refusal="its cats are scores, not 0 or 1"))
        elif marks and len(labels) == 1:  # a question of yes or no
            annotations.append(Annotation(row, "cats", "1" if marked else "0"))
        elif marks:
            annotations.append(Annotation(row, "cats", cell_of(marked)))
    return ToolExport("spaCy", table, annotations, own_columns)
