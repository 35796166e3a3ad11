"""A few values that would decide a regression alone."""

import numpy as np
import pytest

from finetide.data.labels import outliers
from finetide.errors import UserError


def scores(values):
    return "text,score\n" + "".join(f"review {n},{value}\n" for n, value in enumerate(values))


@pytest.mark.parametrize("extremes", [[999999999.5], [-999], [9999, 9999, 9999], [999, 1e9]])
def test_extreme_values_stop_at_their_lines_unless_they_are_meant(validated, write, extremes):
    values = [*np.random.default_rng(0).uniform(0, 5, 300).round(2), *extremes]
    path = write(scores(values))
    with pytest.raises(UserError, match=r"(?s)variance of 'score'.*data.accept=") as error:
        validated(path)
    named = sorted(line.split(":")[0] for line in str(error.value).splitlines()[1:-1])
    assert named == [f"  data.csv, line {302 + n}" for n in range(len(extremes))]
    assert validated(path, accept=["outliers"]).labels == values


AMOUNTS = {
    "log-normal": lambda rng, rows: rng.lognormal(3, 1, rows),
    "wide log-normal": lambda rng, rows: rng.lognormal(3, 2, rows),
    "exponential": lambda rng, rows: rng.exponential(50, rows),
    "Pareto": lambda rng, rows: rng.pareto(1.5, rows),
    "counts": lambda rng, rows: rng.lognormal(0, 1.5, rows).round(),
    "mostly zero": lambda rng, rows: rng.lognormal(5, 1.5, rows) * (rng.random(rows) < 0.2),
}


@pytest.mark.parametrize("rows", [50, 300, 3000])
@pytest.mark.parametrize("kind", AMOUNTS)
def test_skewed_amounts_pass_and_a_slip_among_them_does_not(kind, rows):
    draws = [AMOUNTS[kind](np.random.default_rng(seed), rows) for seed in range(300)]
    assert sum(len(outliers.find(values)) > 0 for values in draws) <= 1
    if rows >= 300:
        slips = (outliers.find(np.append(values, 1e12)) for values in draws)
        assert all(rows in found for found in slips)
