"""Which columns look like the text and the label, by their names and a sample of their cells.

Each `infer_` function gives no column unless the table allows only one reading.
"""

import re
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.readers import names
from finetide.data.readers.names import NUMBER, name_key

SAMPLE_ROWS = 1000

# The cells of a column that says whether one label applies.
YES = {"1", "1.0", "true", "yes", "y", "x", "checked", "selected", "✓", "✔"}
NO = {"0", "0.0", "false", "no", "n", "", "unchecked", "not selected"}
MARKS = YES | NO

_NUMBER_OR_DATE = re.compile(r"[-+0-9.,:/ TZ]+")
_NUMBERED_TEXT = re.compile("(text|sentence|question)[12ab]")


@dataclass(frozen=True)
class ColumnSample:
    """Some of a column's cells, from rows all over its table."""

    name: str
    values: list[str]  # those that are not blank
    blank_share: float  # of all rows

    @classmethod
    def take(cls, name: str, column: pa.ChunkedArray) -> "ColumnSample":
        filled = column.drop_null()
        if pa.types.is_string(column.type):
            filled = filled.filter(pc.not_equal(filled, ""))
        step = max(1, len(filled) // SAMPLE_ROWS)
        values = [str(filled[row].as_py()).strip() for row in range(0, len(filled), step)]
        blank_share = 1 - len(filled) / max(len(column), 1)
        return cls(name, list(filter(None, values)), blank_share)

    @property
    def distinct(self) -> int:
        return len(set(self.values))

    @property
    def mean_length(self) -> float:
        return sum(map(len, self.values)) / max(1, len(self.values))

    @property
    def is_prose(self) -> bool:
        """Whether most cells are phrases, and either long or seldom the same twice."""
        half = len(self.values) / 2
        is_varied = self.distinct > half or self.mean_length > 30
        return sum(map(_is_phrase, self.values)) > half and is_varied

    @property
    def has_letters(self) -> bool:
        return not self.values or not all(map(_NUMBER_OR_DATE.fullmatch, self.values))

    @property
    def is_numeric(self) -> bool:
        return bool(self.values) and all(map(NUMBER.fullmatch, self.values))

    @property
    def is_flag(self) -> bool:
        return bool(self.values) and {value.lower() for value in self.values} <= MARKS

    @property
    def is_metadata(self) -> bool:
        return names.is_annotator(self.name) or names.are_splits(self.values)

    @property
    def is_label_like(self) -> bool:
        """Whether the cells are scores, or a few values that repeat."""
        is_score = self.is_numeric and not all(value.isdecimal() for value in self.values)
        repeats = self.distinct * 2 <= len(self.values) + 1
        return self.distinct > 1 and (is_score or (repeats and not self.is_prose))

    @property
    def label_name_score(self) -> int:
        """How much the name sounds like a label's, from -1 for `source` to 2 for `label`."""
        key = names.leaf(self.name)
        if key in names.LABELS[0]:
            score = 2
        elif key in names.LABELS[1] or names.LIKE_A_LABEL.search(key):
            score = 1
        else:
            score = 0
        return score - 1 if names.NOT_A_LABEL.search(key) else score

    @property
    def label_rank(self) -> tuple[int, ...]:
        """A key that sorts the likeliest label last."""
        return (
            not self.is_prose,
            self.label_name_score,
            self.is_label_like and (self.has_letters or self.is_numeric),
            self.blank_share > 0.2,  # as what people fill in by hand often is
            self.has_letters,
            -self.distinct,
        )


def _is_phrase(value: str) -> bool:
    """Several words, or as much in a script that has no spaces."""
    # Thai, Chinese and Japanese lie above U+0E00.
    is_unspaced_script = len(value) > 3 and value.isprintable() and max(value) > "\u0e00"
    start = value[:200]
    is_mostly_letters = sum(map(str.isalpha, start)) * 2 > len(start)
    return (len(value.split()) > 1 or is_unspaced_script) and is_mostly_letters


def without(samples: list[ColumnSample], columns: list[str]) -> list[ColumnSample]:
    return [sample for sample in samples if sample.name not in columns]


def infer_label_by_name(samples: list[ColumnSample]) -> list[str]:
    named = _best_named(samples, names.LABELS)
    return named if len(named) == 1 else []


def infer_label_by_values(samples: list[ColumnSample]) -> list[str]:
    """The only column that looks like labels, or the 0/1 columns if there are three or more."""
    samples = [sample for sample in samples if not sample.is_metadata] or samples
    if len(samples) == 1 and not samples[0].is_prose:
        return [samples[0].name]
    if _best_named(samples, names.LABELS):  # several are, or that one would have been chosen
        return []

    flags = [sample.name for sample in samples if sample.is_flag]
    candidates = [sample.name for sample in samples if sample.is_label_like or sample.is_flag]
    if any(map(_may_be_unfinished_label, without(samples, candidates))):
        return []
    # Two 0/1 columns are as likely a label and something else, such as `reviewed`.
    is_clear = len(candidates) == 1 or (len(candidates) > 2 and candidates == flags)
    return candidates if is_clear else []


def _may_be_unfinished_label(sample: ColumnSample) -> bool:
    """A column that few rows have filled in yet does not look like labels, but may be named so."""
    return sample.distinct > 1 and sample.label_name_score > 0 and sample.blank_share > 0.5


def infer_text(samples: list[ColumnSample], count: int | None, *, has_header: bool) -> list[str]:
    """The text column, or the two of a pair. `count` is how many there must be, if it is known."""
    worded = [sample for sample in samples if sample.has_letters]
    prose = [sample.name for sample in worded if sample.is_prose]
    pairs = _pairs(worded, prose)
    if pairs and count != 1:
        return pairs[0] if len(pairs) == 1 else []

    is_unnamed_pair = count is None and not has_header and len(prose) == 2
    if count == 2 or is_unnamed_pair:
        return prose if len(prose) == 2 else []

    return _single_text(samples, worded, prose, may_be_pair=count is None)


def _single_text(
    samples: list[ColumnSample], worded: list[ColumnSample], prose: list[str], *, may_be_pair: bool
) -> list[str]:
    """The only column that is named like a text, or else of prose, or else of words."""
    candidates = _named_texts(samples, worded, prose) or prose or [sample.name for sample in worded]
    if len(candidates) != 1:
        return []
    is_half_a_pair = may_be_pair and names.leaf(candidates[0]) in names.HALVES
    return [] if is_half_a_pair else candidates


def _named_texts(
    samples: list[ColumnSample], worded: list[ColumnSample], prose: list[str]
) -> list[str]:
    """The columns called `text`, or else those with a name like `message`."""
    called_text = _best_named(samples, names.TEXTS[:1])
    like_text = _best_named(worded, names.TEXTS[1:])
    if not called_text:
        return like_text if len(prose) < 2 else []

    # Prose at the top beats a nested `text` if it is named like a text, or that one is in a list.
    top_prose = [name for name in prose if "." not in name]
    nesting = r"\." if like_text == top_prose else r"\.\d+\."
    if len(top_prose) == 1 and all(re.search(nesting, name) for name in called_text):
        return top_prose
    return called_text


def _best_named(samples: list[ColumnSample], groups: tuple[set[str], ...]) -> list[str]:
    """The least nested columns with a name in the groups, and of those the earliest group's."""
    has_label = any(names.leaf(sample.name) in names.LABELS[0] for sample in samples)
    ranks = {}
    for sample in samples:
        key = names.leaf(sample.name.removesuffix(" (2)"))
        # A score at the top is as likely a model's, so it does not beat a nested `label`.
        is_doubtful = has_label and key in names.SCORES
        for group_rank, group in enumerate(groups):
            if key in group:
                ranks[sample.name] = (is_doubtful, sample.name.count("."), group_rank)
    best = min(ranks.values(), default=None)
    return [name for name, rank in ranks.items() if rank == best]


def _pairs(samples: list[ColumnSample], prose: list[str]) -> list[list[str]]:
    """A pair that is known by name, or else the pairs of columns that are numbered alike."""
    least_nested_last = sorted(samples, key=lambda sample: -sample.name.count("."))
    by_leaf = {names.leaf(sample.name): sample.name for sample in least_nested_last}
    for first, second in names.PAIRS:
        if first in by_leaf and second in by_leaf:
            return [[by_leaf[first], by_leaf[second]]]

    numbered = [name for key, name in by_leaf.items() if _NUMBERED_TEXT.fullmatch(key)]
    candidates = sorted({*prose, *numbered}, key=name_key)
    return [list(pair) for pair in combinations(candidates, 2) if _are_numbered_alike(*pair)]


def _are_numbered_alike(first: str, second: str) -> bool:
    """Whether two names differ only in a 1 and a 2, or an A and a B."""
    first_key = name_key(first)
    second_key = name_key(second)
    if first.isdecimal() or len(first_key) != len(second_key):
        return False
    differences = [a + b for a, b in zip(first_key, second_key, strict=True) if a != b]
    return differences in (["12"], ["ab"])
