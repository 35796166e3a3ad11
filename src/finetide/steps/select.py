"""The select step: only the columns and rows that the model is given, under its names."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import truth_of
from finetide.mlm.pretraining import token_counts
from finetide.selection.candidate import COUNTS_FILE
from finetide.spec import SPEC_FILE, Spec
from finetide.steps.context import Context, step
from finetide.steps.tokenize import save_splits
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store
from finetide.system.files import write_json

SUMMARY_FILE = "summary.json"
REMOVED = ("idx", "sentence1", "sentence2")


log = logging.getLogger(__name__)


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
        warnings = []
        if limit and limit < len(splits["train"]):
            splits["train"] = splits["train"].select(range(limit))
            if (origins := folder / "rows/train.arrow").is_dir():
                shutil.rmtree(origins)
            write_table(read_table(source / "rows/train.arrow")[:limit], origins)
            warnings = _lost_classes(read_table(source / "train"), limit, spec)
        save_splits({name: _for_model(split, spec) for name, split in splits.items()}, folder)
        rows = {name: len(split) for name, split in splits.items()}
        write_json(
            folder / SUMMARY_FILE,
            {"rows": {**rows, "test": rows.get("test", 0)}, "warnings": warnings},
        )

    ref = store.run(Step("select", 1, build, {"tokenize": tokenized.digest()}, {"limit": limit}))
    for warning in store.read_json(ref, SUMMARY_FILE)["warnings"]:
        log.warning("%s", warning)
    return ref


@step
def count(context: Context, selected: Ref, trust_remote_code: bool) -> Ref:
    """How often each token occurs, which pretraining weighs its masks by."""

    def build(folder: Path) -> None:
        np.save(
            folder / COUNTS_FILE, token_counts(context.store.folder(selected), trust_remote_code)
        )

    return context.store.run(
        Step("count", 1, build, {"rows": selected.digest("train", "tokenizer")})
    )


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


def _lost_classes(train: Any, limit: int, spec: Spec) -> list[str]:
    def classes(labels: Any) -> set[int]:
        return set((labels if spec.is_single_label else pc.list_flatten(labels)).to_pylist())

    if not spec.labels:
        return []
    lost = [
        spec.labels[n] for n in sorted(classes(train["label"]) - classes(train["label"][:limit]))
    ]
    if not lost:
        return []
    return [
        f"data.limit={limit} leaves no training row for {len(lost)} of {len(spec.labels)} classes "
        f"({', '.join(lost[:5])}{', …' * (len(lost) > 5)}). Raise it, or shuffle the file."
    ]
