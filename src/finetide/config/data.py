"""The `data` section: where the rows are and how to read them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from finetide.config.base import Section

BUILT_IN_SOURCES = ("mrpc", "sample")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Columns = Annotated[list[str], BeforeValidator(_as_list)]


class DataConfig(Section):
    source: str | None = None
    """`mrpc`, `sample`, a file, a folder, a glob, a URL or `hf://OWNER/NAME[/CONFIG]`."""
    validation: str | None = None
    """Where the validation rows are, if not in `source`."""
    test: str | None = None
    """Where the test rows are, if not in `source`."""
    text: Columns | None = Field(None, min_length=1, max_length=2)
    """The text column, or the two of a pair. Inferred when that is clear."""
    label: str | None = None
    """The label column. Inferred when that is clear."""
    task: Literal["binary", "multiclass", "multilabel", "regression"] | None = None
    """Inferred from the labels when that is clear."""
    limit: int | None = Field(None, gt=0)
    """Train on the first N training rows only."""
    max_bad_rows: float = Field(0, ge=0, le=1)
    """The fraction of rows that may be set aside as bad before the run stops."""
    files: Literal["all", "latest"] = "all"
    """`latest` reads only each split's newest file by name."""
    id: str | None = None
    """A column that identifies a row across exports: the last file's row wins."""
    group: str | None = None
    """A column whose rows stay in one split, such as a customer."""
    label_map: dict[str, str] = {}
    """Renames classes, or merges those given the same name."""
    positive_label: str | None = None
    """The class that precision, recall, F1 and the threshold are about."""
    unlabelled: Literal["error", "skip"] = "error"
    """`skip` passes over rows that have no label yet."""
