"""Reading what earlier releases stored. No other module knows how they differed from today."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.evaluation.record import FORMAT, Record
from finetide.store.arrow import read_table
from finetide.system.files import read_json

FIRST_DEFAULT_EPOCHS = 3  # release 0.1.0 wrote this out, where today's config leaves it unset


def read_record(path: Path) -> Record:
    """A stored record of any release. What that release did not record gets its default."""
    values = read_json(path)
    if values["format"] == 1:  # releases 0.1.0 to 0.3.0
        _complete_config(values["config"])
        training = values["training"]
        training["stock_alone"] = training.get("stock_alone") or None  # empty for want of rows
        values["format"] = FORMAT
    return Record.model_validate(values)


def _complete_config(config: dict[str, Any]) -> None:
    """Say in today's settings what release 0.1.0 did, which had one recipe and no name for it."""
    if "recipe" in config["train"]:
        return

    config["train"]["recipe"] = "classic"
    pretrain = config.get("pretrain")
    if pretrain and pretrain["train"]["epochs"] == FIRST_DEFAULT_EPOCHS:
        pretrain["train"]["epochs"] = None


def read_rows(path: Path) -> pa.Table:
    """A version's stored rows. Releases up to 0.3.0 kept no ids."""
    rows = read_table(path)
    if "id" in rows.column_names:
        return rows
    return rows.append_column("id", pa.nulls(len(rows), pa.uint64()))
