"""Which version of a name is in use, and who put it there: the first thing that a report says."""

import html
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

PromotedBy = Literal["gate", "promote", "rollback"]  # the last two are a person's commands


@dataclass(frozen=True)
class Promotion:
    """How a version came to be the champion."""

    version: int
    by: PromotedBy
    user: str  # the account that gave the command, if it has a name
    date: str

    def in_words(self) -> str:
        who = "The automatic check" if self.by == "gate" else "A person"
        if self.user:
            who += f" ({self.user})"
        use = "back in use" if self.by == "rollback" else "in use"
        return f"{who} put version {self.version} {use} on {date_in_words(self.date)}."


@dataclass(frozen=True)
class Standing:
    """A version's place among those of its name, at the time that its page is written."""

    version: int
    champion: int | None
    promotion: Promotion | None  # the champion's; unknown if the alias was set by other means
    date: str

    @property
    def is_in_use(self) -> bool:
        return self.version == self.champion

    def as_html(self, remark: str = "") -> str:
        if self.is_in_use:
            sentences = ["<b>This version is in use.</b>"]
        else:  # a page is passed on, and outlives the champion that it names
            other = f"version {self.champion}" if self.champion else "no other version"
            sentences = [
                "<b>This version is not in use.</b>",
                f"As of {date_in_words(self.date)}, {other} is.",
            ]
        if self.promotion:
            sentences.append(html.escape(self.promotion.in_words()))
        if remark:
            sentences.append(html.escape(remark))

        style = "verdict promoted" if self.is_in_use else "verdict"
        return f'<p id="standing" class="{style}">{" ".join(sentences)}</p>'


def date_in_words(date: str) -> str:
    """A stored date, which is in UTC, as in `3 May 2026 at 14:05 UTC`."""
    moment = datetime.fromisoformat(date)
    return f"{moment.day} {moment:%B %Y at %H:%M} UTC"
