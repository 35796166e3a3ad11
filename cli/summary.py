"""The few lines that a run prints when it ends."""

import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from finetide.cli.common import out, say
from finetide.spec import Spec
from finetide.system.text import counted, listed, printable, quoted

if TYPE_CHECKING:
    from finetide.evaluation.headline import Headline
    from finetide.evaluation.record import ClassFigures, ColumnUse
    from finetide.flows import RunResult

MOST_LINES = 15
WEAKEST_CLASSES = 3
CLASS_WIDTH = 44  # so that a class and its figures fit a line of 80
RARE_BELOW = 5  # rows of a class
WEAK_BELOW = 0.99  # a class's F1
TYPED_COLUMNS = 2  # with more beside the text, a file is easier than a command
_MORE = "--verbose says more."


def summarise(result: "RunResult") -> None:
    headline = [result.about_headline] if result.about_headline else []
    rivals = _against_rivals(result)
    verdict = [result.gate.summary, *result.gate.caveats, *filter(None, [result.gate.stale])]
    weakest = weakest_classes(result.classes)
    report = [f"Report: {result.model.report}"] if result.model.report else []
    ending = [*report, *_next_steps(result)]

    needed = _height([*headline, *rivals, *verdict, *weakest, *ending])
    further = _those_that_fit(_further_facts(result), MOST_LINES - needed)

    for sentence in headline:
        out.print(printable(sentence), style="bold", soft_wrap=not out.is_terminal)
    for line in [*rivals, *verdict, *weakest, *further]:
        say(line)
    for line in ending:  # a path or a command is never broken, so that it can be copied
        out.print(printable(line))


def weakest_classes(classes: list["ClassFigures"]) -> list[str]:
    """A line for each of the weakest classes, unless it is nearly flawless."""
    weak = [figures for figures in classes if figures.rows and (figures.f1 or 0) < WEAK_BELOW]
    shown = weak[:WEAKEST_CLASSES]
    if not shown:
        return []

    names = [quoted(figures.label, CLASS_WIDTH) for figures in shown]
    width = max(map(len, names))
    lines = ["Weakest classes:" if len(shown) > 1 else "Weakest class:"]
    for name, figures in zip(names, shown, strict=True):
        lines.append(f"  {name:<{width}}  {_how_it_is_found(figures)}")
    return lines


def _how_it_is_found(figures: "ClassFigures") -> str:
    hits = round((figures.recall or 0) * figures.rows)
    words = f"finds {hits:,} of {figures.rows:,}"
    wrongly_given = round(hits / figures.precision) - hits if figures.precision else 0
    return f"{words}, with {counted(wrongly_given, 'false alarm')}" if wrongly_given else words


def _against_rivals(result: "RunResult") -> list[str]:
    headline = result.headline
    if not headline:
        return []

    lines = []
    # A lead over counting words would make a hopeless model look like a success.
    if headline.tfidf is not None and not headline.is_hopeless:
        lines.append(f"  {_against_counting_words(headline, headline.tfidf)}")
    champion = result.gate.against
    if champion:
        rival = f"version {champion.version}"
        lead = headline.against(rival, champion.figure, champion.champion_figure)
        lines.append(f"  {lead} on the {counted(champion.rows, 'row')} new to both")
    return lines


def _against_counting_words(headline: "Headline", tfidf: float) -> str:
    if headline.tfidf_rows == headline.rows:
        return f"{headline.against('counting words', headline.value, tfidf)} on the same rows"
    return f"counting words {headline.predicate(tfidf)} on {headline.tfidf_rows:,} of those rows"


def _further_facts(result: "RunResult") -> list[str]:
    """What only some runs have to say, the most important first."""
    from finetide.evaluation.advice import needs_action
    from finetide.evaluation.headline import percent

    facts = [result.about_takeover]
    if result.automation:
        facts.append(result.about_automation)
    if len(result.levels) > 1:  # the deepest is the headline
        upper = (f"{percent(one.accuracy)} at {quoted(one.name)}" for one in result.levels[:-1])
        facts.append(f"The figures are for whole paths. Higher up, it gets {listed(upper)}.")
    facts.append(_about_columns(result.columns))
    if result.metric == "f1" and result.positive_label is not None:
        facts.append(f"F1 is about {quoted(result.positive_label)} (data.positive_label).")

    is_new = result.steps["register"] == "ran"
    if is_new:
        facts += [sentence for sentence in result.advice if needs_action(sentence)]
    return [fact for fact in facts if fact]


def _about_columns(columns: list["ColumnUse"]) -> str | None:
    used = listed(quoted(column.name) for column in columns if column.used)
    unused = listed(quoted(column.name) for column in columns if not column.used)
    if used and unused:
        return f"Beside the text it uses {used}, and gains nothing from {unused}."
    if used:
        return f"Beside the text it uses {used}."
    return f"It gains nothing from {unused}." if unused else None


def _those_that_fit(facts: list[str], room: int) -> list[str]:
    if _height(facts) <= room:
        return facts

    kept: list[str] = []
    for fact in facts:
        if _height([*kept, fact, _MORE]) <= room:
            kept.append(fact)
    return [*kept, _MORE] if room > 0 else []


def _height(lines: list[str]) -> int:
    """The lines that these take up. Only a terminal breaks them."""
    if not out.is_terminal:
        return len(lines)
    return sum(len(textwrap.wrap(line, out.width)) for line in lines)


def _next_steps(result: "RunResult") -> list[str]:
    model = result.model
    spec = Spec.load(Path(model.path))
    promote = f"finetide models promote {model.name} {model.version}"
    if result.gate.verdict == "held":
        return [f"Next:   check that, and if all is well: {promote}"]
    if spec.task != "mlm" and _needs_labels(result):
        return [f"Next:   {_more_labels(result.classes)}, and run again"]

    if model.champion:
        return [f"Next:   finetide {_use(model.name, spec)}"]
    if result.gate.champion_version:
        stays = f"version {result.gate.champion_version} stays in use"
    else:
        stays = "no version is in use"
    return [f"Next:   {stays}. To use this one anyway: {promote}"]


def _needs_labels(result: "RunResult") -> bool:
    headline = result.headline
    if not headline:
        return False
    return headline.is_hopeless or (headline.is_flattering and bool(_missed(result.classes)))


def _missed(classes: list["ClassFigures"]) -> list["ClassFigures"]:
    """The classes of which it finds less than half."""
    return [figures for figures in classes if figures.rows and (figures.recall or 0) < 0.5]


def _more_labels(classes: list["ClassFigures"]) -> str:
    wanted = [figures for figures in classes if figures.rows < RARE_BELOW]
    if len(wanted) == len(classes):
        return "label more rows of every class" if classes else "label more rows"

    mean_rows = sum(figures.rows for figures in classes) / len(classes)
    wanted = wanted or [figures for figures in _missed(classes) if figures.rows < mean_rows / 2]
    if wanted:
        names = listed((quoted(figures.label) for figures in wanted), WEAKEST_CLASSES)
        return f"label more rows of {names}"
    return "check the text and label columns or label more rows"


def _use(name: str, spec: Spec) -> str:
    if spec.task == "mlm":
        return f"run SOURCE --model {name}"
    columns = list(spec.columns or ())
    if len(columns) > TYPED_COLUMNS:
        return f"predict {name} --input FILE"

    texts = '"A sentence." "Another sentence."' if spec.is_pair else '"Some text."'
    cells = [f"--column {shlex.quote(f'{column}=')}" for column in columns]
    return " ".join(["predict", name, texts, *cells])
