"""A run's figures as tables, for the terminal and the Prefect UI alike."""

from finetide.evaluation.record import ClassFigures, LevelFigures, Metrics, Trial

FiguresTable = tuple[list[str], list[list[object]]]  # a header, and the rows


def metrics_table(
    metrics: Metrics,
    baseline: Metrics,
    yardstick: Metrics | None,
    out_of_fold: dict[str, float] | None = None,
) -> FiguresTable:
    """A row for each metric: the model's figures, then its rivals'."""
    columns = dict(metrics)
    if out_of_fold:
        columns["out of fold"] = out_of_fold
    if yardstick:
        columns["test TF-IDF"] = yardstick["test"]
    split = "test" if "test" in metrics else "validation"
    columns[f"{split} baseline"] = baseline[split]

    names = list(metrics["validation"])
    if "f1" in names and "precision" not in names:  # without a positive class it is macro-F1
        names.remove("f1")

    rows: list[list[object]] = []
    for name in names:
        rows.append([name, *(column[name] for column in columns.values())])
    return ["metric", *columns], rows


def trials_table(trials: list[Trial], metric: str) -> FiguresTable:
    header = ["", "model", "recipe", "rate", "seed", metric, "on", "time"]
    return header, [_trial_row(trial) for trial in trials]


def classes_table(classes: list[ClassFigures]) -> FiguresTable:
    header = ["class", "rows", "precision", "recall", "f1"]
    return header, [_class_row(figures) for figures in classes]


def levels_table(levels: list[LevelFigures]) -> FiguresTable:
    header = ["right down to", "classes", "accuracy", "90% range", "macro_f1"]
    return header, [_level_row(figures) for figures in levels]


def _level_row(figures: LevelFigures) -> list[object]:
    ends = f"{figures.low:.3f} to {figures.high:.3f}"
    return [figures.name, len(figures.classes), figures.accuracy, ends, figures.macro_f1]


def _trial_row(trial: Trial) -> list[object]:
    return [
        "*" if trial.chosen else "",
        trial.checkpoint.rpartition("/")[2],
        trial.recipe,
        f"{trial.learning_rate:g}" if trial.learning_rate else "",
        "average" if trial.seed is None else trial.seed,
        "failed" if trial.error else trial.score,
        trial.scored_on,
        f"{trial.seconds:,.0f} s",
    ]


def _class_row(figures: ClassFigures) -> list[object]:
    if not figures.rows:
        return [figures.label, 0, "", "", ""]
    return [figures.label, figures.rows, figures.precision, figures.recall, figures.f1]
