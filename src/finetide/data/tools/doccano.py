"""doccano: a list of labels, which CSV joins with #. An empty one means that no one has looked."""

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.lists import as_list, cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport


def read(table: Table, _: DataConfig) -> ToolExport | None:
    names = set(table.columns)
    own = [name for name in table.columns if name.startswith(("Comments", "annotation", "meta"))]
    if {"annotations.0.label", "annotations.0.user"} <= names:  # before version 1.3
        if "annotations.0.start_offset" in names:
            return None
        said = [[one.get("label") for one in row] for row in lists_at(table, "annotations")]
    elif {"id", "label"} <= names and ("data" in names or {"text", "Comments"} <= names):
        cells = (cell or "" for cell in columns.as_text(table, "label").to_pylist())
        said = [_labels(cell) for cell in cells]
    else:
        if names == {"id", "text", "label"} and [] in values(table, "label"):  # it has no marks
            table.warnings.append(
                "An empty list means that no label applies. If doccano wrote it for a text that "
                "no one has labelled yet, export only the approved documents."
            )
        return None
    answers = [
        Annotation(row, "label", cell_of(labels)) for row, labels in enumerate(said) if labels
    ]
    return ToolExport("doccano", table, answers, own, {"annotations.0.label": {"label"}})


def _labels(cell: str) -> list[str]:
    if (labels := as_list(cell)) is not None:
        return labels
    parts = cell.split("#")
    return parts if all(parts) else [cell] * bool(cell.strip())  # C# is one label
