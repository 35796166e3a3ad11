"""The classes of a column: their names and their order."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from finetide.config.data import DataConfig
from finetide.data.labels.spelling import (
    is_whole,
    label_key,
    lookalikes,
    map_setting,
    number_key,
    renames_of,
)
from finetide.errors import UserError
from finetide.system.text import listed, quoted

MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Classes:
    names: list[str]
    by_spelling: dict[str, str]  # the name of each label's class
    merged: list[list[str]]  # the spellings that are one class


def find(counts: Mapping[str, int], declared: list[str], column: str, data: DataConfig) -> Classes:
    """A column's classes, from the rows of each spelling and the classes that the file declares."""
    are_whole = all(map(is_whole, counts))
    key_of = number_key if are_whole else label_key
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, rows in counts.items():
        spellings[key_of(label)][label] += rows
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{quoted(column)} has more than {MAX_CLASSES:,} classes, which is the limit. "
            "If it is an id or a text, give the right column as --label."
        )

    order = list(dict.fromkeys(map(key_of, declared)))
    order += in_order(spellings.keys() - set(order))
    names = {key: key if are_whole else _commonest(spellings[key]) for key in spellings}
    names |= {key_of(name): name for name in (*declared, *renames_of(data).values())}
    return Classes(
        names=[names[key] for key in order],
        by_spelling={label: names[key_of(label)] for label in counts},
        merged=[sorted(spellings[key]) for key in order if len(spellings[key]) > 1],
    )


def require_distinct(
    names: list[str], counts: Mapping[str, int], declared: list[str], column: str, data: DataConfig
) -> None:
    """Stop at classes that look alike: `log-in` may be `login`, but `re-sign` is not `resign`."""
    vouched = {*declared, *data.classes, *renames_of(data).values()}
    groups = [group for group in lookalikes(names) if not vouched.issuperset(group)]
    if not groups:
        return

    def preference(name: str) -> tuple[bool, bool, int]:
        is_plain = name[0].isalnum() and name[-1].isalnum()
        return name in vouched, is_plain, counts.get(name, 0)

    merges: dict[str, str] = {}
    for group in groups:
        best = max(group, key=preference)
        merges |= {name: best for name in group if name != best}

    lines = [f"  {listed(map(quoted, group), 8)}" for group in groups[:20]]
    apart = {name: name for group in groups for name in group}
    raise UserError(
        "\n".join([f"In {quoted(column)}, classes look alike:", *lines])
        + f"\nIf those of each line are one class, use\n  {map_setting(data, merges)}"
        + f"\nIf they are different classes, use\n  {map_setting(data, apart)}"
    )


def in_order(keys: Collection[str]) -> list[str]:
    are_numbers = all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", key) for key in keys)
    return sorted(keys, key=lambda key: (float(key) if are_numbers else 0, label_key(key)))


def _commonest(spellings: Counter[str]) -> str:
    return max(spellings, key=lambda spelling: (spellings[spelling], spelling))
