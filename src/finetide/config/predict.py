"""The `predict` section: a deployment that scores new rows."""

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
    """A database with `output_table`, or a folder."""
    output_table: str | None = None
    """The table of answers, which finetide creates."""
    schedule: str = "@daily"
    """A cron line, in `retrain.timezone`."""
    rescore: bool = False
    """Whether a new champion answers the old rows again."""
    cluster: str | None = None
    """A Dask scheduler, such as `tcp://scheduler:8786`. By default, this machine."""
