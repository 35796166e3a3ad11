"""Which columns hold the texts and the label: as given, or inferred when that is clear."""

import difflib
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import AUTO, DataConfig
from finetide.data.readers import names
from finetide.data.readers.names import NUMBER, name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.system.text import listed, quoted

if TYPE_CHECKING:
    import polars as pl

SAMPLE_ROWS = 1000
YES = {"1", "1.0", "true", "yes", "y", "x", "checked", "selected", "✓", "✔"}
NO = {"0", "0.0", "false", "no", "n", "", "unchecked", "not selected"}
MARKS = YES | NO
_NUMBER_OR_DATE = re.compile(r"[-+0-9.,:/ TZ]+")
_OF_A_MODEL = re.compile(r"(^|\.)(predictions?|suggestions?)\.")
_OF_A_SPAN = re.compile(r"(?i)(.+\.\d+\.)(entity|start|start_?(offset|pos|index|char))")


class NoColumn(UserError):
    pass


def find(table: Table, wanted: str) -> str | None:
    """A column by its name however spelled, its path with or without zeros, or its subtitle."""
    if wanted in table.columns:
        return wanted
    key = name_key(re.sub(r"\[(\d+)\]", r".\1", wanted))
    for spelling in (name_key, lambda name: name_key(name.replace(".0.", "."))):
        if found := [name for name in table.columns if spelling(name) == key]:
            return found[0]
    return next((name for name, other in table.subtitles.items() if name_key(other) == key), None)


def require(table: Table, wanted: str, setting: str, *, by_number: bool = True) -> str:
    found = find(table, wanted)
    if fields := _fields_in_place_of(table, found or wanted):
        raise NoColumn(
            f"In {table.name}, {quoted(wanted)} holds objects. Give one of their fields as "
            f"{setting}: {listed(map(quoted, fields), 10)}."
        )
    if found:
        return found
    if by_number and wanted.isdecimal() and int(wanted) < len(table.columns):
        return list(table.columns)[int(wanted)]
    nearest = difflib.get_close_matches(wanted, table.columns, n=1)
    hint = f"Did you mean {quoted(nearest[0])}?" if nearest else f"Give one of these as {setting}."
    raise NoColumn(f"{table.name} has no column {quoted(wanted)}. {hint}\n{overview(table)}")


def _fields_in_place_of(table: Table, name: str) -> list[str]:
    """If a column holds nothing but objects and blanks, the paths of the objects' fields."""
    paths = [_without_positions(one) for one in table.columns if one.startswith(f"{name}.")]
    fields = [path for path in dict.fromkeys(paths) if not re.fullmatch(r".*\.\d+", path)]
    if fields and name in table.columns and any(table.columns[name].to_pylist()):
        return []
    return fields


def _without_positions(path: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", path)


def as_text(table: Table, name: str) -> pa.ChunkedArray:
    """A column as strings, with declared classes by name and a list as JSON."""
    column, classes = table.columns[name], dict(enumerate(table.class_names.get(name, ())))
    if pa.types.is_nested(column.type) or classes:

        def spell(value: object) -> str | None:
            if isinstance(value, list):
                return json.dumps(list(map(spell, value)), ensure_ascii=False)
            if classes and isinstance(value, int):
                return classes.get(value)  # -1 is no label
            return None if value is None else str(value)

        return pa.chunked_array([map(spell, c.to_pylist()) for c in column.chunks], pa.string())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string())
    except pa.ArrowException as error:
        raise UserError(
            f"{table.name}: the column {quoted(name)} holds {column.type}, not text. Give another."
        ) from error


def series(table: Table, wanted: str) -> "pl.Series":
    """A column as strings, all null if the table lacks it."""
    import polars as pl  # answering a text needs this module, and not polars

    name = find(table, wanted)
    return pl.Series(as_text(table, name) if name else [None] * len(table.cells), dtype=pl.String)


def overview(table: Table) -> str:
    def example(column: pa.ChunkedArray) -> str:
        values = (value for value in column[:100].to_pylist() if value not in (None, ""))
        return quoted(next(values, ""))

    shown = [name for name in table.columns if name not in table.not_inferred][:60]
    lines = [f"  {name}: {example(table.columns[name])}" for name in shown]
    if len(table.columns) > len(lines):
        lines.append(f"  and {len(table.columns) - len(lines):,} more")
    return "\n".join([f"Its columns ({listed(table.how, 9)}):", *lines])


