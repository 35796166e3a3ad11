"""The `data` section: where the rows are and how to read them."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from finetide.config.keys import Section

AUTO = "auto"
TICKETS = "sample-tickets"
BUNDLED_SOURCES = ("sample", TICKETS)
BUILT_IN_SOURCES = ("mrpc", *BUNDLED_SOURCES)
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
Quoting = Literal["double", "backslash", "single", "none"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Names = Annotated[list[str], BeforeValidator(_as_list)]  # one alone needs no brackets


class DataConfig(Section):
    never_keyed = (
        "source",
        "query",
        "table",
        "corrections_query",
        "corrections_table",
        "poll_seconds",
        "validation",
        "test",
        "files",
        "limit",
        "positive_label",
        "corrections",
        "classes",
        "share_texts",
    )

    source: str | None = None
    """A file, folder, glob, URL, database, `hf://OWNER/NAME`, `mrpc` or a bundled sample."""
    query: str | None = None
    """The SELECT that gives the rows, if `source` is a database."""
    table: str | None = None
    """Or their table."""
    corrections_query: str | None = None
    """The SELECT that gives corrected labels, from the database in `corrections` or `source`."""
    corrections_table: str | None = None
    """Or their table."""
    poll_seconds: float | None = Field(default=300, gt=0)
    """How often `up` looks for new rows in a database. With `null`, it never does."""
    validation: str | None = None
    """Where the validation rows are, if not in `source`."""
    test: str | None = None
    """Where the test rows are, if not in `source`."""
    corrections: Names | None = None
    """Filled review files, folders of them, or a database. They mend labels and add rows."""
    text: Names | None = Field(default=None, min_length=1, max_length=2)
    """The text column, or the two of a pair. Inferred when that is clear."""
    join: Names | None = Field(default=None, min_length=1)
    """Columns that become one text, such as a subject and a body. Some may be blank."""
    label: str | None = None
    """The label column, or several, as a list or `a,b,c`. Inferred when that is clear."""
    columns: Names | None = Field(default=None, min_length=1)
    """Numbers and categories beside the text, such as an amount or a channel."""
    levels: Names | None = Field(default=None, min_length=2)
    """The columns of a label that is a path, from the widest to the narrowest."""
    machine_label: str | None = None
    """A column of answers from an LLM, a rule or an old model. They teach, and do not measure."""
    task: Literal["binary", "multiclass", "multilabel", "regression"] | None = None
    """Inferred from the labels when that is clear."""
    limit: int | None = Field(default=None, gt=0)
    """Train on the first N training rows only."""
    max_bad_rows: float = Field(default=0.0, ge=0, le=1)
    """The fraction of rows that may be set aside as bad before the run stops."""
    files: Literal["all", "latest"] = "all"
    """`latest` reads only each split's newest file by name."""
    ignore: Names | None = None
    """Files, sheets or members of an archive that are not data, by name or glob."""
    column_map: dict[str, str] = Field(default={})
    """Renames columns, so that exports from before and after a renaming are read together."""
    split_by_name: bool | None = None
    """Whether a word like `dev` in a file's name gives its split. Inferred when that is clear."""
    id: str | None = None
    """A column that identifies a row across exports: the last file's row wins."""
    group: str | None = None
    """A column whose rows stay in one split, such as a customer."""
    time: str | None = None
    """A column of dates. The newest rows are then the ones held out."""
    date_format: str | None = None
    """How the dates of `time` are written, such as `%d/%m/%y`, where they fit two orders."""
    split: str | None = AUTO
    """A column that says train, validation or test. `auto` looks for one; null uses none."""
    annotator: str | None = None
    """A column that says who answered, so that the majority counts. Inferred from its name."""
    label_map: dict[str, str | None] = Field(default={})
    """Renames classes, merges those given the same name, and sets aside those given null."""
    classes: dict[str, str] = Field(default={})
    """A description or typical words for each class, by its name."""
    positive_label: str | None = None
    """The class that precision, recall, F1 and the threshold are about."""
    unlabelled: Literal["error", "skip"] = "error"
    """`skip` passes over rows that have no label yet."""
    accept: list[Literal["outliers", "leaking_columns", "pairs"]] = Field(default=[])
    """Stops that you have looked at and overrule: `outliers`, `leaking_columns`, `pairs`."""
    share_texts: bool = False
    """Whether a registry or a Prefect server outside the workspace may be sent texts."""

    # Reader options. Each is detected for each file unless it is set.
    encoding: str | None = None
    """A text file's encoding, such as `utf-8`, `cp1252` or `shift_jis`."""
    separator: str | None = None
    """Between fields: `comma`, `tab`, `semicolon`, `pipe`, `space` or any one character."""
    quoting: Quoting | None = None
    """`double` is standard CSV; `backslash` escapes quotes; with `none`, quotes are text."""
    line_ends: Literal["lf", "crlf", "cr"] | None = None
    """What ends a row. Any other line break is then part of the text."""
    header: bool | None = None
    """Whether the table's first row names the columns."""
    title_rows: int | None = Field(default=None, ge=0)
    """Rows above the table, empty ones included."""
    empty_rows: Literal["skip", "stop", "error"] = "skip"
    """An empty row in the table is passed over, ends the table, or is a bad row."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of numeric labels and columns."""
    sheet: str | None = None
    """The one sheet of a workbook to read. By default, every visible one with the same columns."""
    label_separator: str | None = Field(default=None, min_length=1)
    """Between the labels of one row, such as `comma` or `|`. It makes the task multi-label."""

    @model_validator(mode="after")
    def _check_rivals(self) -> Self:
        if self.text and self.join:
            raise ValueError("text and join both name the text; give one of them")
        if self.group and self.time:
            raise ValueError("group and time both decide the splits; give one of them")
        if self.query and self.table:
            raise ValueError("query and table both choose the rows; give one of them")
        if self.corrections_query and self.corrections_table:
            raise ValueError("corrections_query and corrections_table are both set; give one")
        return self

    @field_validator("corrections")
    @classmethod
    def _check_corrections(cls, places: list[str] | None) -> list[str] | None:
        if any(place.startswith(("http:", "https:", "hf:")) for place in places or ()):
            raise ValueError(
                "give files or folders on this machine, s3://BUCKET/PREFIX or a database"
            )
        return places

    @field_validator("label", mode="before")
    @classmethod
    def _join_columns(cls, label: Any) -> Any:
        """A list becomes `a,b,c`, as keys and models hold it."""
        is_names = isinstance(label, list) and all(isinstance(name, str | int) for name in label)
        if not is_names:
            return label
        return ",".join(map(str, label)) or None

    @field_validator("classes", mode="before")
    @classmethod
    def _blank_descriptions(cls, classes: Any) -> Any:
        if isinstance(classes, list) and all(isinstance(name, str) for name in classes):
            classes = dict.fromkeys(classes)
        if isinstance(classes, dict):
            return {name: "" if words is None else words for name, words in classes.items()}
        return {} if classes is None else classes

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")  # unlike a lookup, refuses codecs that are not for text
        except LookupError as error:
            raise ValueError("give an encoding such as utf-8, utf-16 or cp1252") from error
        return name and codecs.lookup(name).name

    @field_validator("separator", "label_separator", mode="before")
    @classmethod
    def _spell_out(cls, name: Any) -> Any:
        return (SEPARATORS | {"\\t": "\t"}).get(name, name) if isinstance(name, str) else name

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"give one character, or one of {', '.join(SEPARATORS)}")
        return separator
