"""Labels that are paths, such as `card > lost`: telling them from other classes, and tidying."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from finetide.data.labels import gaps
from finetide.data.labels.spelling import label_key, tidied, whole_number
from finetide.spec import PATH_SEPARATOR

_BETWEEN_LEVELS = re.compile(r"(?<!\S)>(?!\S)")
_OTHER_COMPARISON = re.compile(r"(.+?) ?(?:<=?|>=|==?|[≤≥]) ?\S.*")
_QUANTITY = re.compile(r"[-+$£€]?\.?[0-9]")


def parts_of(label: str) -> list[str]:
    """A path's levels. A gap is a blank, and blanks at the end are left off."""
    parts = [" ".join(part.split()) for part in _BETWEEN_LEVELS.split(label)]
    while parts and not parts[-1]:
        parts.pop()
    return parts


def has_gap(label: str) -> bool:
    return "" in parts_of(label)


def as_path(typed: str) -> str:
    """What a person typed, such as `card>lost`, as labels are written."""
    return PATH_SEPARATOR.join(parts_of(typed.replace(">", PATH_SEPARATOR)))


def are_paths(labels: Collection[str]) -> bool:
    """Whether the labels form a tree. `price > 100` compares, and so does `a > b` by `b > a`."""
    paths = {tuple(parts_of(label_key(label))) for label in labels if not has_gap(label)} - {()}
    deep = [path for path in paths if len(path) > 1]
    if not deep or all(map(_compares_a_quantity, deep)):
        return False

    others = (_OTHER_COMPARISON.fullmatch(path[0]) for path in paths if len(path) == 1)
    compared = {match[1] for match in others if match}
    has_reverse = any(path[::-1] in paths and path[::-1] != path for path in deep)
    if has_reverse or any(path[0] in compared for path in deep):
        return False
    return len(deep) > 1 or deep[0][:1] in paths


def _compares_a_quantity(path: Sequence[str]) -> bool:
    return len(path) == 2 and bool(_QUANTITY.match(path[1])) and not _QUANTITY.match(path[0])


def level_names(cells: Collection[str]) -> dict[str, str]:
    """The name that each cell of one level's column stands for, which is blank if it is missing."""
    names = {cell: "".join(tidied([cell])) for cell in cells}
    missing = gaps.find(set(filter(None, names.values())))
    names = {cell: "" if name in missing else name for cell, name in names.items()}
    if all(whole_number(name) for name in names.values() if name):  # a blank makes pandas write 1.0
        return {cell: whole_number(name) or "" for cell, name in names.items()}
    return names


def respelled(labels: Iterable[str]) -> dict[str, str]:
    """Each path with its parents spelled one way, so that `Card > lost` is under `card`."""
    paths = {label: parts_of(label) for label in labels}
    spellings: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for parts in paths.values():
        for node, part in zip(_nodes(parts), parts, strict=True):
            spellings[node][part] += 1
    commonest = {node: counts.most_common(1)[0][0] for node, counts in spellings.items()}
    return {
        label: PATH_SEPARATOR.join(commonest[node] for node in _nodes(parts))
        for label, parts in paths.items()
    }


def _nodes(parts: list[str]) -> list[tuple[str, ...]]:
    keys = tuple(map(label_key, parts))
    return [keys[: depth + 1] for depth in range(len(keys))]


def names_of_levels(labels: Collection[str], columns: Sequence[str]) -> list[str] | None:
    """A name for each depth that the paths reach: its column's, or else its number."""
    depth = max((len(parts_of(label)) for label in labels), default=0)
    if depth < 2:
        return None
    numbered = [f"level {number + 1}" for number in range(len(columns), depth)]
    return [*columns[:depth], *numbered]
