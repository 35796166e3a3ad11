"""Several people's answers for one text become one row, with the majority's label."""

import statistics
from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from finetide.config.data import DataConfig
from finetide.data.frames import IN_USE, is_filled, looked_up
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.readers.lists import cell_of
from finetide.data.summary import Agreement
from finetide.data.tools.export import EMPTY
from finetide.data.validation.repeats import joined_into_last
from finetide.system.text import counted

# Reasons to set a row aside.
TIE = "the annotators disagree"
NONE_CHOSEN = "no class was chosen, and the task is not multilabel"

_NO_LABEL = cell_of([])

Ballot = list[str]  # the cells that people gave one text


def with_majority_labels(loaded: Loaded, data: DataConfig) -> Loaded:
    """Give each text the label that most people chose, and measure how often they agree."""
    rows = loaded.rows
    if "annotator" in rows:
        rows = _with_votes_joined(rows, data)
    if "votes" not in rows:
        return loaded

    in_use = rows.filter(IN_USE)
    cells = in_use.select(pl.coalesce("votes", pl.concat_list("cell")))["votes"].explode()
    tally = _Tally(loaded.labels(Counter(cells.fill_null(EMPTY)), data))
    ballots = dict(in_use.drop_nulls("votes")["row", "votes"].rows())
    valid = {row: tally.valid(ballot) for row, ballot in ballots.items()}
    winners = {row: tally.winner(ballot) for row, ballot in valid.items() if ballot}

    is_multilabel = (
        data.task == "multilabel"
        or len(loaded.columns.label) > 1
        or any(map(tally.has_several_labels, winners.values()))
    )
    reasons = _undecided(ballots, winners, is_multilabel=is_multilabel)
    rows = rows.with_columns(
        cell=pl.coalesce(looked_up("row", winners), "cell"),
        reason=pl.coalesce("reason", looked_up("row", reasons)),
    )
    loaded = replace(loaded, rows=rows)
    if tally.labels.task == "regression":  # equal scores would be chance
        return loaded

    shares = {row: tally.agreement(ballot) for row, ballot in valid.items() if len(ballot) > 1}
    return _with_agreement(loaded, shares, set(reasons))


def _undecided(
    ballots: dict[int, Ballot], winners: dict[int, str | None], *, is_multilabel: bool
) -> dict[int, str]:
    """The reason to set aside each row whose votes give it no label."""
    reasons = {}
    for row, ballot in ballots.items():
        if row not in winners:
            if EMPTY in ballot:
                reasons[row] = NONE_CHOSEN
        elif winners[row] is None:
            reasons[row] = TIE
        elif winners[row] == _NO_LABEL and not is_multilabel:
            reasons[row] = NONE_CHOSEN
    return reasons


def _with_agreement(loaded: Loaded, shares: dict[int, float], undecided: set[int]) -> Loaded:
    if not shares:
        return loaded
    disputed = sum(share < 1 for row, share in shares.items() if row not in undecided)
    if disputed:
        warning = f"Annotators disagree on {counted(disputed, 'row')}; the majority counts."
        loaded = loaded.with_warnings(warning)
    return replace(loaded, agreement=Agreement.from_shares(list(shares.values())))


class _Tally:
    """Counts cells by what they mean, so that `a;b` and `B; A` are the same vote."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._meanings: dict[str, Any] = {_NO_LABEL: ()}
        for cell, value in labels.values.items():
            self._meanings[cell] = tuple(value) if isinstance(value, list) else value
        self._cells = {meaning: cell for cell, meaning in self._meanings.items()}

    def valid(self, ballot: Ballot) -> Ballot:
        """The ballot without the cells that give no answer."""
        if self.labels.task == "multilabel":
            ballot = [_NO_LABEL if cell == EMPTY else cell for cell in ballot]
        return [cell for cell in ballot if cell == _NO_LABEL or cell not in self.labels.missing]

    def has_several_labels(self, cell: str | None) -> bool:
        meaning = self._meanings.get(cell or EMPTY)
        return isinstance(meaning, tuple) and len(meaning) > 1

    def agreement(self, ballot: Ballot) -> float:
        """The share of the pairs of people who agree: Σ n_k (n_k - 1) / (n (n - 1)).

        Of the n people, n_k gave answer k. That is the agreement on one item in Fleiss's kappa.
        """
        counts = Counter(self._votes(ballot)).values()
        agreeing = sum(count * (count - 1) for count in counts)
        return agreeing / (len(ballot) * (len(ballot) - 1))

    def winner(self, ballot: Ballot) -> str | None:
        """The cell that the majority chose, or the median of numbers. None is a tie."""
        votes = self._votes(ballot)
        if all(isinstance(vote, float) for vote in votes):
            median = statistics.median(votes)
            decimal_mark = "," if "," in "".join(ballot) else "."
            return self._cells.get(median) or f"{median:.6f}".replace(".", decimal_mark)

        leaders = statistics.multimode(votes)
        if len(leaders) == 1:
            return ballot[votes.index(leaders[0])]
        return self._winner_label_by_label(votes)

    def _winner_label_by_label(self, votes: list[Any]) -> str | None:
        """No set of labels leads, but each single label may be chosen or left out by most."""
        counts = Counter(label for vote in votes if isinstance(vote, tuple) for label in vote)
        half = len(votes) / 2
        chosen = tuple(sorted(label for label, count in counts.items() if count > half))
        if not chosen or half in counts.values():
            return None
        return self._cells.get(chosen)

    def _votes(self, ballot: Ballot) -> list[Any]:
        return [self._meanings.get(cell, cell) for cell in ballot]


def _with_votes_joined(rows: pl.DataFrame, data: DataConfig) -> pl.DataFrame:
    """Give the last row of each text every annotator's last answer, as its `votes`."""
    if "votes" not in rows:
        rows = rows.with_columns(votes=pl.lit(None, pl.List(pl.String)))
    same_text = ["split", "inputs"]
    if data.id:  # then a later file replaces the votes of an earlier one
        same_text.append("table")

    answer = pl.coalesce(pl.col("votes").list.first(), "cell")
    last_answers = answer.filter(pl.col("annotator").is_last_distinct()).drop_nulls()
    groups = (
        rows.filter(IN_USE, is_filled("annotator"), pl.col("sentence1") != "")
        .filter(pl.col("annotator").n_unique().over(same_text) > 1)
        .group_by(same_text)
        .agg("row", joined=last_answers)
    )
    return joined_into_last(rows, groups, "votes")
