"""The tokenize step: validated rows in, and token ids out, as the plan's trainer wants them."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from finetide.data.dataset import Dataset
from finetide.models.plan import Plan
from finetide.models.trainer import Encoded, trainer_for
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context, step
from finetide.store import shards, splits
from finetide.store.store import Ref, Step
from finetide.system.files import write_json

SUMMARY_FILE = "summary.json"
BATCH_ROWS = 1000
COLUMN_TYPES = {"input_ids": pa.int32(), "token_type_ids": pa.int8(), "attention_mask": pa.int8()}

log = logging.getLogger(__name__)


@step
def tokenize(context: Context, dataset: Dataset, plan: Plan) -> Ref:
    """Turn every row's text into token ids."""
    store = context.store
    whole = replace(dataset, limit=None)

    def build(folder: Path) -> None:
        base = store.folder(plan.base)
        tokenization = trainer_for(plan.recipe).tokenization(plan, whole, base, folder)
        too_long: Counter[str] = Counter()

        def pieces(split: str) -> Iterator[pa.Table]:
            rows = whole.table(split)
            for span in shards.spans(len(rows), shards.ROWS):
                batches = []
                for start in span[::BATCH_ROWS]:
                    encoded = tokenization.encode(rows[start : min(start + BATCH_ROWS, span.stop)])
                    too_long[split] += encoded.too_long
                    batches.append(_as_table(encoded, dataset.spec))
                yield pa.concat_tables(batches)

        present = [split for split in SPLITS if len(whole.table(split))]
        for split in present:
            splits.write_split(pieces(split), folder / split)
        splits.write_index(present, folder)
        summary = {"max_length": tokenization.max_length, "too_long": too_long}
        write_json(folder / SUMMARY_FILE, summary)

    inputs = {"rows": dataset.digest(), "tokenizer": plan.base.digest_without_weights()}
    settings = {
        "recipe": plan.recipe,
        "max_length": plan.max_length,
        "padded": plan.pads_to_max_length,
        "classes": plan.classes,
    }
    tokenized = store.run(Step("tokenize", 3, build, inputs, settings))

    summary = store.read_json(tokenized, SUMMARY_FILE)
    too_long = f"{sum(summary['too_long'].values()):,}"
    verb = "split" if dataset.spec.task == "mlm" else "cut"
    log.info("Tokenized: %s rows %s at %s tokens.", too_long, verb, summary["max_length"])
    return tokenized


def _as_table(encoded: Encoded, spec: Spec) -> pa.Table:
    rows = encoded.rows
    for name, kind in COLUMN_TYPES.items():
        if name in encoded.columns:
            rows = rows.append_column(name, pa.array(encoded.columns[name], pa.list_(kind)))
    return splits.with_class_names(rows, "label", spec.labels) if spec.is_single_label else rows
