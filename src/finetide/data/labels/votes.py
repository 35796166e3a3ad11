"""Several people's answers for one text become one row, with the majority's label."""

import statistics
from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from finetide.config.data import DataConfig
from finetide.data.corrections.repeats import joined_into_last, with_labels_joined
from finetide.data.dataset import Agreement
from finetide.data.labels.lists import cell_of
from finetide.data.labels.task import Labels
from finetide.data.loading import Loaded
from finetide.data.splits import IN_USE, looked_up
from finetide.data.tools.export import EMPTY
from finetide.system.text import counted

TIE, NONE_CHOSEN = "the annotators disagree", "no class was chosen, and the task is not multilabel"
_NO_LABEL = cell_of([])


def settle(found: Loaded, data: DataConfig) -> tuple[Loaded, Agreement | None]:
    found = with_labels_joined(found, data)
    rows = _with_votes_joined(found.rows, data) if "annotator" in found.rows else found.rows
    if "votes" not in rows:
        return found, None
    said = rows.filter(IN_USE).select(pl.coalesce("votes", pl.concat_list("cell")))["votes"]
    count = _Count(found.labels(Counter(said.explode().fill_null(EMPTY)), data))
    ballots = dict(rows.filter(IN_USE, pl.col("votes").is_not_null())["row", "votes"].rows())
    valid = {row: count.valid(ballot) for row, ballot in ballots.items()}
    winners = {row: count.winner(ballot) for row, ballot in valid.items() if ballot}
    reasons = {row: NONE_CHOSEN for row in ballots if EMPTY in ballots[row] and not valid[row]}
    reasons |= {row: TIE for row, cell in winners.items() if cell is None}
    has_several = any(map(count.has_several, winners.values())) or len(found.columns.label) > 1
    if not has_several and data.task != "multilabel":
        reasons |= {row: NONE_CHOSEN for row, cell in winners.items() if cell == _NO_LABEL}
    rows = rows.with_columns(
        cell=pl.coalesce(looked_up("row", winners), "cell"),
        reason=pl.coalesce("reason", looked_up("row", reasons)),
    )
    shares = {row: count.agreement(ballot) for row, ballot in valid.items() if len(ballot) > 1}
    if not shares or count.labels.task == "regression":  # equal scores would be chance
        return replace(found, rows=rows), None
    disputed = sum(share < 1 for row, share in shares.items() if row not in reasons)
    warning = f"Annotators disagree on {counted(disputed, 'row')}; the majority counts."
    found = replace(found, rows=rows, warnings=found.warnings + [warning] * bool(disputed))
    return found, Agreement.of(list(shares.values()))


class _Count:
    """Counts cells by what they mean, so that `a;b` and `B; A` are the same vote."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._meanings: dict[str, Any] = {_NO_LABEL: ()} | {
            cell: tuple(value) if isinstance(value, list) else value
            for cell, value in labels.values.items()
        }
        self._cells = {meaning: cell for cell, meaning in self._meanings.items()}

    def valid(self, ballot: list[str]) -> list[str]:
        if self.labels.task == "multilabel":
            ballot = [_NO_LABEL if cell == EMPTY else cell for cell in ballot]
        return [cell for cell in ballot if cell == _NO_LABEL or cell not in self.labels.missing]

    def _votes(self, ballot: list[str]) -> list[Any]:
        return [self._meanings.get(cell, cell) for cell in ballot]

    def has_several(self, cell: str | None) -> bool:
        return isinstance(labels := self._meanings.get(cell or EMPTY), tuple) and len(labels) > 1

    def agreement(self, ballot: list[str]) -> float:
        alike = sum(count * (count - 1) for count in Counter(self._votes(ballot)).values())
        return alike / (len(ballot) * (len(ballot) - 1))

    def winner(self, ballot: list[str]) -> str | None:
        votes = self._votes(ballot)
        if all(isinstance(vote, float) for vote in votes):
            median, mark = statistics.median(votes), "," if "," in "".join(ballot) else "."
            return self._cells.get(median) or f"{median:.6f}".replace(".", mark)
        (first, most), *second = Counter(votes).most_common(2)
        if not second or second[0][1] < most:
            return ballot[votes.index(first)]
        # No set of labels leads, but each single label may be chosen or left out by most.
        counts = Counter(label for vote in votes if isinstance(vote, tuple) for label in vote)
        chosen = tuple(sorted(label for label in counts if 2 * counts[label] > len(votes)))
        return self._cells.get(chosen) if chosen and len(votes) / 2 not in counts.values() else None


def _with_votes_joined(rows: pl.DataFrame, data: DataConfig) -> pl.DataFrame:
    """The last row of a text gets each annotator's last answer. With data.id, a later file wins."""
    said = (
        pl.coalesce(pl.col("^votes$").list.first(), "cell") if "votes" in rows else pl.col("cell")
    )
    text = ["split", "ordered", *["table"] * bool(data.id)]
    answers = rows.filter(
        IN_USE, pl.col("annotator").str.strip_chars() != "", pl.col("sentence1") != ""
    )
    groups = (
        answers.filter(pl.col("annotator").n_unique().over(text) > 1)
        .group_by(text)
        .agg("row", joined=said.filter(pl.col("annotator").is_last_distinct()).drop_nulls())
    )
    rows = joined_into_last(rows, groups)
    return rows.with_columns(votes=pl.coalesce("joined", pl.col("^votes$"))).drop("joined")
