"""Which columns hold the texts and the label: as given, or inferred when that is clear."""

import difflib
import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data.readers import names
from finetide.data.readers.grid import NUMBER
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.text import listed, quoted

SAMPLE_ROWS = 1000
YES = {"1", "1.0", "true", "yes", "y", "x"}
NO = {"0", "0.0", "false", "no", "n", ""}
_NUMBER_OR_DATE = re.compile(r"[-+0-9.,:/ TZ]+")
_LABEL_STUDIO = re.compile(r"annotations\.0\.result\.\d+\.value\.(choices|rating|number)")


class NoColumn(UserError):
    pass


def find(table: Table, wanted: str) -> str | None:
    """A column by its name, however it is spelled, or by its path, with or without its zeros."""
    if wanted in table.columns:
        return wanted
    key = name_key(re.sub(r"\[(\d+)\]", r".\1", wanted))
    for spelling in (name_key, lambda name: name_key(name.replace(".0.", "."))):
        if found := [name for name in table.columns if spelling(name) == key]:
            return found[0]
    return None


def require(table: Table, wanted: str, setting: str, *, by_number: bool = True) -> str:
    if found := find(table, wanted):
        return found
    if by_number and wanted.isdecimal() and int(wanted) < len(table.columns):
        return list(table.columns)[int(wanted)]
    nearest = difflib.get_close_matches(wanted, table.columns, n=1)
    hint = f"Did you mean {quoted(nearest[0])}?" if nearest else f"Give one of these as {setting}."
    raise NoColumn(f"{table.name} has no column {quoted(wanted)}. {hint}\n{overview(table)}")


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


def overview(table: Table) -> str:
    def example(column: pa.ChunkedArray) -> str:
        values = (value for value in column[:100].to_pylist() if value not in (None, ""))
        return quoted(next(values, ""))

    lines = [f"  {name}: {example(column)}" for name, column in list(table.columns.items())[:60]]
    if len(table.columns) > len(lines):
        lines.append(f"  and {len(table.columns) - len(lines):,} more")
    return "\n".join([f"Its columns ({listed(table.how, 9)}):", *lines])


@dataclass(frozen=True)
class Columns:
    text: list[str]
    label: list[str]  # one; none for unlabelled text; or several, each a 0/1 column for one label


@dataclass(frozen=True)
class _Profile:
    """What a sample of a column looks like."""

    name: str
    values: list[str]  # those that are not empty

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
    def is_flag(self) -> bool:
        return {value.lower() for value in self.values} <= YES | NO


