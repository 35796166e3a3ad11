"""Two text columns of which one may not be a text at all, but a column beside the other."""

import shlex

import polars as pl

from finetide.config.data import DataConfig
from finetide.data.cell_values import number_in
from finetide.data.dataset import SIDES
from finetide.data.frames import is_filled
from finetide.data.loading.loaded import Loaded
from finetide.data.readers import names
from finetide.system.text import quoted, set_flag

LEAST_ROWS = 20
NAME_WORDS = 4  # on average; a company's or a channel's name has no more
REPEATING = 0.5  # of the rows have a value that another row has too


def doubt(loaded: Loaded, data: DataConfig) -> str | None:
    """Why a run has to stop, if one of a pair is a number or a name that comes again and again."""
    given = loaded.text_names
    if len(given) < 2 or not data.text or "pairs" in data.accept or _are_named_as_a_pair(given):
        return None
    rows = loaded.in_use.filter(map(is_filled, SIDES))
    if len(rows) < LEAST_ROWS:
        return None
    cells = {name: rows[side] for name, side in zip(given, SIDES, strict=True)}
    of_values = [name for name in given if _holds_values(cells[name])]
    if not of_values:
        return None

    # Of a merchant and a channel, the one with more values is the text.
    column = min(of_values, key=lambda name: cells[name].n_unique())
    [text] = [name for name in given if name != column]
    example = cells[column].mode().min()
    return (
        f"{quoted(column)} holds values such as {quoted(example)}, not texts. It may be:\n"
        f"  a column beside the text, with --text {shlex.quote(text)} "
        f"--column {shlex.quote(column)}\n"
        "  the first or second of a pair, whose label says how the two go together, with "
        + set_flag("data.accept", [*data.accept, "pairs"])
    )


def _are_named_as_a_pair(columns: list[str]) -> bool:
    first, second = map(names.leaf, columns)
    is_numbered = first.rstrip("12") == second.rstrip("12")
    return is_numbered or (first, second) in names.PAIRS or (second, first) in names.PAIRS


def _holds_values(cells: pl.Series) -> bool:
    if all(number_in(cell) is not None for cell in cells):
        return True
    words = cells.str.count_matches(r"\S+").sum()
    characters = cells.str.len_chars().sum()  # for the scripts that have no spaces
    are_short = words <= NAME_WORDS * len(cells) and characters <= 10 * NAME_WORDS * len(cells)
    return are_short and cells.is_duplicated().sum() >= REPEATING * len(cells)
