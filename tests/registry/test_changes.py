import pyarrow as pa
import pytest

from finetide.registry.changes import changes_since
from finetide.registry.rows import SCHEMA
from finetide.spec import Spec

BEFORE = {n: "abcd"[n % 4] for n in range(200)}


def changes(after, before=BEFORE, label_map=None, task="multiclass"):
    tables, specs = [], []
    for rows in (before, after):
        columns = {"hash": list(rows), "label": list(rows.values()), "use": ["train"] * len(rows)}
        tables.append(pa.table(columns | {"id": [None] * len(rows)}, SCHEMA))
        labels = sorted({label for cell in rows.values() for label in cell.split("\n")})
        labels = [] if task == "regression" else labels
        levels = ["product", "issue"] if any(" > " in label for label in labels) else None
        specs.append(Spec(task, ["text"], "label", labels, levels=levels))
    return changes_since(*tables, *specs, label_map or {})


def relabelled(**names):
    return {n: names.get(label, label) for n, label in BEFORE.items()}


@pytest.mark.parametrize(
    ("after", "renames", "gone"),
    [
        (BEFORE | dict.fromkeys(range(200, 900), "e"), {}, []),
        (BEFORE | dict.fromkeys(range(20), "a"), {}, []),  # corrections
        (relabelled(a="a > x", b="b > y"), {}, []),  # a level more
        (BEFORE | {n: "a" if n % 10 else f"typo {n}" for n in range(200, 300)}, {}, []),
        (relabelled(a="x"), {"a": "x"}, ["a"]),
        (relabelled(a="b"), {"a": "b"}, ["a"]),
        (relabelled(a="x", b="x") | {0: "c"}, {"a": "x", "b": "x"}, ["a", "b"]),
        (relabelled(a="x") | dict.fromkeys(range(0, 200, 8), "y"), {}, ["a"]),  # a split
        (BEFORE | dict.fromkeys(range(0, 160, 4), "x"), {}, []),  # most of a class moves out
        ({n + 1000: label for n, label in BEFORE.items()}, {}, []),  # a window of other rows
    ],
)
def test_ordinary_changes_are_understood_and_raise_no_doubt(after, renames, gone):
    found = changes(after)
    assert (found.renames, found.gone, found.doubts) == (renames, gone, [])


@pytest.mark.parametrize(
    ("after", "doubt"),
    [
        ({n: BEFORE[n] for n in range(100)}, "there are 100 rows, where the champion had 200"),
        ({n: x for n, x in BEFORE.items() if x != "d"}, "1 of the champion's 4 classes have gone"),
        (relabelled(a="b", b="a"), "most of the old rows of 'a', 'b' now have another label"),
        (BEFORE | {n: BEFORE[n + 1] for n in range(70)}, "35% of the old rows"),
        (
            BEFORE | {n: f"title {n}" for n in range(200, 240)},
            "40 of 40 new rows each",
        ),
    ],
)
def test_a_bad_export_raises_a_doubt(after, doubt):
    [found] = changes(after).doubts
    assert doubt in found


def test_label_map_tells_of_a_rename_when_no_row_does():
    after = {n + 1000: label for n, label in relabelled(a="x").items()}
    assert changes(after).doubts and not changes(after, label_map={"A": "x"}).doubts


def test_several_labels_a_row_and_values():
    before = {n: f"{label}\nz" for n, label in BEFORE.items()}
    after = {n: cell.replace("a", "x") for n, cell in before.items()}
    assert changes(after, before, task="multilabel").renames == {"a": "x"}
    values = {n: str(n / 7) for n in range(50)}
    for scale, is_doubted in ((20, False), (-1, True)):
        scaled = {n: str(float(value) * scale) for n, value in values.items()}
        assert bool(changes(scaled, values, task="regression").doubts) == is_doubted
