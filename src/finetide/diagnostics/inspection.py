"""What a run's model would see of a source: its tokens, their lengths, and the padding."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.evaluation.scores import Array
from finetide.models.finetuning.batches import Batches
from finetide.models.finetuning.job import Settings
from finetide.models.plan import Plan
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Rows
from finetide.steps.ask_llm import kept_answers
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.select import select
from finetide.steps.tokenize import SUMMARY_FILE, tokenize
from finetide.steps.validate import read
from finetide.store.arrow import read_table

HISTOGRAM_BARS = 10
SHOWN_BATCHES = 4

log = logging.getLogger(__name__)


def inspect(context: Context, config: Config, examples: int) -> dict[str, Any]:
    """Take the steps of a run up to its training, and describe what they give."""
    store = context.store
    dataset = _validated(context, config)
    plan = choose_model(context, config, dataset)[0]
    tokenized = tokenize(context, dataset, plan)
    selected = store.folder(select(context, tokenized, dataset, blocks=None))

    summary = store.read_json(tokenized, SUMMARY_FILE)
    max_length = summary["max_length"]
    tokenizer = load_tokenizer(selected / "tokenizer", plan.trust_remote_code)
    tables = {split: read_table(selected / split) for split in _splits_in(selected)}
    all_rows = Rows(pa.concat_tables(tables.values()), tokenizer)
    return {
        "model": [encoder.checkpoint for encoder in plan.encoders],
        "recipe": plan.recipe,
        "rows": {split: len(table) for split, table in tables.items()},
        "features": {
            "tokenized": _features(store.folder(tokenized)),
            "selected": _features(selected),
        },
        "examples": _examples(all_rows, tokenizer, examples),
        "lengths": _histogram(all_rows.lengths().clip(max=max_length)),
        "max_length": max_length,
        "truncated_share": sum(summary["too_long"].values()) / sum(dataset.summary().rows.values()),
        **_padding(Rows(tables["train"], tokenizer), plan, max_length),
    }


def _validated(context: Context, config: Config) -> Dataset:
    files = download(context, config.data)
    try:
        return read(context, files, config.data, answers=kept_answers(context, files, config))
    except UserError as error:
        if config.data.label:
            raise
        try:
            dataset = read(context, files, config.data, labelled=False)
        except UserError:
            raise error from None
        log.info("Shown without labels; `finetide validate` says why they could not be read.")
        return dataset


def _splits_in(folder: Path) -> list[str]:
    return list(datasets.load_from_disk(str(folder)))


def _features(folder: Path) -> dict[str, str]:
    features = datasets.load_from_disk(str(folder))["train"].features
    return {name: str(kind) for name, kind in features.items()}


def _examples(rows: Rows, tokenizer: Any, count: int) -> list[dict[str, Any]]:
    batch = rows.batch(np.arange(min(count, len(rows))))
    return [
        {
            "tokens": tokenizer.convert_ids_to_tokens(ids),
            **{name: tensor[row].tolist() for name, tensor in batch.items()},
            "decoded": tokenizer.decode(ids),
        }
        for row, ids in enumerate(batch["input_ids"].tolist())
    ]


def _histogram(lengths: Array) -> list[dict[str, int]]:
    edges = np.unique(np.linspace(lengths.min(), lengths.max() + 1, HISTOGRAM_BARS + 1).round())
    counts, _ = np.histogram(lengths, edges)
    return [
        {"from": int(start), "to": int(end) - 1, "rows": int(count)}
        for start, end, count in zip(edges, edges[1:], counts, strict=False)
    ]


def _padding(rows: Rows, plan: Plan, max_length: int) -> dict[str, Any]:
    """What padding would cost in shuffled batches, as a fine-tuning's first epoch draws them."""
    batches = Batches(rows, replace(Settings.of(plan.settings), drop_last=False))
    lengths = rows.lengths().clip(max=max_length)
    by_batch = [lengths[batches.indexes(step)] for step in range(batches.per_epoch)]
    shapes = {
        "dynamic": [[len(batch), int(batch.max())] for batch in by_batch],
        "fixed": [[len(batch), max_length] for batch in by_batch],
    }

    real_tokens = int(lengths.sum())
    padding = {}
    for name, sizes in shapes.items():
        tokens = sum(height * width for height, width in sizes)
        padding[name] = {
            "first_batches": sizes[:SHOWN_BATCHES],
            "tokens": tokens,
            "wasted_share": 1 - real_tokens / tokens,
        }
    return {"real_tokens": real_tokens, "padding": padding}
