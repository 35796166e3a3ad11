"""The rows on their way from tables to a `Dataset`, with all that is known of them so far."""

from dataclasses import dataclass, field, replace

import polars as pl

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.dataset import BESIDE
from finetide.data.frames import IN_USE, beside_columns
from finetide.data.labels import paths
from finetide.data.labels.task import CellCounts, Labels, parse_labels
from finetide.data.readers.table import Table
from finetide.data.review_format import is_from_page
from finetide.data.summary import Agreement
from finetide.system.text import quoted


@dataclass(frozen=True)
class Loaded:
    """The rows of all tables, and what has been learned about them so far.

    Every row has these columns:

        row                     its number in the frame
        table, position, line   an index into `tables`, its index there, and its line in the file
        idx                     GLUE's number for it, or else `row`
        split, sentence1        with the text's `hash` and `ordered`
        beside, inputs          hashes of the cells beside the text, and of those with the text
        is_malformed, reason    the reason is null unless the row is set aside

    Where they apply, there are also:

        sentence2, WRITTEN      the second text of a pair, and the texts with their HTML
        cell, votes             the label as it is written, and several people's cells
        id, group, time, annotator   the cells of the columns that those settings name
        answer                  a machine's, as it is written
        BESIDE + NAME           the cells of a column beside the text
        own_file                the row's file, if each row is one
        filled                  whether each of the joined columns has text
    """

    rows: pl.DataFrame
    tables: list[Table]
    columns: Columns
    declared: list[str]  # the classes, if the files name them
    reading: list[str]  # a line for each table
    ignored: list[str]  # those of the lines that are about tables not used
    warnings: list[str]
    agreement: Agreement | None = None
    reviewed: list[int] | None = None  # both hashes of each row that corrections answer
    classes: list[str] = field(default_factory=list)  # all that a machine's answers may name

    @property
    def in_use(self) -> pl.DataFrame:
        return self.rows.filter(IN_USE)

    @property
    def text_names(self) -> list[str]:
        """A name for each of the model's texts, of which joined columns make one."""
        return self.columns.text if "sentence2" in self.rows else [" + ".join(self.columns.text)]

    @property
    def label_name(self) -> str:
        return ",".join(self.columns.label)

    @property
    def beside_names(self) -> list[str]:
        return [name.removeprefix(BESIDE) for name in beside_columns(self.rows)]

    def with_warnings(self, *warnings: str) -> "Loaded":
        return replace(self, warnings=[*self.warnings, *warnings])

    def labels(self, counts: CellCounts, data: DataConfig) -> Labels:
        """What these label cells mean."""
        task = data.task or ("multiclass" if data.levels else self._evident_task(counts))
        data = data.model_copy(update={"task": task})
        are_paths = data.levels or paths.are_paths(counts)
        broken = set(filter(paths.has_gap, counts)) if are_paths else set()
        whole = {cell: rows for cell, rows in counts.items() if cell not in broken}
        labels = parse_labels(whole, self.label_name, self.declared, data)
        return replace(labels, broken_paths=broken)

    def _evident_task(self, counts: CellCounts) -> str | None:
        if len(self.columns.label) > 1 and "[]" in counts:
            return "multilabel"  # a row with no mark is an answer, not a gap
        if is_from_page(self.tables[0]):
            return "multilabel" if self.columns.label == ["labels"] else "multiclass"
        return None

    def source_cells(self, rows: pl.DataFrame, column: str) -> pl.Series:
        """What some of the rows hold in any column of their tables."""
        cells = pl.concat(
            pl.DataFrame({"cell": columns.series(table, column)})
            .with_row_index("position")
            .with_columns(table=pl.lit(index))
            for index, table in enumerate(self.tables)
        )
        keys = ["table", "position"]
        return rows.select(keys).join(cells, on=keys, how="left", maintain_order="left")["cell"]

    def place(self, row: dict[str, int]) -> str:
        return self.tables[row["table"]].place(row["line"])

    def examples(self, rows: pl.DataFrame) -> str:
        """The first two of some rows, for a message."""
        shown = rows.head(2).iter_rows(named=True)
        return " and ".join(f"{quoted(row['sentence1'], 40)} ({self.place(row)})" for row in shown)
