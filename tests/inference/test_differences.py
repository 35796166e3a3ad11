import numpy as np
import pytest

from finetide.inference.differences import beyond_chance
from finetide.spec import Spec
from support.counts import counted, drawn, quantifier_for

SHARES = [0.45, 0.25, 0.15, 0.1, 0.04, 0.01]
SPECS = [Spec(task, ["text"], "label", list("abcdef")) for task in ("multiclass", "multilabel")]
SIZES = [20, 20, 30, 50, 80, 200]


def marks(counts):
    return {
        (line.group["ward"], line.label): line.difference
        for line in counts.counts
        if line.difference in ("higher", "lower")
    }


def wards(rng, spec, sizes):
    return [({"ward": str(n)}, drawn(rng, spec, size, SHARES)[1]) for n, size in enumerate(sizes)]


@pytest.mark.slow
def test_random_groups_show_a_mark_on_at_most_one_page_in_ten():
    rng = np.random.default_rng(0)
    marked = []
    marked_by_ranges = []
    for spec in SPECS:
        quantifier = quantifier_for(rng, spec, SHARES)
        for _ in range(100):
            counts = counted(quantifier, wards(rng, spec, SIZES))
            marked.append(bool(marks(counts)))
            overall = {line.label: line.share for line in counts.overall}
            misses = [
                not line.share_low <= overall[line.label] <= line.share_high
                for line in counts.counts
            ]
            marked_by_ranges.append(any(misses))
    assert np.mean(marked) <= 0.1
    assert np.mean(marked_by_ranges) > 0.3  # so it takes the allowance for many comparisons


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.task)
def test_a_real_difference_is_found(spec):
    rng = np.random.default_rng(0)
    quantifier = quantifier_for(rng, spec, SHARES)
    found = []
    for _ in range(10):
        _, other = drawn(rng, spec, 200, [0.2, 0.25, 0.4, 0.1, 0.04, 0.01])
        found.append(marks(counted(quantifier, [*wards(rng, spec, SIZES), ({"ward": "x"}, other)])))
    assert sum(page.get(("x", "c")) == "higher" for page in found) >= 8
    assert sum(page.get(("x", "a")) == "lower" for page in found) >= 7
    assert sum(("x", label) in page for page in found for label in "bdef") <= 2


def test_one_row_is_too_few_to_say_and_is_not_certain():
    rng = np.random.default_rng(0)
    spec = SPECS[0]
    sure = np.eye(6)[[2]]
    counts = counted(
        quantifier_for(rng, spec, SHARES), [*wards(rng, spec, [99]), ({"ward": "x"}, sure)]
    )
    [line] = [line for line in counts.counts if (line.group["ward"], line.label) == ("x", "c")]
    assert line.difference == "too few to say"
    assert line.share_low < 0.3 < 0.9 < line.share


def test_one_group_of_all_rows_and_scores_that_never_vary_show_nothing():
    scores = np.c_[np.linspace(0, 1, 60), np.full(60, 0.3)]
    assert not beyond_chance(scores, [np.arange(60)]).any()
    assert beyond_chance(scores, [np.arange(30), np.arange(30, 60)]).tolist() == [[-1, 0], [1, 0]]
