"""The validate step: stored files in; checked, labelled and split rows out."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from finetide import workspace
from finetide.config.data import DataConfig
from finetide.data.summary import SET_ASIDE_FILE, SUMMARY_FILE, Summary
from finetide.errors import UserError
from finetide.files import digest_of_json, replacing
from finetide.spec import SPLITS, Spec
from finetide.steps.download import Download
from finetide.store.step import Ref, Step
from finetide.store.store import Store
from finetide.text import inert, printable

NAME, VERSION = "validate", 1
_USED_ELSEWHERE = {"source", "validation", "test", "files", "limit", "positive_label"}
_ABOUT_LABELS = {"task", "label_map", "unlabelled", "label_separator", "decimal"}


def validate(download: Download, store: Store, data: DataConfig, *, labelled: bool = True) -> Step:
    def build(folder: Path) -> None:
        from finetide.data.validation import validate_files

        paths = [store.folder(download.ref) / name for name in sorted(download.ref.files)]
        try:
            validate_files(paths, data, folder, labelled=labelled)
        except UserError as error:
            raise UserError(printable(_renamed(str(error), download))) from None

    # Without the defaults, so that a new option does not change every key.
    unused = _USED_ELSEWHERE if labelled else _USED_ELSEWHERE | _ABOUT_LABELS
    settings = data.model_dump(exclude=unused, exclude_defaults=True) | {"labelled": labelled}
    return Step(NAME, VERSION, build, {"download": download.ref.digest()}, settings)


def summary(store: Store, download: Download, ref: Ref) -> Summary:
    """What the step found, with the files under the names that they have now."""
    stored = Summary(**store.read_json(ref, SUMMARY_FILE))
    ignored = [f"{name}: ignored, {reason}" for name, reason in download.ignored.items()]
    return replace(
        stored,
        warnings=[_renamed(warning, download) for warning in stored.warnings],
        reading=[_renamed(line, download) for line in stored.reading] + ignored,
        set_aside_file=str(_named_set_aside(store, download, ref)) if stored.set_aside else None,
    )


def _renamed(message: str, download: Download) -> str:
    return re.sub(r"\d{6}-[a-z]+\.[a-z]+", lambda m: download.names.get(m[0], m[0]), message)


def _named_set_aside(store: Store, download: Download, ref: Ref) -> Path:
    """A copy of the set-aside rows for the user to open, since the store's knows no file names."""
    digest = digest_of_json([ref.files[SET_ASIDE_FILE], download.names])
    path = workspace.home() / "set-aside" / f"{digest[:12]}.csv"
    if not path.exists():
        csv.field_size_limit(2**31 - 1)
        with (
            (store.folder(ref) / SET_ASIDE_FILE).open(encoding="utf-8", newline="") as stored,
            replacing(path) as draft,
            draft.open("w", encoding="utf-8-sig", newline="") as copy,  # the mark is for Excel
        ):
            csv.writer(copy).writerows(
                [inert(_renamed(file, download)), *rest] for file, *rest in csv.reader(stored)
            )
    return path


def rows_in_use(folder: Path) -> Iterator[dict[str, Any]]:
    """The step's rows with their labels as the user knows them."""
    from finetide.arrow import read_table

    spec = Spec.load(folder)
    for split in SPLITS:
        for batch in read_table(folder / f"{split}.arrow").to_batches():
            for row in batch.to_pylist():
                label = row["label"]
                if spec.task == "regression":
                    label = float(f"{label:.7g}")  # as it was written, not as float32 holds it
                elif spec.task == "multilabel":
                    label = [spec.labels[index] for index in label]
                else:
                    label = spec.labels[label]
                pair = {"text_pair": row["sentence2"]} if "sentence2" in row else {}
                yield {"split": split, "text": row["sentence1"], **pair, "label": label}
