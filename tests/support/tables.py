"""Rows as dictionaries, and the `Dataset` that validation makes of them."""

from finetide.config.data import DataConfig
from finetide.spec import SPLITS
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import read


def dataset_of(source, *, options=None, **settings):
    context = Context()
    data = DataConfig(source=source, **settings)
    return read(context, download(context, data), data, **options or {})


def rows_of(dataset):
    """Each row in use: its text, label, split, context and cells, with classes by name."""
    rows = []
    for split in SPLITS:
        cells = dataset.cells(split)
        labels = dataset.labels(split)
        [texts] = dataset.texts(split)
        for number, row in enumerate(dataset.context(split).to_pylist()):
            if row["machine"] is not None:
                row["machine"] = dataset.spec.labels[row["machine"]]
            row |= {name: column[number] for name, column in cells.items()}
            rows.append(row | {"text": texts[number], "label": labels[number], "split": split})
    return rows


def warnings_of(dataset):
    return "\n".join(dataset.summary().warnings)