@dataclass(frozen=True)
class Columns:
    text: list[str]
    label: list[str]  # one; none for unlabelled text; or several that together hold the labels


@dataclass(frozen=True)
class _Profile:
    """What a sample of a column looks like."""

    name: str
    values: list[str]  # those that are not empty
    blank: float  # the share of the rows that are

    @property
    def is_prose(self) -> bool:
        """Several words, or as much in a script that has no spaces, and seldom the same twice."""
        wordy = sum(  # Thai, Chinese and Japanese lie above U+0E00
            (
                len(value.split()) > 1
                or (len(value) > 3 and value.isprintable() and max(value) > "\u0e00")
            )
            and sum(map(str.isalpha, value[:200])) * 2 > len(value[:200])
            for value in self.values
        )
        is_varied = len(set(self.values)) * 2 > len(self.values) or self.mean_length > 30
        return wordy * 2 > len(self.values) and is_varied

    @property
    def mean_length(self) -> float:
        return sum(map(len, self.values)) / max(1, len(self.values))

    @property
    def has_letters(self) -> bool:
        return not self.values or not all(map(_NUMBER_OR_DATE.fullmatch, self.values))

    @property
    def is_numeric(self) -> bool:
        return bool(self.values) and all(NUMBER.fullmatch(value) for value in self.values)

    @property
    def is_label_like(self) -> bool:
        distinct = len(set(self.values))
        is_score = self.is_numeric and not all(value.isdecimal() for value in self.values)
        return distinct > 1 and (
            is_score or (distinct * 2 <= len(self.values) + 1 and not self.is_prose)
        )

    @property
    def promise(self) -> tuple[float, ...]:
        """How likely it is to be the label. What people fill in by hand is often blank."""
        key, distinct = names.leaf(self.name), len(set(self.values))
        is_named = key in names.LABELS[0] | names.LABELS[1] or names.LIKE_A_LABEL.search(key)
        by_name = (key in names.LABELS[0]) + bool(is_named) - bool(names.NOT_A_LABEL.search(key))
        by_values = self.is_label_like and (self.has_letters or self.is_numeric)
        return not self.is_prose, by_name, by_values, self.blank > 0.2, self.has_letters, -distinct

    @property
    def is_metadata(self) -> bool:
        return names.is_annotator(self.name) or names.are_splits(self.values)

    @property
    def is_flag(self) -> bool:
        return {value.lower() for value in self.values} <= MARKS


def choose_columns(table: Table, data: DataConfig) -> Columns:
    """The text and label columns of a labelled table."""
    profiles = _profiles(table, data)
    text = _given_text(table, data)
    given = data.label or table.label
    label = _given_label(table, given) if given else _named_label(profiles, text)
    text = text or _infer_text([p for p in profiles if p.name not in label], table, None)
    if text and not label:
        label = _infer_label([profile for profile in profiles if profile.name not in text])
    if not text or not label:
        raise _unclear(table, profiles, text, label)
    if repeated := next((n for n in text + label if (text + label).count(n) > 1), None):
        raise UserError(
            f"The column {quoted(repeated)} is given twice. Give each --text and --label its own."
        )
    for inferred in ([] if data.text or data.join else text) + ([] if given else label):
        if f"{inferred} (2)" in table.columns:
            raise _unclear(table, profiles, [], [])
    if not table.label and not names_a_position(given or ""):
        for name in label:
            _require_no_siblings(table, name)
    return Columns(text, label)


def names_a_position(path: str) -> bool:
    """As `tags.0.name` and `tags[0].name` do."""
    return re.search(r"[.\[]\d+[.\]]", path) is not None


def _require_no_siblings(table: Table, name: str) -> None:
    path = _without_positions(name)
    if name != path and sum(_without_positions(other) == path for other in table.columns) > 1:
        raise UserError(
            f"In {table.name}, {quoted(name)} is one of a list. For all of them, give only "
            f"--label {shlex.quote(path)}. For this one alone, give --label {shlex.quote(name)}."
        )


def choose_text(table: Table, data: DataConfig, count: int | None = None) -> list[str]:
    """The text columns of a table that need not have labels."""
    if table.is_plain_text and count != 2:
        return ["text"]
    if text := _given_text(table, data):
        return text
    profiles = _profiles(table, data)
    label = [find(table, data.label)] if data.label else _named_label(profiles, [])
    if text := _infer_text([p for p in profiles if p.name not in label], table, count):
        return text
    raise UserError(
        f"It is not clear which columns of {table.name} hold the text.\n{overview(table)}\n"
        f"Give {'--text COL --text COL' if count == 2 else '--text COL'}"
        + {1: ".", 2: ": the model reads pairs.", None: ", twice for pairs."}[count]
    )


