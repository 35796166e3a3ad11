"""The plots of a report and of Prefect's artifacts. Each is a `data:` address."""

import numpy as np

from finetide.evaluation.record import Abstention, TrainingLog
from finetide.evaluation.scores import Array
from finetide.evaluation.svg import Axis, Chart, axis_for, data_url
from finetide.evaluation.takeover_verdict import Takeover

LOSS_POINTS = 80  # each is the mean of a stretch of steps
CURVE_POINTS = 300
SCATTER_POINTS = 1000


def loss_curve(training: TrainingLog, metric: str) -> str:
    """The training loss by step, above the validation metric by epoch."""
    stretches = np.array_split(np.array(training.losses), min(len(training.losses), LOSS_POINTS))
    steps, losses = np.array([stretch.mean(axis=0) for stretch in stretches]).T
    by_step = Chart(axis_for("step", steps, min_step=1), axis_for("training loss", losses))
    by_step.line(steps, losses)
    by_step.dots(steps, losses, radius=2)

    scores = np.array(training.scores)
    if metric == "loss":  # it is stored negated, so that higher is better
        scores = -scores
    epochs = range(1, len(scores) + 1)
    by_epoch = Chart(
        axis_for("epoch (the large dot was kept)", epochs, min_step=1),
        axis_for(f"validation {metric}", scores, min_step=0.001),
    )
    by_epoch.line(epochs, scores)
    by_epoch.dots(epochs, scores, radius=3)
    by_epoch.dots([training.best_epoch], [scores[training.best_epoch - 1]], radius=7)
    return data_url(by_step, by_epoch)


def coverage(confidence: Array, is_right: Array, abstention: Abstention | None) -> str:
    """The accuracy of the surest answers by their share of all, with a dot at the threshold."""
    rows = len(is_right)
    surest_first = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, rows + 1)
    percent_answered = 100 * answered / rows
    percent_right = 100 * is_right[surest_first].cumsum() / answered

    # The dot is read off the curve. The abstention's own figures are from other rows.
    sure_rows = int((confidence > abstention.threshold).sum()) if abstention else 0
    dot = [sure_rows - 1] if sure_rows else []
    first = min([rows // 20, *dot])  # the rows before that would only show noise
    evenly = np.linspace(first, rows - 1, CURVE_POINTS).astype(int)
    shown = sorted({*evenly, *dot})

    targets = [100 * abstention.target] if abstention else []
    chart = Chart(
        axis_for("rows that it answers, the surest first", [0, 100], "%"),
        axis_for("right among those", [*percent_right[shown], *targets, 100], "%", min_step=1),
    )
    for target in targets:
        chart.guide([0, 100], [target, target])
    chart.line(percent_answered[shown], percent_right[shown])
    for last in dot:
        chart.dots([percent_answered[last]], [percent_right[last]])
        right = is_right[surest_first[:sure_rows]].sum()
        chart.note(f"{right:,} of {sure_rows:,} right", percent_answered[last], percent_right[last])
    return data_url(chart)


def takeover(curve: list[tuple[float, float]], verdict: Takeover) -> str:
    """The accuracy of the model and the machine together, by the share that the model answers."""
    shares, accuracies = 100 * np.array(curve).T
    machine = accuracies[0]  # the model answers nothing there
    allowed = max(machine - 100 * verdict.margin, 0)
    local = 100 * verdict.local_share
    combined, low, high = 100 * np.array(
        [verdict.combined_accuracy, verdict.combined_low, verdict.combined_high]
    )

    chart = Chart(
        axis_for("rows that the model answers, the surest first", [0, 100], "%"),
        axis_for("right among all rows", [*accuracies, allowed, low, high], "%", min_step=1),
    )
    chart.band(allowed, machine)
    chart.guide([0, 100], [machine, machine])
    chart.line(shares, accuracies)
    chart.line([local, local], [low, high])
    chart.dots([local], [combined])
    return data_url(chart)


def learning_curve(metric: str, rows: list[int], scores: list[float]) -> str:
    places = np.log2(rows).tolist()
    ticks = {place: f"{count:,}" for place, count in zip(places, rows, strict=True)}
    by_rows = Axis("labelled rows", min(places) - 0.2, max(places) + 0.2, ticks)
    chart = Chart(by_rows, axis_for(metric, scores, min_step=0.01))
    chart.line(places, scores)
    chart.dots(places, scores, radius=4)
    return data_url(chart)


def scatter(truth: Array, values: Array) -> str:
    shown = np.random.default_rng(0).permutation(len(truth))[:SCATTER_POINTS]
    both = [*truth[shown], *values[shown]]
    chart = Chart(axis_for("label", both), axis_for("predicted", both))
    ends = [chart.x.low, chart.x.high]
    chart.guide(ends, ends)
    chart.dots(truth[shown], values[shown], radius=2.5, opacity=0.35)
    return data_url(chart)
