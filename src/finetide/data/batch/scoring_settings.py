"""What a `predict` section means: which rows are scored, and where their answers go."""

from pathlib import Path

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.predict import PredictConfig
from finetide.data.batch.answer_folder import AnswerFolder
from finetide.data.batch.answer_rows import PREFIX, Destination, Layout
from finetide.data.batch.outputs import FORMATS
from finetide.data.sources.queries import selection_of
from finetide.data.sources.transfer import is_remote
from finetide.errors import UserError
from finetide.system.databases import is_database, sqlite_file
from finetide.system.text import quoted, without_secrets


def completed_settings(config: Config) -> PredictConfig:
    """The section with the defaults that it takes from `data`. One that cannot work is refused."""
    settings = config.predict or PredictConfig()
    data = config.data
    source = settings.source or data.source
    if not source:
        raise UserError("Set predict.source to the rows that are to be scored.")

    defaults = {"source": source, "id": settings.id or data.id}
    if source == data.source and not (settings.query or settings.table):
        defaults |= {"query": data.query, "table": data.table}
    if settings.output_table and not settings.output and is_database(source):
        defaults["output"] = source
    settings = settings.model_copy(update=defaults)

    if not settings.id or settings.id.startswith(PREFIX):
        raise UserError(
            "Rows that have an answer are known by their ids. Name the source's column of those "
            "with --id, or in a config with predict.id."
        )
    selection_of(source, rows_to_score(config, settings))  # it refuses a query of a file
    _check_output(settings)
    return settings


def rows_to_score(config: Config, settings: PredictConfig) -> DataConfig:
    """They are read with the options of `data`, as the training rows were."""
    chosen = settings.model_dump(include={"source", "query", "table", "id"})
    return config.data.model_copy(update=chosen)


def destination_of(settings: PredictConfig, layout: Layout) -> Destination:
    if not settings.output_table:
        return AnswerFolder(_folder(str(settings.output)), layout)
    from finetide.data.batch.answer_table import AnswerTable  # SQLAlchemy is slow to import

    return AnswerTable(str(settings.output), settings.output_table, layout)


def output_key(settings: PredictConfig) -> str:
    """The same for one table or folder, whichever link, login or driver it is reached by."""
    output = str(settings.output)
    if not settings.output_table:
        return str(_folder(output))

    file = sqlite_file(output)
    if file:
        return f"{file.resolve()}/{settings.output_table.lower()}"
    address = without_secrets(output).partition("://")[2].partition("?")[0]
    return f"{address.rpartition('@')[2]}/{settings.output_table}"


def _check_output(settings: PredictConfig) -> None:
    output = settings.output
    if not output:
        raise UserError(
            "Say where the answers go: a folder as predict.output, or a database as predict.output "
            "with predict.output_table."
        )

    shown = without_secrets(output)
    if is_database(output) != bool(settings.output_table):
        if settings.output_table:
            raise UserError(
                f"The answers are to go to the table {quoted(settings.output_table)}, but {shown} "
                "is no database. Give a SQLAlchemy URL, or a file that ends in .db or .sqlite."
            )
        raise UserError(f"{shown} is a database. Name the table of answers with --output-table.")
    if settings.output_table:
        return

    if is_remote(output) or (output.lower().endswith(FORMATS) and not Path(output).is_dir()):
        raise UserError(
            f"Answers cannot be added to {shown}. Give a folder on this machine, or a database."
        )
    source = str(settings.source)
    if not is_remote(source) and _folder(output).is_relative_to(_folder(source)):
        raise UserError(
            f"The answers in {shown} would be read as rows to score. Give a folder elsewhere."
        )


def _folder(place: str) -> Path:
    return Path(place.removeprefix("file://")).expanduser().resolve()
