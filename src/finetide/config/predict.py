"""The `predict` section: a deployment that scores new rows."""

from typing import Self

from pydantic import Field, model_validator

from finetide.config.keys import Section


class PredictConfig(Section):
    source: str | None = None
    """Where the rows to score are. By default, `data.source`."""
    query: str | None = None
    """The SELECT that gives them, if `source` is a database."""
    table: str | None = None
    """Or their table."""
    id: str | None = None
    """The column that identifies a row. By default, `data.id`."""
    output: str | None = None
    """A folder, or a database. With `output_table`, by default the database of the rows."""
    output_table: str | None = None
    """The table of answers, which finetide creates."""
    schedule: str = "@daily"
    """A cron line, in `retrain.timezone`."""
    rescore: bool = False
    """Whether a new champion answers the old rows again."""
    cluster: str | None = None
    """A Dask scheduler, such as `tcp://scheduler:8786`. By default, this machine."""
    part_rows: int = Field(default=2000, gt=0)
    """Rows that are scored and written as one task. A killed run redoes at most these."""

    @model_validator(mode="after")
    def _check_rivals(self) -> Self:
        if self.query and self.table:
            raise ValueError("query and table both choose the rows; give one of them")
        return self