def choose_columns(table: Table, data: DataConfig) -> Columns:
    """The text and label columns of a labelled table."""
    profiles = _profiles(table, data)
    text = _given_text(table, data)
    label = _given_label(table, data.label) if data.label else _named_label(profiles, text)
    text = text or _infer_text([p for p in profiles if p.name not in label], table, None)
    if text and not label:
        label = _infer_label([profile for profile in profiles if profile.name not in text])
    if not text or not label:
        raise _unclear(table, profiles, text, label)
    if repeated := next((n for n in text + label if (text + label).count(n) > 1), None):
        raise UserError(
            f"The column {quoted(repeated)} is given twice. Give each --text and --label its own."
        )
    for inferred in ([] if data.text or data.join else text) + ([] if data.label else label):
        if f"{inferred} (2)" in table.columns:
            raise _unclear(table, profiles, [], [])
    return Columns(text, label)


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
    rows = table.cells.num_rows
    positions = range(0, rows, max(1, rows // SAMPLE_ROWS))
    reserved = {find(table, name) for name in (data.id, data.group, data.time) if name}
    profiles = []
    for name, column in table.columns.items():
        is_id = re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$|^Unnamed: |^__index", name)
        is_unnamed = table.has_header and name == "0" and "1" not in table.columns  # pandas' index
        if name in reserved or names.leaf(name) in names.BOOKKEEPING or is_id or is_unnamed:
            continue
        if name.startswith(("predictions.", "drafts.")):  # Label Studio's, and nobody's labels
            continue
        values = (column[position].as_py() for position in positions)
        texts = (str(value).strip() for value in values if value is not None)
        profiles.append(_Profile(name, [text for text in texts if text]))
    return profiles


def _by_name(profiles: list[_Profile], groups: tuple[set[str], ...]) -> list[str]:
    """The columns of the first group of names that any has."""
    for group in groups:
        if found := [p.name for p in profiles if names.leaf(p.name.removesuffix(" (2)")) in group]:
            return found
    return []


def _given_label(table: Table, label: str) -> list[str]:
    several = "," in label and not find(table, label)
    return [
        require(table, name.strip(), "--label")
        for name in (label.split(",") if several else [label])
    ]


def _named_label(profiles: list[_Profile], text: list[str]) -> list[str]:
    others = [profile for profile in profiles if profile.name not in text]
    found = [p.name for p in others if _LABEL_STUDIO.fullmatch(p.name)]
    found = found or _by_name(others, names.LABELS)
    return found if len(found) == 1 else []


def _infer_label(profiles: list[_Profile]) -> list[str]:
    if len(profiles) == 1 and not profiles[0].is_prose:
        return [profiles[0].name]
    flags = [profile.name for profile in profiles if profile.is_flag and profile.values]
    found = [p.name for p in profiles if p.is_label_like or p.name in flags]
    # Two 0/1 columns are as likely a label and something else, such as `reviewed`.
    is_clear = len(found) == 1 or (len(found) > 2 and found == flags)
    return found if is_clear and not _by_name(profiles, names.LABELS) else []


def _infer_text(profiles: list[_Profile], table: Table, count: int | None) -> list[str]:
    words = [profile for profile in profiles if profile.has_letters]
    prose = [profile.name for profile in words if profile.is_prose]
    pairs = _pairs(words, prose)
    if pairs and count != 1:
        return pairs[0] if len(pairs) == 1 else []
    named = _by_name(profiles, names.TEXTS[:1]) or (
        _by_name(words, names.TEXTS[1:]) if len(prose) < 2 else []
    )
    found = named or prose or [profile.name for profile in words if len(words) == 1]
    if count == 2 or (count is None and not table.has_header and len(prose) == 2):
        return prose if len(prose) == 2 else []
    is_half_a_pair = count is None and any(names.leaf(name) in names.HALVES for name in found)
    return found if len(found) == 1 and not is_half_a_pair else []


def _pairs(profiles: list[_Profile], prose: list[str]) -> list[list[str]]:
    """Pairs known by name, else prose columns named alike but for a 1 and a 2, or an A and a B."""
    by_leaf = {names.leaf(profile.name): profile.name for profile in profiles}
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
    if len(table.columns) < 2:
        return UserError(
            f"{table.name} has one column, and training needs a text and a label.\n"
            f"{overview(table)}\nIf it has more, set data.separator, and --text and --label."
        )
    longest = sorted(profiles, key=lambda profile: -profile.mean_length)
    guess = text or [profile.name for profile in longest if profile.name not in label][:1]
    others = [p for p in reversed(profiles) if p.values and p.name not in guess]
    rest = sorted(others, key=lambda profile: len(set(profile.values)))
    flags = [f"--text {shlex.quote(name)}" for name in guess or ["COL"]]
    flags.append(f"--label {shlex.quote(','.join(label) or (rest[0].name if rest else 'COL'))}")
    missing = " and ".join(what for what, found in (("text", text), ("label", label)) if not found)
    return UserError(
        f"It is not clear which columns of {table.name} hold the {missing}.\n{overview(table)}\n"
        f"Name them, for example: {' '.join(flags)} (give --text twice for pairs).\n"
        "To make one text of several columns, use --set 'data.join=[subject, body]'."
    )
