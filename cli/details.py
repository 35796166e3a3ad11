"""All of a run's figures, which --verbose prints above the summary."""

from typing import TYPE_CHECKING

from finetide.cli.common import out, print_table, say
from finetide.system.text import quoted

if TYPE_CHECKING:
    from finetide.evaluation.record import ClassFigures, Estimate, LevelFigures
    from finetide.flows import RunResult


def print_details(result: "RunResult") -> None:
    print_estimate(result.estimate, result.classes, result.levels)
    _print_tables(result)
    out.print()

    if result.takeover:
        say(result.takeover.grounds())
    if result.about_automation:
        say(result.about_automation)
    for sentence in result.advice:
        say(sentence)
    _print_threshold(result)
    _print_steps(result)
    say(result.gate.reason)
    out.print()


def print_estimate(
    estimate: "Estimate | None",
    classes: list["ClassFigures"],
    levels: list["LevelFigures"] | None = None,
) -> None:
    from finetide.evaluation.tables import classes_table, levels_table

    if estimate:
        out.print(f"\n{estimate.in_words()}")
    if levels:
        out.print()
        print_table(*levels_table(levels))
    if classes:
        out.print()
        print_table(*classes_table(classes))


def _print_tables(result: "RunResult") -> None:
    from finetide.evaluation.tables import metrics_table, trials_table

    out.print()
    print_table(*trials_table(result.candidates, result.metric))
    out.print()
    print_table(
        *metrics_table(result.metrics, result.baseline, result.yardstick, result.out_of_fold)
    )


def _print_threshold(result: "RunResult") -> None:
    if result.thresholds:
        say("Each label has a threshold of its own; `finetide models show -v` lists them.")
    elif result.threshold is not None:
        say(f"Threshold: {result.threshold:.4f}.")

    if result.positive_label is not None:
        figures = "F1, precision and recall"
        if result.threshold is not None:
            figures = "F1, precision, recall and the threshold"
        say(f"{figures} are about {quoted(result.positive_label)} (data.positive_label).")


def _print_steps(result: "RunResult") -> None:
    for state in ("ran", "cached"):
        steps = [step for step in result.steps if result.steps[step] == state]
        if steps:
            say(f"{state.capitalize()}: {', '.join(steps)}.")
