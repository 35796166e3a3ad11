"""The sentences that open a report, for a reader who knows no metric."""

import numpy as np

from finetide.evaluation.decision import Decision
from finetide.evaluation.headline import ENOUGH_ROWS, SAME_ANSWER, Headline, percent, share_range
from finetide.evaluation.record import Record
from finetide.evaluation.report_standing import Standing
from finetide.system.text import counted


def plain_number(number: float) -> str:
    """A number to three digits, and never with an exponent."""
    rounded = np.format_float_positional(number, 3, fractional=False, trim="-")
    return f"{float(rounded):,.0f}" if abs(number) >= 1000 else rounded


def verdict(decision: Decision, standing: Standing) -> str:
    """The gate's verdict. Once a person has overruled it, it asks nothing more of anyone."""
    if decision.promote or not standing.is_in_use:
        return _naming_the_rival(decision)
    if decision.verdict == "held":
        return "The automatic check had left the choice to a person."
    if decision.verdict == "worse":
        return "The automatic check had advised against it, as it did not do well enough."
    return "The automatic check had not found enough to promote it."


def _naming_the_rival(decision: Decision) -> str:
    """The page outlives the champion of that day, and this version may be the champion now."""
    rival = f"version {decision.against}" if decision.against else "the version before it"
    return decision.in_words().replace("the champion", rival)


def rivals(headline: Headline, decision: Decision) -> list[str]:
    """What other models get, each on the same rows as this one."""
    sentences = []
    if decision.figure is not None and decision.champion_figure is not None:
        sentences.append(
            f"Version {decision.against}, which was in use at the time, "
            f"{headline.predicate(decision.champion_figure)} on the "
            f"{counted(decision.rows, 'row')} that neither had seen. "
            f"There, this one {headline.predicate(decision.figure)}."
        )
    if headline.tfidf is not None:
        is_all = headline.tfidf_rows == headline.rows
        rows = "" if is_all else f", on {headline.tfidf_rows:,} of the rows"
        rival = "A simple model that only counts words (TF-IDF)"
        sentences.append(f"{rival} {headline.predicate(headline.tfidf)}{rows}.")
    if headline.trivial is not None:
        is_pretrained = headline.metric == "loss"
        rival = "The model that it began as" if is_pretrained else SAME_ANSWER.capitalize()
        sentences.append(f"{rival} {headline.predicate(headline.trivial)}.")
    return sentences


def sure_answers(record: Record) -> str | None:
    """How much could go out unchecked, with the number of rows that say so."""
    abstention = record.automation
    if not abstention or not record.about_automation:
        return None
    if record.measures_agreement:
        return "That is unknown, as only people's labels could show it."

    target = f"{abstention.target * 100:g}%"
    if abstention.certified:
        proof = f"Its surest answers are {target} right or more, as {abstention.rows:,} rows show."
    else:
        proof = (
            f"Nothing yet: the rows do not prove that even its surest answers are {target} right."
        )
    if abstention.accuracy is None:
        return f"{proof} It was sure of none of the test rows."

    rows = record.data.rows.get("test") or record.data.rows["validation"]
    sure = max(round(abstention.coverage * rows), 1)
    right = round(abstention.accuracy * sure)
    words = (
        f"It was sure of {sure:,} of {counted(rows, 'test row')} ({percent(abstention.coverage)}), "
        f"and got {right:,} of those right."
    )
    if sure < ENOUGH_ROWS and not abstention.certified:
        low, high = share_range(abstention.accuracy, sure)
        words += f" On so few, that could mean anything from {low:.0%} to {high:.0%}."
    return f"{proof} {words}"
