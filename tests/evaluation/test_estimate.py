import numpy as np
import pyarrow as pa
import pytest

from finetide.evaluation.bootstrap import value_and_range
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.predictions import blocks_of
from finetide.spec import Spec
from support.toys import messages


def simulated(rng, task, rows):
    if task == "regression":
        return (truth := rng.normal(size=rows)), truth + rng.normal(size=rows)
    if task == "multilabel":
        truth = rng.random((rows, 6)) < [0.4, 0.3, 0.2, 0.1, 0.05, 0.05]
        return truth.astype(int), (truth ^ (rng.random(truth.shape) < 0.06)).astype(int)
    truth, guess = rng.choice(6, (2, rows), p=[0.4, 0.3, 0.15, 0.07, 0.05, 0.03])
    return truth, np.where(rng.random(rows) < 0.7, truth, guess)


@pytest.mark.parametrize(
    ("task", "metric", "copies"),
    [
        ("multiclass", "accuracy", 1),
        ("multiclass", "macro_f1", 1),
        ("multiclass", "macro_f1", 4),
        ("multilabel", "macro_f1", 1),
        ("regression", "pearson", 1),
    ],
)
def test_the_range_holds_the_truth_about_nine_times_in_ten(task, metric, copies):
    rng, spec = (
        np.random.default_rng(0),
        Spec(task, ["t"], "y", [*"abcdef"] * (task != "regression")),
    )
    real, blocks = (
        metric_of(metric, *simulated(rng, task, 200_000), spec),
        np.arange(120).repeat(copies),
    )
    samples = ([one[blocks] for one in simulated(rng, task, 120)] for _ in range(200))
    _, low, high = np.transpose([value_and_range(metric, *one, spec, blocks) for one in samples])
    assert 0.83 <= np.mean((low <= real) & (real <= high)) <= 0.98


def test_a_few_rows_that_are_all_right_leave_doubt():
    truth, spec = np.arange(26) % 2, Spec("binary", ["t"], "y", ["a", "b"])
    value, low, high = value_and_range("accuracy", truth, truth, spec)
    assert value == high == 1 and 0.85 < low < 0.96


def test_a_block_is_repeats_near_duplicates_and_groups():
    texts = [text for text, _ in messages(40)]
    texts += [
        f"{texts[0]} thanks",
        "我的包裹还没有送到请帮我查一下",
        "我的包裹还没有送到请帮我查一下吧",
    ]
    hashes, groups = np.r_[0, 1, 1, 3:43], pa.chunked_array([[None] * 2 + [7, 7] + [None] * 39])
    blocks = blocks_of([texts], hashes, groups)
    together = [np.flatnonzero(blocks == n).tolist() for n in set(blocks) if sum(blocks == n) > 1]
    assert sorted(together) == [[0, 40], [1, 2, 3], [41, 42]]