def _given_text(table: Table, data: DataConfig) -> list[str]:
    setting = "data.join" if data.join else "--text"
    return [require(table, name, setting) for name in data.join or data.text or ()]


def joined(parts: Iterable[str | None]) -> str:
    """The one text that `data.join` makes of a row's cells."""
    return "\n".join(part for part in parts if part and not part.isspace())


def _profiles(table: Table, data: DataConfig) -> list[_Profile]:
    """Of the columns that could be text or label, from rows all over the table."""
    given = (data.id, data.group, data.time, data.annotator, data.split != AUTO and data.split)
    reserved = {find(table, name) for name in given if name}
    spans = tuple({found[1] for name in table.columns if (found := _OF_A_SPAN.fullmatch(name))})
    profiles = []
    for name, column in table.columns.items():
        is_id = names.is_id(name) or name.startswith(("Unnamed: ", "__index", *spans))
        is_unnamed = table.has_header and name == "0" and "1" not in table.columns  # pandas' index
        if name in reserved or names.leaf(name) in names.BOOKKEEPING or is_id or is_unnamed:
            continue
        if name not in table.not_inferred and not _OF_A_MODEL.search(name):
            profiles.append(_profile(name, column))
    return profiles


def _profile(name: str, column: pa.ChunkedArray) -> _Profile:
    filled = column.drop_null()
    if pa.types.is_string(column.type):
        filled = filled.filter(pc.not_equal(filled, ""))
    positions = range(0, len(filled), max(1, len(filled) // SAMPLE_ROWS))
    texts = (str(filled[position].as_py()).strip() for position in positions)
    return _Profile(name, list(filter(None, texts)), 1 - len(filled) / max(len(column), 1))


def _by_name(profiles: list[_Profile], groups: tuple[set[str], ...]) -> list[str]:
    """The least nested columns with such names, and of those the ones of the first group."""
    has_label = any(names.leaf(profile.name) in names.LABELS[0] for profile in profiles)
    ranks = {
        # A score at the top is as likely a model's, so it does not beat a nested `label`.
        profile.name: (profile.name.count(".") + 9 * (key in names.SCORES and has_label), rank)
        for profile in profiles
        for rank, group in enumerate(groups)
        if (key := names.leaf(profile.name.removesuffix(" (2)"))) in group
    }
    best = min(ranks.values(), default=None)
    return [name for name in ranks if ranks[name] == best]


def _given_label(table: Table, label: str) -> list[str]:
    """Commas stand between names, unless a column has the longer name."""
    parts, found = label.split(","), []
    while parts:
        longer = (n for n in range(len(parts), 1, -1) if find(table, ",".join(parts[:n])))
        count = next(longer, 1)
        found.append(require(table, ",".join(parts[:count]).strip(), "--label"))
        parts = parts[count:]
    return found


def _named_label(profiles: list[_Profile], text: list[str]) -> list[str]:
    found = _by_name([profile for profile in profiles if profile.name not in text], names.LABELS)
    return found if len(found) == 1 else []


def _infer_label(profiles: list[_Profile]) -> list[str]:
    profiles = [profile for profile in profiles if not profile.is_metadata] or profiles
    if len(profiles) == 1 and not profiles[0].is_prose:
        return [profiles[0].name]
    flags = [profile.name for profile in profiles if profile.is_flag and profile.values]
    found = [p.name for p in profiles if p.is_label_like or p.name in flags]
    # Two 0/1 columns are as likely a label and something else, such as `reviewed`.
    is_clear = len(found) == 1 or (len(found) > 2 and found == flags)
    # A column that few rows have filled in yet does not look like labels, but may be named so.
    has_rival = any(
        p.promise[1] > 0 and p.blank > 0.5 for p in _varied(profiles) if p.name not in found
    )
    return found if is_clear and not has_rival and not _by_name(profiles, names.LABELS) else []


def _varied(profiles: list[_Profile]) -> list[_Profile]:
    return [profile for profile in profiles if len(set(profile.values)) > 1]


def _infer_text(profiles: list[_Profile], table: Table, count: int | None) -> list[str]:
    words = [profile for profile in profiles if profile.has_letters]
    prose = [profile.name for profile in words if profile.is_prose]
    pairs = _pairs(words, prose)
    if pairs and count != 1:
        return pairs[0] if len(pairs) == 1 else []
    named = _by_name(profiles, names.TEXTS[:1])
    likely, top = _by_name(words, names.TEXTS[1:]), [name for name in prose if "." not in name]
    # Prose at the top beats a nested `text` if it is named like a text, or that one is in a list.
    rival = r"\." if likely == top else r"\.\d+\."
    if named and len(top) == 1 and all(re.search(rival, name) for name in named):
        named = top
    named = named or (likely if len(prose) < 2 else [])
    found = named or prose or [profile.name for profile in words if len(words) == 1]
    if count == 2 or (count is None and not table.has_header and len(prose) == 2):
        return prose if len(prose) == 2 else []
    is_half_a_pair = count is None and any(names.leaf(name) in names.HALVES for name in found)
    return found if len(found) == 1 and not is_half_a_pair else []


def _pairs(profiles: list[_Profile], prose: list[str]) -> list[list[str]]:
    """Pairs known by name, else prose columns named alike but for a 1 and a 2, or an A and a B."""
    by_leaf = {
        names.leaf(profile.name): profile.name
        for profile in sorted(profiles, key=lambda p: -p.name.count("."))
    }
    for first, second in names.PAIRS:
        if first in by_leaf and second in by_leaf:
            return [[by_leaf[first], by_leaf[second]]]
    numbered = re.compile("(text|sentence|question)[12ab]")
    candidates = prose + [name for key, name in by_leaf.items() if numbered.fullmatch(key)]
    return [
        [first, second]
        for first, second in combinations(sorted(set(candidates), key=name_key), 2)
        if not first.isdecimal()
        and len(name_key(first)) == len(name_key(second))
        and [a + b for a, b in zip(name_key(first), name_key(second), strict=True) if a != b]
        in (["12"], ["ab"])
    ]


def _unclear(
    table: Table, profiles: list[_Profile], text: list[str], label: list[str]
) -> UserError:
    """Lists the columns, with the likeliest as an example of the flags to give."""
    if table.unit == "message":
        return UserError(
            f"{table.name} is mail, and nothing gives its classes. Give a folder with a subfolder "
            "or an mbox file for each class, or name a header, as in --label to."
        )
    if len(table.columns) < 2:
        return UserError(
            f"{table.name} has one column, and training needs a text and a label.\n"
            f"{overview(table)}\nIf it has more, set data.separator. If each line is a label, a "
            "space and the text, use --set data.separator=space. Texts and labels in files side "
            "by side are read if they are named like train_text.txt and train_labels.txt."
        )
    varied = [p for p in _varied(profiles) if not re.search(r" \(\d+\)$", p.name)]
    longest = sorted(varied, key=lambda p: (not p.is_prose, -p.mean_length * (1 - p.blank)))
    guess = text or [profile.name for profile in longest if profile.name not in label][:1]
    others = [profile for profile in reversed(varied) if profile.name not in guess]
    likeliest = None if label else max(others, key=lambda one: one.promise, default=None)
    marked = [p.name for p in profiles if p.is_flag and p.values and p.name not in guess]
    people = [p.name for p in profiles if names.is_one_annotators(p.name) and not p.is_metadata]
    if likeliest and len(people) > 1 and likeliest.promise[1] < 1:
        suggested, likeliest = people, None
    elif likeliest and len(marked) > 2 and (likeliest.is_flag or likeliest.promise[1] < 1):
        suggested, likeliest = marked, None
    else:
        suggested = label or [likeliest.name if likeliest else "COL"]
    flags = [f"--text {shlex.quote(name)}" for name in guess or ["COL"]]
    flags += [f"--label {shlex.quote(_without_positions(name))}" for name in suggested]
    missing = " and ".join(what for what, found in (("text", text), ("label", label)) if not found)
    lines = [f"It is not clear which columns of {table.name} hold the {missing}.", overview(table)]
    if likeliest:
        values = listed((quoted(v, 30) for v, _ in Counter(likeliest.values).most_common()), 4)
        blank = f", and is blank in {likeliest.blank:.0%} of rows" if likeliest.blank else ""
        lines.append(f"The likeliest label is {quoted(likeliest.name)}. It has {values}{blank}.")
        flags += ["--set data.unlabelled=skip"] if blank else []
    lines.append(f"Name them, for example: {' '.join(flags)}")
    if not text:
        lines.append(
            "Give --text twice for pairs, or --set 'data.join=[subject, body]' for one text."
        )
    return UserError("\n".join(lines))
