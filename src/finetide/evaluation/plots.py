"""The plots of a report and of Prefect's artifacts."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure

from finetide.evaluation.record import Abstention, TrainingLog
from finetide.evaluation.scores import Array
from finetide.evaluation.takeover_verdict import Takeover

BLUE = "#1f6feb"
LOSS_POINTS = 80  # each is the mean of a stretch of steps


def loss_curve(training: TrainingLog, metric: str) -> str:
    """The training loss by step, beside the validation metric by epoch."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))

    stretches = np.array_split(np.array(training.losses), min(len(training.losses), LOSS_POINTS))
    steps, losses = np.array([stretch.mean(axis=0) for stretch in stretches]).T
    left.plot(steps, losses, ".-", color=BLUE, markersize=3)
    left.set(xlabel="step", ylabel="training loss")

    scores = np.array(training.scores)
    if metric == "loss":  # it is stored negated, so that higher is better
        scores = -scores
    kept = training.best_epoch
    right.plot(range(1, len(scores) + 1), scores, "o-", color=BLUE)
    right.plot(kept, scores[kept - 1], "o", markersize=12, fillstyle="none", color=BLUE)
    right.set(xlabel="epoch (the ring was kept)", ylabel=f"validation {metric}")
    right.locator_params(axis="x", integer=True, min_n_ticks=1)
    right.margins(0.15)
    return _data_url(figure)


def coverage(confidence: Array, is_right: Array, abstention: Abstention | None) -> str:
    """The accuracy of the surest answers, by their share of all."""
    surest_first = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, len(is_right) + 1)
    percent_answered = 100 * answered / len(answered)
    percent_right = 100 * is_right[surest_first].cumsum() / answered
    shown = slice(len(answered) // 20, None)  # the first few rows would only show noise

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(percent_answered[shown], percent_right[shown], BLUE)
    if abstention:
        axes.axhline(100 * abstention.target, color="grey", linestyle="--", linewidth=1)
    if abstention and abstention.accuracy is not None:
        axes.plot(100 * abstention.coverage, 100 * abstention.accuracy, "o", color=BLUE)
    axes.set(xlabel="% of rows answered, the surest first", ylabel="% of those right")
    axes.set_xlim(0, 102)
    return _data_url(figure)


def takeover(curve: list[tuple[float, float]], verdict: Takeover) -> str:
    """The accuracy of the model and the machine together, by the share that the model answers."""
    shares, accuracies = 100 * np.array(curve).T
    machine = accuracies[0]  # the model answers nothing there
    combined, low, high = 100 * np.array(
        [verdict.combined_accuracy, verdict.combined_low, verdict.combined_high]
    )

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(machine - 100 * verdict.margin, machine, color="grey", alpha=0.15, linewidth=0)
    axes.axhline(machine, color="grey", linestyle="--", linewidth=1)
    axes.plot(shares, accuracies, BLUE)
    ends = [[combined - low], [high - combined]]
    axes.errorbar(100 * verdict.local_share, combined, ends, fmt="o", color=BLUE, capsize=3)
    axes.set(xlabel="% of rows that the model answers, the surest first", ylabel="% of all right")
    axes.set_xlim(-2, 102)
    return _data_url(figure)


def learning_curve(metric: str, rows: list[int], scores: list[float]) -> str:
    figure = Figure(figsize=(5, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(rows, scores, "o-", color=BLUE)
    axes.set(xlabel="labelled rows", ylabel=metric)
    axes.set_xticks(rows, [f"{count:,}" for count in rows])
    axes.minorticks_off()
    return _data_url(figure)


def scatter(truth: Array, values: Array) -> str:
    figure = Figure(figsize=(4.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(truth, values, ".", color=BLUE, alpha=0.3)
    mean = float(truth.mean())
    axes.axline((mean, mean), slope=1, color="grey", linewidth=1)
    axes.set(xlabel="label", ylabel="predicted")
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    """The picture as a `data:` address, which both the report and Prefect's artifacts can show."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
