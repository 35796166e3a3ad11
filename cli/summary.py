"""What a run prints when it ends."""

from pathlib import Path
from typing import TYPE_CHECKING

from finetide.cli.common import out, print_table, say
from finetide.spec import Spec
from finetide.system.text import listed, quoted

if TYPE_CHECKING:
    from finetide.evaluation.record import ClassFigures, ColumnUse, Estimate, LevelFigures
    from finetide.flows import RunResult


def summarise(result: "RunResult") -> None:
    print_estimate(result.estimate, result.classes, result.levels)
    _print_tables(result)
    out.print()

    if result.takeover:
        out.print(result.takeover.in_words(), style="bold")
        say(result.takeover.grounds())
    _print_columns(result.columns)
    if result.about_automation:
        say(result.about_automation)
    for sentence in result.advice:
        say(sentence)
    _print_threshold(result)
    _print_steps(result)
    _print_verdict(result)
    _print_next_command(result)


def print_estimate(
    estimate: "Estimate | None",
    classes: list["ClassFigures"],
    levels: list["LevelFigures"] | None = None,
) -> None:
    from finetide.evaluation.tables import classes_table, levels_table

    if estimate:
        out.print(f"\n{estimate.in_words()}", style="bold")
    if levels:
        out.print()
        print_table(*levels_table(levels))
    if classes:
        out.print()
        print_table(*classes_table(classes))


def _print_columns(columns: list["ColumnUse"]) -> None:
    used = [f"{quoted(column.name)} (a {column.kind})" for column in columns if column.used]
    unused = [f"{quoted(column.name)} (a {column.kind})" for column in columns if not column.used]
    if used:
        say(f"Beside the text it uses {listed(used, len(used))}.")
    if unused:
        say(f"Left-out rows show no gain from {listed(unused, len(unused))}.")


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
        say("Each label has a threshold of its own; `finetide models show` lists them.")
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


def _print_verdict(result: "RunResult") -> None:
    model = result.model
    version = f"{model.name}@{model.version}"
    if result.steps["register"] == "cached":
        say(f"No new version was made: these rows and settings gave {version}.")
    say(result.gate.reason)

    if model.champion:
        standing = "is the champion"
    elif result.gate.champion_version:
        standing = f"is registered; the champion is version {result.gate.champion_version}"
    else:
        standing = "is registered; there is no champion yet"
    out.print(f"{version} {standing}.", style="bold")

    if result.gate.stale:
        say(result.gate.stale)
    if model.report:
        out.print(f"Report: {model.report}")


def _print_next_command(result: "RunResult") -> None:
    model = result.model
    handle = model.name if model.champion else f"{model.name}@{model.version}"
    spec = Spec.load(Path(model.path))
    if spec.task == "mlm":
        command = f"run SOURCE --model {handle}"
    elif spec.columns:
        command = f"predict {handle} --input FILE"
    elif len(spec.text) == 2:
        command = f'predict {handle} "A sentence." "Another sentence."'
    else:
        command = f'predict {handle} "Some text."'

    out.print(f"Next:   finetide {command}")
    if not model.champion:
        promote = f"models promote {model.name} {model.version}"
        out.print(f"        finetide {promote}  # to use it anyway")
