from dataclasses import replace

import pytest

from finetide.data import review_format as c
from finetide.data.dataset import Dataset
from finetide.spec import SPLITS, Spec
from support.reviews import SPEC, filled, row
from support.toys import messages, write_csv


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "json"])
def test_columns_come_back_with_the_answers(suffix, tmp_path, validated):
    rows = [(text, "web", len(text), label) for text, label in messages(60)]
    source = write_csv(tmp_path / "rows.csv", rows, ["text", "sales desk", "amount", "label"])
    spec = replace(SPEC, columns={"sales desk": "category", "amount": "number"})
    asked = replace(row("a new text", c.DISPUTED), machine_label="ham")
    answers = [
        (replace(asked, columns={"sales desk": "=north", "amount": "-2.5"}), "ham"),
        (replace(asked, columns={"sales desk": "007", "amount": ""}), "spam"),
        (replace(asked, columns={"sales desk": "web", "amount": "1"}), ""),
    ]
    review = filled(tmp_path / f"review.{suffix}", answers, spec)

    found = validated(source, corrections=[review], columns=list(spec.columns))
    dataset = Dataset(found.ref, found.folder, Spec.load(found.folder))
    cells = dataset.cells(*SPLITS)
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    added = [
        (desk, amount or "", label)
        for desk, amount, label in zip(cells["sales desk"], cells["amount"], labels, strict=True)
        if desk != "web"
    ]
    assert len(labels) == 62 and sorted(added) == [("007", "", "spam"), ("=north", "-2.5", "ham")]
