"""Texts as a model takes them. Answering imports this module, so it needs no table library."""

from collections.abc import Iterable, Sequence

Texts = list[list[str]]  # one column, or the two of a pair
RowTexts = tuple[str, ...]  # one row's text, or the two of its pair
TEXT_FIELDS = ("text", "text_pair")  # their names in a request, a log and a quoted row


def joined(parts: Iterable[str | None]) -> str:
    """The one text that `data.join` makes of a row's cells."""
    return "\n".join(part for part in parts if part and not part.isspace())


def is_empty(row: Sequence[str]) -> bool:
    """Whether a text, or either of a pair, is blank."""
    return not all(text.strip() for text in row)
