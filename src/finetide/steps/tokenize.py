"""The tokenize step: validated rows in; token ids out, as `datasets.load_from_disk` opens them."""

import logging
import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import Dataset, texts_of
from finetide.errors import UserError
from finetide.models.finetuning.mlm import pretraining
from finetide.models.hub import is_weights
from finetide.models.plan import Base
from finetide.models.transformer.loading import checked_limit, clipped, load_tokenizer
from finetide.spec import SPEC_FILE, SPLITS, Spec
from finetide.steps.context import Context, step
from finetide.store import shards
from finetide.store.store import Ref, Step
from finetide.system.files import read_json, write_json

SUMMARY_FILE = "summary.json"
BATCH_ROWS = 1000
_TYPES = {"input_ids": pa.int32(), "token_type_ids": pa.int8(), "attention_mask": pa.int8()}
log = logging.getLogger(__name__)


@step
def tokenize(
    context: Context, dataset: Dataset, base: Base, settings: Config, is_new: bool = True
) -> Ref:
    """`auto` cuts only the training short, unless the name is from an earlier release."""
    store, config = context.store, settings.tokenize
    reads_all = is_new and config.max_length == "auto"

    def build(folder: Path) -> None:
        checkpoint = store.folder(base)
        limit = checked_limit(
            read_json(checkpoint / "config.json"), config.max_length, base.checkpoint
        )
        tokenizer = load_tokenizer(checkpoint, settings.model.trust_remote_code)
        if not type(tokenizer).__module__.startswith("transformers."):
            raise UserError(
                f"{base.checkpoint} has a tokenizer class of its own, which MLflow cannot "
                "register. Choose a model with one of transformers' tokenizers."
            )
        whole = replace(dataset, limit=None)
        if config.max_length == "auto":
            max_length = min(_length_for(whole, tokenizer, limit), limit)
        else:
            max_length = config.max_length or limit
        # So that every user of the model cuts alike.
        tokenizer.model_max_length = limit if reads_all else max_length
        tokenizer.save_pretrained(folder / "tokenizer")
        too_long = _encode_splits(whole, folder, tokenizer, max_length, config.padding == "fixed")
        write_json(folder / SUMMARY_FILE, {"max_length": max_length, "too_long": too_long})
        shutil.copyfile(dataset.folder / SPEC_FILE, folder / SPEC_FILE)
        shutil.copytree(dataset.folder / "rows", folder / "rows")

    files = base.digest(*(name for name in base.files if not is_weights(name)))
    inputs = {"rows": dataset.digest("rows"), "tokenizer": files}
    keyed = config.keyed() | ({"reads_all": True} if reads_all else {})
    ref = store.run(Step("tokenize", 1, build, inputs, keyed))
    summary = store.read_json(ref, SUMMARY_FILE)
    verb = "split" if dataset.spec.task == "mlm" else "cut"
    count = f"{sum(summary['too_long'].values()):,}"
    log.info("Tokenized: %s rows %s at %s tokens.", count, verb, summary["max_length"])
    return ref


def _length_for(dataset: Dataset, tokenizer: Any, limit: int) -> int:
    """The power of two that holds nearly every training row whole, and leaves room for longer."""
    rows = dataset.table("train")
    sample = texts_of(rows.take(np.arange(0, len(rows), len(rows) // 2000 + 1)))
    cut = (clipped(tokenizer, column, limit) for column in sample)
    usual = np.percentile(list(map(len, tokenizer(*cut, verbose=False)["input_ids"])), 99)
    return max(2 ** math.ceil(math.log2(usual)), 64)


def _encode_splits(
    dataset: Dataset, target: Path, tokenizer: Any, max_length: int, fixed: bool
) -> dict[str, int]:
    """Write a DatasetDict, and return how many of each split's rows were too long."""
    from datasets import Dataset as Split
    from datasets.arrow_writer import ArrowWriter

    spec = dataset.spec
    options = {"max_length": max_length, "truncation": True, "padding": fixed and "max_length"}
    encode = pretraining.encode if spec.task == "mlm" else _encode
    splits, too_long = {}, {}
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        for split in SPLITS:
            table, path = dataset.table(split), f"{scratch}/{split}.arrow"
            if not len(table):
                continue
            too_long[split] = 0
            with ArrowWriter(path=path) as writer:
                for start in range(0, len(table), BATCH_ROWS):
                    rows, encoded, count = encode(
                        table.slice(start, BATCH_ROWS), tokenizer, options
                    )
                    writer.write_table(_with_tokens(rows, encoded))
                    too_long[split] += count
                writer.finalize()
            splits[split] = _with_class_names(Split.from_file(path), spec)
        save_splits(splits, target)
    return too_long


def save_splits(splits: dict[str, Any], folder: Path) -> None:
    """Save so that the same rows give the same bytes, and later steps stay cached."""
    import datasets

    def part(name: str, span: range) -> Any:
        rows = splits[name] if len(span) == len(splits[name]) else splits[name].select(span)
        rows._fingerprint = name  # else it is made from paths and times
        return rows

    spans = {name: shards.spans(len(split), shards.ROWS) for name, split in splits.items()}
    firsts = {name: part(name, spans[name][0]) for name in splits}
    datasets.DatasetDict(firsts).save_to_disk(str(folder), num_shards=dict.fromkeys(splits, 1))
    # Its own shards are equally large, so all of them would change with one more row.
    for name in (name for name in splits if len(spans[name]) > 1):
        files = []
        for number, span in enumerate(spans[name]):
            part(name, span).save_to_disk(str(folder / name), num_shards=1)
            files.append({"filename": (piece := shards.name_of(number, ".arrow"))})
            (folder / name / "data-00000-of-00001.arrow").rename(folder / name / piece)
        state = folder / name / "state.json"
        write_json(state, read_json(state) | {"_data_files": files})


def _with_class_names(split: Any, spec: Spec) -> Any:
    import datasets

    if not spec.is_single_label:
        return split
    features = datasets.Features(split.features, label=datasets.ClassLabel(names=spec.labels))
    return datasets.Dataset(split.data, datasets.DatasetInfo(features=features))


def _encode(rows: pa.Table, tokenizer: Any, options: dict[str, Any]) -> tuple[pa.Table, Any, int]:
    limit = options["max_length"]
    texts = [clipped(tokenizer, column, limit) for column in texts_of(rows)]
    encoded = tokenizer(*texts, **options)
    full = [
        n for n, mask in enumerate(encoded["attention_mask"]) if len(mask) == limit and all(mask)
    ]
    uncut = tokenizer(*([column[n] for n in full] for column in texts))["input_ids"] if full else []
    return rows, encoded, sum(len(ids) > limit for ids in uncut)


def _with_tokens(rows: pa.Table, encoded: Any) -> pa.Table:
    for name, kind in _TYPES.items():
        if name in encoded:
            rows = rows.append_column(name, pa.array(encoded[name], pa.list_(kind)))
    return rows
