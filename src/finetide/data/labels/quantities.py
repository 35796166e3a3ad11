"""Whether labels that look like numbers are quantities, or the codes of classes."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from itertools import pairwise
from statistics import median_low

from finetide.config.data import DataConfig
from finetide.data.labels import numbers
from finetide.data.labels.spelling import is_whole, label_key, number_key
from finetide.errors import UserError
from finetide.system.text import quoted

FEW_VALUES = 20  # so many different numbers may well be classes,
MANY_TIMES = 5  # if each has about so many rows
RATING_STEPS = 11  # a scale from 0 to 10
STRAY_SHARE = 0.05  # of the rows may be slips

_DECIMAL = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+")
_CODE = re.compile(r"0[0-9].*|[0-9]+e[0-9]+|[0-9]{1,2}\.[0-9]{1,2}\.[0-9.]+|[a-z]+[0-9][0-9.]*")
_COMPUTED = re.compile(r"-?[0-9]+[.,]([0-9]{5,}[1-9]|333+|66+7)")  # such as a mean
_MEASURED = re.compile(r"(-[0-9]*|0?)[.,][0-9].*|.*%")  # as no code is written


def stray_decimals(counts: Mapping[str, int], column: str) -> set[str]:
    """The odd decimals among whole numbers: slips, or else signs of a scale."""
    if not all(map(numbers.is_number, counts)):
        return set()
    decimals = {label: rows for label, rows in counts.items() if not is_whole(label)}
    whole_values = {number_key(label) for label in counts if label not in decimals}
    if numbers.is_named_score(column) and len(whole_values) > RATING_STEPS:
        return set()
    rows = sum(counts.values())
    stray_rows = sum(decimals.values())
    is_alone = stray_rows == 1 and rows > 2 * len(counts)
    are_classes = all(count >= 2 * MANY_TIMES for count in decimals.values())
    are_few = is_alone or stray_rows <= STRAY_SHARE * rows
    return set(decimals) if are_few and not are_classes else set()


def are_quantities(counts: Mapping[str, int], column: str, data: DataConfig) -> bool:
    """Whether the task is a regression. Stops if the labels may as well be classes."""
    numeric = {label: rows for label, rows in counts.items() if numbers.is_number(label)}
    rows = sum(numeric.values())
    if 2 * rows <= sum(counts.values()):
        return False
    values = len({number_key(label) for label in numeric})
    seldom_repeat = 2 * values > rows

    if all(map(is_whole, numeric)):
        if numbers.is_named_score(column):
            return values > RATING_STEPS
        if values > FEW_VALUES and seldom_repeat:
            raise _two_readings(numeric, column)
        return False

    if numbers.is_named_score(column) or data.decimal or any(map(_COMPUTED.fullmatch, numeric)):
        return True
    if values <= FEW_VALUES and rows >= MANY_TIMES * values:
        return False
    return _decimals_are_amounts(numeric, counts, column, seldom_repeat=seldom_repeat)


def _decimals_are_amounts(
    numeric: Mapping[str, int], counts: Mapping[str, int], column: str, *, seldom_repeat: bool
) -> bool:
    """Weigh the signs of a measurement against those of a code."""
    are_codes = _are_written_as_codes(counts)
    are_measured = any(_MEASURED.fullmatch(label_key(label)) for label in numeric)
    if are_measured or _fill_a_scale(numeric):
        if are_codes and not seldom_repeat:
            raise _two_readings(numeric, column)
        return True
    if are_codes == seldom_repeat:  # the signs contradict each other, or there is none
        raise _two_readings(numeric, column)
    return seldom_repeat


def _decimals(labels: Collection[str]) -> list[Decimal]:
    keys = map(label_key, labels)
    return [Decimal(key.replace(",", ".")) for key in keys if _DECIMAL.fullmatch(key)]


def _fill_a_scale(labels: Collection[str]) -> bool:
    """Whether the values run evenly, as in 1.9, 2.0, 2.1. Codes jump, as in 1.4, 2.1, 2.2."""
    values = sorted(set(_decimals(labels)))
    steps = [high - low for low, high in pairwise(values)]
    if len(steps) < FEW_VALUES:
        return False
    step = min(steps) * Decimal("1.1")  # sevenths are rounded, too
    with_steps_around = zip(values[1:], pairwise(steps), strict=False)
    runs_through_a_whole_number = any(
        value == int(value) and max(around) <= step for value, around in with_steps_around
    )
    return runs_through_a_whole_number and median_low(steps) <= step < 1


def _are_written_as_codes(counts: Mapping[str, int]) -> bool:
    """Whether there are labels like 008.45, 1E1, 1.2.3 or E11.9, or 1.10 beside 1.1."""
    coded_rows = sum(rows for label, rows in counts.items() if _CODE.fullmatch(label_key(label)))
    fractions = _decimals([label for label in counts if not is_whole(label)])
    return coded_rows > STRAY_SHARE * sum(counts.values()) or len(set(fractions)) < len(fractions)


def _two_readings(counts: Mapping[str, int], column: str) -> UserError:
    return UserError(
        f"{quoted(column)} holds {len(counts):,} different numbers in {sum(counts.values()):,} "
        f"rows, such as {quoted(max(counts, key=counts.__getitem__))}. They may be amounts or the "
        "codes of classes. Choose with --set data.task=regression or --set data.task=multiclass."
    )
