"""Which spellings are one label, and which classes look too much alike to be told apart."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from difflib import SequenceMatcher
from functools import lru_cache

from finetide.config.data import DataConfig
from finetide.data.readers.lists import FASTTEXT, as_list
from finetide.system.text import set_flag

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))
_PRINTED_EXPONENT = re.compile(r"-?[0-9](\.[0-9]*)?e[+-][0-9]{1,2}")  # NumPy's; 1E1 is a code
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9][0-9]*))(?:[.,]0+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,]000")
_GRADE = re.compile(r"(\w\w?|(\w)\2\2)[#*-]+")  # C#, A* and BBB- are not C, A and BBB
_YES_OR_NO = {"1": "yes", "true": "yes", "yes": "yes", "y": "yes"}
_YES_OR_NO |= {"0": "no", "false": "no", "no": "no", "n": "no"}


def tidied(labels: Iterable[str]) -> list[str]:
    """The labels that are not blank, without stray spaces, invisible marks or fastText's prefix."""
    spaced = (" ".join(label.translate(_INVISIBLE).split()) for label in labels)
    bare = (label.removeprefix(FASTTEXT) for label in spaced)
    return [label for label in bare if label]


def label_parts(cell: str) -> list[str]:
    """The labels of a cell that is a list, or else the cell's one label."""
    items = as_list(cell)
    return tidied([cell] if items is None else items)


def label_key(label: str) -> str:
    """A key that is the same for spellings that differ only in case, spacing or Unicode form."""
    plain = unicodedata.normalize("NFKC", label).translate(_INVISIBLE).replace("−", "-")
    return " ".join(plain.casefold().split()).removeprefix(FASTTEXT)


def whole_number(label: str) -> str | None:
    """`1` for 1, +1, 1.0 and 1.0e+00. None for a code such as 007, and for 1,000 or 1.000."""
    key = label_key(label)
    if _THOUSANDS.fullmatch(key):
        return None
    if _PRINTED_EXPONENT.fullmatch(key):
        key = f"{Decimal(key).normalize():f}"
    match = _WHOLE.fullmatch(key)
    return match[1] if match else None


def number_key(label: str) -> str:
    """As `label_key`, for labels among which 1.0 is 1."""
    return whole_number(label) or label_key(label)


@lru_cache(1024)  # a few marks fill most cells
def mark_key(cell: str) -> str:
    """As `number_key`, for cells that mark a label with 0 or 1. There, 1.000 is no thousand."""
    return number_key(cell.removesuffix(".000"))


def is_whole(label: str) -> bool:
    return label.isdecimal() or whole_number(label) is not None


def class_named(label: str, classes: Collection[str]) -> str | None:
    """The class that a label is a spelling of. 1.0 is 1 only if all classes are whole numbers."""
    if label in classes:
        return label
    by_key = {label_key(name): name for name in classes}
    if label_key(label) in by_key:
        return by_key[label_key(label)]
    number = whole_number(label)
    return by_key.get(number) if number and all(map(is_whole, classes)) else None


def renames_of(data: DataConfig) -> dict[str, str]:
    """The new names that `label_map` gives, by the key of the old."""
    return {label_key(old): new.strip() for old, new in data.label_map.items() if new is not None}


def map_setting(data: DataConfig, more: Mapping[str, str | None]) -> str:
    """A flag to paste, which adds to the present `label_map`."""
    return set_flag("data.label_map", {**data.label_map, **more})


def has_codes(labels: Iterable[str]) -> bool:
    """Whether some label has digits and is no whole number. Then 250.0 need not be 250."""
    return any(re.search("[0-9]", label) and not is_whole(label) for label in labels)


def lookalikes(classes: Collection[str]) -> list[list[str]]:
    """The groups of classes that differ only in punctuation or markup, or that all say yes."""
    bare = {name: undecorated(name) for name in classes}
    as_whole = {name: key.removesuffix(".000") for name, key in bare.items()}
    if not has_codes(as_whole.values()):
        bare = {name: whole_number(key) or key for name, key in as_whole.items()}
    if all(key in _YES_OR_NO for key in bare.values()):
        bare = {name: _YES_OR_NO[key] for name, key in bare.items()}
    groups = defaultdict(list)
    for name, key in bare.items():
        groups[key].append(name)
    return [group for group in groups.values() if len(group) > 1]


def undecorated(name: str) -> str:
    """A class's key without markup, and without the punctuation that means nothing."""
    key = label_key(html.unescape(name))
    if _GRADE.fullmatch(key) or not any(map(str.isalnum, key)):  # such as +/- or :)
        return key
    text = re.sub(r"<(\w+)(?: [^<>]*)?>(.*)</\1>|<br ?/?>", r"\2", key)
    text = re.sub(r"^<(.*)>$|^> (?=\D)", r"\1", text)
    text = re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", text)

    kept = []
    for position, character in enumerate(text):
        before = text[:position][-1:]
        after = text[position + 1 : position + 2]
        if not _is_decoration(character) or (character == "#" and before.isalpha()):
            kept.append(character)
        elif before.isdigit() and after.isdigit():
            kept.append(".")  # 1.10 is not 11.0
        elif character in "-." and after.isdigit() and not before.isalnum():
            kept.append(character)  # -1 and .1 are not 1
    return "".join(kept) or key


def _is_decoration(character: str) -> bool:
    is_punctuation = unicodedata.category(character).startswith("P") and character != "%"
    return is_punctuation or character in " `~|"


def near_miss(label: str, classes: Iterable[str]) -> str | None:
    """A class that a new name is one slip of the finger from. It is for asking, never deciding."""
    key = label_key(label)
    by_key = {label_key(name): name for name in classes}
    if key in by_key:
        return None
    return next((name for other, name in by_key.items() if _is_slip(key, other)), None)


def _is_slip(typed: str, meant: str) -> bool:
    if len(meant) < 3 or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False  # level 1 and level 2
    if typed.endswith(meant):
        return False  # a prefix makes another word: atypical, irrelevant
    blocks = SequenceMatcher(None, typed, meant).get_matching_blocks()
    shared = sum(block.size for block in blocks)
    return max(len(typed), len(meant)) - shared <= 1
