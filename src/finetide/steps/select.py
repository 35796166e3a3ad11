"""The select step: only the columns and rows that the model is given, under its names."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import truth_of
from finetide.models.finetuning.mlm.pretraining import token_counts
from finetide.models.plan import COUNTS_FILE
from finetide.spec import SPEC_FILE, SPLITS, Spec
from finetide.steps.context import Context, step
from finetide.steps.tokenize import save_splits
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store
from finetide.system.files import write_json

SUMMARY_FILE = "summary.json"
REMOVED = ("idx", "sentence1", "sentence2")


@step
def select(context: Context, tokenized: Ref, limit: int | None) -> Ref:
    store = context.store

    def build(folder: Path) -> None:
        import datasets

        source = store.folder(tokenized)
        spec, splits = Spec.load(source), dict(datasets.load_from_disk(str(source)))
        shutil.copyfile(source / SPEC_FILE, folder / SPEC_FILE)
        for name in ("tokenizer", "rows"):
            shutil.copytree(source / name, folder / name)
        if limit and limit < len(splits["train"]):
            splits["train"] = splits["train"].select(range(limit))
            if (origins := folder / "rows/train.arrow").is_dir():
                shutil.rmtree(origins)
            write_table(read_table(source / "rows/train.arrow")[:limit], origins)
        save_splits({name: _for_model(split, spec) for name, split in splits.items()}, folder)
        rows = {name: len(splits.get(name, ())) for name in SPLITS}
        write_json(folder / SUMMARY_FILE, {"rows": rows})

    return store.run(Step("select", 1, build, {"tokenize": tokenized.digest()}, {"limit": limit}))


@step
def count(context: Context, selected: Ref, trust_remote_code: bool) -> Ref:
    """How often each token occurs, which pretraining weighs its masks by."""
    store = context.store

    def build(folder: Path) -> None:
        np.save(folder / COUNTS_FILE, token_counts(store.folder(selected), trust_remote_code))

    return store.run(Step("count", 1, build, {"rows": selected.digest("train", "tokenizer")}))


def rows_in(store: Store, selected: Ref) -> dict[str, int]:
    return dict(store.read_json(selected, SUMMARY_FILE)["rows"])


def size_of(store: Store, selected: Ref) -> tuple[int, int]:
    """How many training rows there are, and how many tokens in them."""
    masks = read_table(store.folder(selected) / "train")["attention_mask"]
    return len(masks), pc.sum(pc.list_flatten(masks)).as_py()


def _for_model(split: Any, spec: Spec) -> Any:
    split = split.remove_columns([name for name in REMOVED if name in split.column_names])
    if spec.task == "multilabel":
        truth = truth_of(split.data["label"], spec)
        labels = pa.FixedSizeListArray.from_arrays(truth.ravel(), len(spec.labels))
        split = split.remove_columns("label").add_column("label", labels)
    if "label" in split.column_names:
        split = split.rename_column("label", "labels")
    return split.with_format("torch")
