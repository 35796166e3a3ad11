"""The select step: only the rows and columns that a trainer is given, under the model's names."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from finetide.data.dataset import SIDES, Dataset, truth_of
from finetide.evaluation.predictions import are_steered, row_numbers_of
from finetide.evaluation.scores import Array
from finetide.models.trainer import BESIDE_FILES, ROW_METADATA_FILE
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context, step
from finetide.steps.tokenize import SUMMARY_FILE
from finetide.store import shards, splits
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store
from finetide.system.files import digest_of_json, write_json

REMOVED_COLUMNS = ("idx", *SIDES)


@step
def select(context: Context, tokenized: Ref, dataset: Dataset, blocks: Array | None) -> Ref:
    """Remove the texts, rename the label, and apply data.limit. Pretraining has no `blocks`."""
    store = context.store
    may_teach = _may_teach(dataset, context.learns_from_all)

    def build(folder: Path) -> None:
        source = store.folder(tokenized)
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns(*SPLITS), dirs_exist_ok=True)
        dataset.spec.save(folder)

        counts = dict.fromkeys(SPLITS, 0)
        for split in SPLITS:
            if (source / split).exists():
                limit = dataset.limit if split == "train" else None
                pieces = _pieces(source / split, limit, dataset.spec)
                splits.write_split(pieces, folder / split, as_torch=True)
                counts[split] = len(read_table(folder / split))
        write_json(folder / SUMMARY_FILE, {"rows": counts})
        if blocks is not None:
            write_table(_row_metadata(dataset, blocks, may_teach), folder / ROW_METADATA_FILE)
            for split, name in BESIDE_FILES.items():
                write_table(_beside(dataset, split), folder / name)

    inputs = {"tokenize": tokenized.digest(), "rows": dataset.digest("context", "columns")}
    inputs["blocks"] = digest_of_json(None if blocks is None else blocks.tolist())
    settings = {"limit": dataset.limit, "spec": dataset.spec.as_json(), "teach": may_teach}
    return store.run(Step("select", 4, build, inputs, settings))


def rows_in(store: Store, selected: Ref) -> dict[str, int]:
    return dict(store.read_json(selected, SUMMARY_FILE)["rows"])


def _pieces(split: Path, limit: int | None, spec: Spec) -> Iterator[pa.Table]:
    done = 0
    for file in shards.files_of(split):
        rows = read_table(file)
        if limit:
            rows = rows[: limit - done]
        if len(rows):
            yield _for_the_model(rows, spec)
        done += len(rows)


def _for_the_model(rows: pa.Table, spec: Spec) -> pa.Table:
    rows = rows.drop_columns([name for name in REMOVED_COLUMNS if name in rows.column_names])
    if spec.task == "mlm":
        return rows
    if spec.task == "multilabel":
        marks = truth_of(rows["label"], spec).ravel()
        labels = pa.FixedSizeListArray.from_arrays(marks, len(spec.labels))
        return rows.drop_columns("label").append_column("labels", labels)
    rows = rows.rename_columns({"label": "labels"})
    return splits.with_class_names(rows, "labels", spec.labels) if spec.labels else rows


def _may_teach(dataset: Dataset, learns_from_all: bool) -> list[str]:
    """The splits that a trainer may learn from, if it needs no validation rows to choose by.

    The validation rows are among those, unless they stand in for test rows or there is a limit.
    """
    is_validation_free = dataset.held_out == "test" or learns_from_all
    return ["train", "validation"] if is_validation_free and not dataset.limit else ["train"]


def _row_metadata(dataset: Dataset, blocks: Array, may_teach: list[str]) -> pa.Table:
    moments = dataset.context(*may_teach)["moment"].combine_chunks()
    return pa.table({"block": blocks[: len(moments)], "moment": moments})


def _beside(dataset: Dataset, split: str) -> pa.Table:
    fields = {
        "machine": dataset.machine_answers(split),
        "by_machine": dataset.by_machine(split),
        "picked": are_steered(dataset)[row_numbers_of(dataset, split)],
    }
    columns = dataset.columns(split)
    if columns is not None:
        fields["columns"] = pa.FixedSizeListArray.from_arrays(columns.ravel(), columns.shape[1])
    return pa.table(fields)
