"""A version's report: one HTML page that needs no network and runs no script.

What takes the rows or the model is worked out once, by `report_content`, and stored. The page is
rendered anew from that whenever the gate decides, the champion changes or a review adds its curve.
"""

import html
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from finetide.evaluation import report_words
from finetide.evaluation.decision import Decision
from finetide.evaluation.headline import percent
from finetide.evaluation.record import METHODS, DataProfile, Record
from finetide.evaluation.report_standing import Standing, date_in_words
from finetide.system.templates import render

QUOTES_WITHHELD = (
    "<p>They quote labelled rows, so only the report in the workspace that trained this version "
    "has them. <code>data.share_texts: true</code> sends them here too.</p>"
)


class ChampionThen(BaseModel):
    """The champion that the version was judged against."""

    version: str
    labels: list[str]
    data: DataProfile

    @property
    def number(self) -> str:
        return self.version.rpartition("@")[2]


class PlainAnswers(BaseModel):
    """Those of the opening's sentences that take the rows."""

    labels_found: str = ""  # with several labels a row, where the one figure is no share
    rivals_saw_less: bool = False  # they learned from no machine's labels


class MetricsTable(BaseModel):
    """By metric, the value and the two ends of its range, for the version and for a rival."""

    rows: int
    own: dict[str, tuple[float, float, float]]
    rival: dict[str, tuple[float, float, float]]


class WrongAnswer(BaseModel):
    """A row that the model got wrong."""

    file: str
    line: int
    texts: list[str]
    label: str
    answer: str
    gravity: float  # how sure the model was, or how far off its value is
    words: list[str] = []  # those that weigh most for the answer


class ConfusedPair(BaseModel):
    label: str
    answer: str
    rows: int


class ConfusionMatrix(BaseModel):
    labels: list[str]  # the most confused ones, if there are many
    counts: list[list[int]]  # by label, then by answer
    totals: list[int]  # each label's rows
    commonest: list[ConfusedPair]


class ReportContent(BaseModel):
    """What the latest judging of a version found. A language model has little but the record."""

    # The version's own is from the run that made it. A later run may judge it on other rows.
    record: Record
    champion: ChampionThen | None = None
    plain: PlainAnswers | None = None
    against_trivial: MetricsTable | None = None
    against_champion: MetricsTable | None = None
    tfidf: dict[str, float] = {}
    confusion: ConfusionMatrix | None = None
    mistakes: list[WrongAnswer] = []
    are_mistakes_withheld: bool = False

    # Each plot is a `data:` address.
    loss_plot: str | None = None
    coverage_plot: str | None = None
    takeover_plot: str | None = None
    scatter_plot: str | None = None

    def without_quotes(self) -> Self:
        """The content for a registry that may hold none of the user's texts."""
        if not self.mistakes:
            return self
        return self.model_copy(update={"mistakes": [], "are_mistakes_withheld": True})


class CurveSection(BaseModel):
    """A review's answer to whether more labels would help."""

    answer: str
    plot: str

    def as_html(self) -> str:
        return (
            '<section id="more-labels"><h2>Would more labels help?</h2>'
            f"<p>{html.escape(self.answer)}</p>"
            f'<img src="{html.escape(self.plot)}" alt="A simple model\'s score by its rows">'
            "</section>"
        )


@dataclass(frozen=True)
class LabelShare:
    label: str
    now: float
    before: float


def render_report(
    name: str,
    content: ReportContent,
    decisions: list[Decision],
    curve: CurveSection | None,
    standing: Standing,
) -> str:
    """The page. `decisions` are all that the gate has made about the version, the oldest first."""
    record = content.record
    latest = decisions[-1]
    values = dict(content) | {
        "name": name,
        "standing": standing,
        "headline": record.headline,
        "verdict": report_words.verdict(latest, standing),
        "rivals": report_words.rivals(record.headline, latest) if record.headline else [],
        "sure_answers": report_words.sure_answers(record),
        "measured_on": METHODS[record.estimate.method] if record.estimate else None,
        "decisions": decisions,
        "curve": curve,
        "shares": _label_shares(content),
        "quotes_withheld": QUOTES_WITHHELD,
    }
    return render(
        __package__,
        "report.html.jinja",
        values,
        plain=report_words.plain_number,
        percent=percent,
        when=date_in_words,
    )


def _label_shares(content: ReportContent) -> list[LabelShare]:
    """Each label's share of the training rows now and for the champion, the largest move first."""
    now = content.record.data.label_shares
    before = content.champion.data.label_shares if content.champion else {}
    shares = [LabelShare(name, now.get(name, 0), before.get(name, 0)) for name in now | before]
    return sorted(shares, key=lambda share: -abs(share.now - share.before))
