"""The columns that the page reads beside the text, and those that it cannot."""

from collections import Counter

from finetide.config.data import DataConfig
from finetide.data.answers.rows import OWN_COLUMNS
from finetide.data.batch.unlabelled import UnlabelledSource
from finetide.data.column_kinds import read_column
from finetide.data.readers.names import name_key
from finetide.errors import UserError
from finetide.spec import ColumnKind, Spec
from finetide.system.text import quoted


def with_saved_columns(data: DataConfig, saved: DataConfig) -> DataConfig:
    """A machine's answers above all must stay out of sight, also when their flag is forgotten."""
    keys = ("columns", "levels", "machine_label")
    return data.model_copy(update={key: getattr(data, key) or getattr(saved, key) for key in keys})


def check_columns(data: DataConfig, *, is_multilabel: bool) -> None:
    if is_multilabel and (data.machine_label or data.levels):
        setting = "data.machine_label" if data.machine_label else "data.levels"
        raise UserError(
            f"{setting} is for one class a row, and here a row has several labels. "
            "Remove it, or give another --name without --multilabel."
        )
    taken = set(map(name_key, OWN_COLUMNS))
    for name in data.columns or ():
        if name_key(name) in taken:
            raise UserError(
                f"The page's answers file has a column {quoted(name)} of its own, so it cannot "
                "hold that of data.columns. Rename yours with data.column_map, or use `finetide "
                "review`."
            )


def kind_of(name: str, source: UnlabelledSource, spec: Spec | None, data: DataConfig) -> ColumnKind:
    if spec and spec.columns and name in spec.columns:
        return spec.columns[name]
    cells = Counter(row[name] for row in source.columns.values())
    content = read_column(name, cells, data.decimal).content
    if content == "number" or content == "category":
        return content
    raise UserError(
        f"The column {quoted(name)} holds {content}, and a model reads only numbers and categories "
        "beside the text. Leave it out of data.columns: the page shows it all the same."
    )
