"""What a model would see of a source: its tokens, their lengths, and the padding in its batches."""

import logging
from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.models.finetuning.batches import Batches
from finetide.models.finetuning.job import Settings
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Rows
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.fetch_model import fetch_model
from finetide.steps.select import select
from finetide.steps.tokenize import SUMMARY_FILE, tokenize
from finetide.steps.validate import read
from finetide.store.arrow import read_table

log = logging.getLogger(__name__)


def inspect(context: Context, config: Config, examples: int) -> dict[str, Any]:
    store, trust = context.store, config.model.trust_remote_code
    dataset = _validated(context, config)
    choice = choose_model(context, config, dataset, tries=False)
    config = choice.configs[0]
    base = fetch_model(context, config.model.model_copy(update={"init": "random"}))  # no weights
    tokenized = tokenize(context, dataset, base, config, choice.memory.may_ridge)
    selected = select(context, tokenized, config.data.limit)
    summary, folder = store.read_json(tokenized, SUMMARY_FILE), store.folder(selected)
    tokenizer = load_tokenizer(folder / "tokenizer", trust)
    splits = datasets.load_from_disk(str(folder))
    tables = [read_table(folder / split) for split in splits]
    everything = Rows(pa.concat_tables(tables), tokenizer)
    lengths = everything.lengths()
    counts, edges = np.histogram(
        lengths, np.unique(np.linspace(lengths.min(), lengths.max() + 1, 11).round())
    )
    shown = everything.batch(np.arange(min(examples, len(everything))))
    source_rows = sum(dataset.summary().rows.values())
    return {
        "rows": {name: len(split) for name, split in splits.items()},
        "features": {
            stage: {name: str(kind) for name, kind in next(iter(data.values())).features.items()}
            for stage, data in (
                ("tokenized", datasets.load_from_disk(str(store.folder(tokenized)))),
                ("selected", splits),
            )
        },
        "examples": [
            {
                "tokens": tokenizer.convert_ids_to_tokens(ids),
                **{name: tensor[row].tolist() for name, tensor in shown.items()},
                "decoded": tokenizer.decode(ids),
            }
            for row, ids in enumerate(shown["input_ids"].tolist())
        ],
        "lengths": [
            {"from": int(edges[n]), "to": int(edges[n + 1]) - 1, "rows": int(count)}
            for n, count in enumerate(counts)
        ],
        "max_length": summary["max_length"],
        "truncated_share": sum(summary["too_long"].values()) / source_rows,
        **_padding(Rows(tables[0], tokenizer), config, summary["max_length"]),
    }


def _validated(context: Context, config: Config) -> Dataset:
    files = download(context, config.data)
    try:
        return read(context, files, config.data, name=config.name)
    except UserError as error:
        if config.data.label:
            raise
        try:
            dataset = read(context, files, config.data, name=config.name, labelled=False)
        except UserError:
            raise error from None
        log.info("Shown without labels; `finetide validate` says why they could not be read.")
        return dataset


def _padding(rows: Rows, config: Config, max_length: int) -> dict[str, Any]:
    """Of the first epoch's batches, as training would draw them."""
    batches = Batches(rows, replace(Settings.of(config.train), drop_last=False))
    lengths = rows.lengths()
    by_batch = [lengths[batches.indexes(step)] for step in range(batches.per_epoch)]
    shapes = {
        "dynamic": [[len(batch), int(batch.max())] for batch in by_batch],
        "fixed": [[len(batch), max_length] for batch in by_batch],
    }
    real, padding = int(lengths.sum()), {}
    for name, sizes in shapes.items():
        tokens = sum(height * width for height, width in sizes)
        padding[name] = {
            "first_batches": sizes[:4],
            "tokens": tokens,
            "wasted_share": 1 - real / tokens,
        }
    return {"real_tokens": real, "padding": padding}
