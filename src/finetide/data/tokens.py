"""From checked rows to token ids, in Arrow caches that `datasets.load_from_disk` opens."""

import tempfile
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.arrow_writer import ArrowWriter

from finetide.arrow import read_table, texts_of
from finetide.spec import SPLITS, Spec

BATCH_ROWS = 1000
_TYPES = {"input_ids": pa.int32(), "token_type_ids": pa.int8(), "attention_mask": pa.int8()}


def tokenize_splits(
    source: Path, target: Path, tokenizer: Any, max_length: int, fixed: bool
) -> dict[str, int]:
    """Write a DatasetDict, and return how many of each split's rows were too long."""
    spec = Spec.load(source)
    options = {"max_length": max_length, "truncation": True, "padding": fixed and "max_length"}
    encode = _encode_in_pieces if spec.task == "mlm" else _encode
    splits, too_long = {}, {}
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        for split in SPLITS:
            table, path = read_table(source / f"{split}.arrow"), f"{scratch}/{split}.arrow"
            if not len(table):
                continue
            too_long[split] = 0
            with ArrowWriter(path=path) as writer:
                for start in range(0, len(table), BATCH_ROWS):
                    encoded, count = encode(table.slice(start, BATCH_ROWS), tokenizer, options)
                    writer.write_table(encoded)
                    too_long[split] += count
                writer.finalize()
            splits[split] = _with_class_names(datasets.Dataset.from_file(path), spec)
        save(splits, target)
    return too_long


def save(splits: dict[str, Any], folder: Path) -> None:
    """Save so that the same rows give the same bytes, and later steps stay cached."""
    for name, split in splits.items():
        split._fingerprint = name  # else it is made from paths and times
    datasets.DatasetDict(splits).save_to_disk(str(folder))


def _with_class_names(split: Any, spec: Spec) -> Any:
    if not spec.is_single_label:
        return split
    features = datasets.Features(split.features, label=datasets.ClassLabel(names=spec.labels))
    return datasets.Dataset(split.data, datasets.DatasetInfo(features=features))


def _encode(rows: pa.Table, tokenizer: Any, options: dict[str, Any]) -> tuple[pa.Table, int]:
    texts = texts_of(rows)
    encoded = tokenizer(*texts, **options)
    limit = options["max_length"]
    full = [
        n for n, mask in enumerate(encoded["attention_mask"]) if len(mask) == limit and all(mask)
    ]
    uncut = tokenizer(*([column[n] for n in full] for column in texts))["input_ids"] if full else []
    return _with_tokens(rows, encoded), sum(len(ids) > limit for ids in uncut)


def _encode_in_pieces(
    rows: pa.Table, tokenizer: Any, options: dict[str, Any]
) -> tuple[pa.Table, int]:
    """For pretraining: each text stands alone, and a long one is split instead of cut."""
    columns = texts_of(rows)
    texts = [text for row in zip(*columns, strict=True) for text in row]
    encoded = tokenizer(texts, return_overflowing_tokens=True, **options)
    origins = np.array(encoded["overflow_to_sample_mapping"])
    pieces = rows.select(["idx"]).take(origins // len(columns))
    return _with_tokens(pieces, encoded), int((np.bincount(origins) > 1).sum())


def _with_tokens(rows: pa.Table, encoded: Any) -> pa.Table:
    for name, kind in _TYPES.items():
        if name in encoded:
            rows = rows.append_column(name, pa.array(encoded[name], pa.list_(kind)))
    return rows
