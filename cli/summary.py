"""What a run prints when it ends."""

from pathlib import Path
from typing import TYPE_CHECKING

from finetide.cli.common import out, print_table, say
from finetide.spec import Spec
from finetide.system.text import quoted

if TYPE_CHECKING:
    from finetide.evaluation.record import ClassFigures, Estimate
    from finetide.flows import RunResult


def summarise(result: "RunResult") -> None:
    from finetide.evaluation.tables import metrics_table, trials_table

    print_estimate(result.estimate, result.classes)
    for table in (
        trials_table(result.candidates, result.metric),
        metrics_table(result.metrics, result.baseline, result.yardstick, result.out_of_fold),
    ):
        out.print()
        print_table(*table)
    out.print()
    for sentence in filter(None, [result.about_automation, *result.advice]):
        say(sentence)
    if result.thresholds:
        say("Each label has a threshold of its own; `finetide models show` lists them.")
    elif result.threshold is not None:
        say(f"Threshold: {result.threshold:.4f}.")
    if result.positive_label is not None:
        what = "F1, precision and recall"
        if result.threshold is not None:
            what = "F1, precision, recall and the threshold"
        say(f"{what} are about {quoted(result.positive_label)} (data.positive_label).")
    for state in ("ran", "cached"):
        if steps := [step for step, was in result.steps.items() if was == state]:
            say(f"{state.capitalize()}: {', '.join(steps)}.")
    _verdict(result)
    _next(result)


def print_estimate(estimate: "Estimate | None", classes: list["ClassFigures"]) -> None:
    from finetide.evaluation.tables import classes_table

    if estimate:
        out.print(f"\n{estimate.in_words()}", style="bold")
    if classes:
        out.print()
        print_table(*classes_table(classes))


def _verdict(result: "RunResult") -> None:
    model, champion = result.model, result.gate.champion_version
    version = f"{model.name}@{model.version}"
    if result.steps["register"] == "cached":
        say(f"No new version was made: these rows and settings gave {version}.")
    say(result.gate.reason)
    standing = f"the champion is version {champion}" if champion else "there is no champion yet"
    line = (
        f"{version} is the champion." if model.champion else f"{version} is registered; {standing}."
    )
    out.print(line, style="bold")
    if result.gate.stale:
        say(result.gate.stale)
    if model.report:
        out.print(f"Report: {model.report}")


def _next(result: "RunResult") -> None:
    model = result.model
    handle = model.name if model.champion else f"{model.name}@{model.version}"
    spec = Spec.load(Path(model.path))
    texts = '"A sentence." "Another sentence."' if len(spec.text) == 2 else '"Some text."'
    command = f"run SOURCE --model {handle}" if spec.task == "mlm" else f"predict {handle} {texts}"
    out.print(f"Next:   finetide {command}")
    if not model.champion:
        out.print(
            f"        finetide models promote {model.name} {model.version}  # to use it anyway"
        )
