"""doccano: a list of labels, which CSV joins with #. An empty one means that no one has looked."""

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.lists import as_list, cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport

_OWN = ("Comments", "annotation", "meta")  # how the names of its own columns begin


def read(table: Table, _: DataConfig) -> ToolExport | None:
    rows = _labels_by_row(table)
    if rows is None:
        _warn_of_empty_lists(table)
        return None

    annotations = [
        Annotation(row, "label", cell_of(labels)) for row, labels in enumerate(rows) if labels
    ]
    own_columns = [name for name in table.columns if name.startswith(_OWN)]
    return ToolExport(
        "doccano", table, annotations, own_columns, {"annotations.0.label": {"label"}}
    )


def _labels_by_row(table: Table) -> list[list[str]] | None:
    """None unless the columns show that doccano wrote the table, and for whole texts."""
    names = set(table.columns)
    if {"annotations.0.label", "annotations.0.user"} <= names:  # before version 1.3
        if "annotations.0.start_offset" in names:
            return None
        return [[item.get("label") for item in row] for row in lists_at(table, "annotations")]
    if {"id", "label", "data"} <= names or {"id", "label", "text", "Comments"} <= names:
        return [_labels(cell or "") for cell in columns.as_text(table, "label").to_pylist()]
    return None


def _labels(cell: str) -> list[str]:
    labels = as_list(cell)
    if labels is not None:
        return labels
    parts = cell.split("#")
    if all(parts):
        return parts
    return [cell] if cell.strip() else []  # C# is one label


def _warn_of_empty_lists(table: Table) -> None:
    """An export may have only columns that any table could have."""
    if set(table.columns) == {"id", "text", "label"} and [] in values(table, "label"):
        table.warnings.append(
            "An empty list means that no label applies. If doccano wrote it for a text that "
            "no one has labelled yet, export only the approved documents."
        )
