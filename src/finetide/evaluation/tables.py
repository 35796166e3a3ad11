"""A run's figures as tables, for the terminal and the Prefect UI alike."""

from finetide.evaluation.record import ClassFigures, Metrics, Trial

Table = tuple[list[str], list[list[object]]]  # a header, and the rows


def metrics_table(
    metrics: Metrics,
    baseline: Metrics,
    yardstick: Metrics | None,
    out_of_fold: dict[str, float] | None = None,
) -> Table:
    """A row for each metric: the model's figures, then its rivals'."""
    split = "test" if "test" in metrics else "validation"
    columns = metrics | ({"out of fold": out_of_fold} if out_of_fold else {})
    columns |= {"test TF-IDF": yardstick["test"]} if yardstick else {}
    columns |= {f"{split} baseline": baseline[split]}
    names = list(metrics["validation"])
    if "f1" in names and "precision" not in names:  # without a positive class it is macro-F1
        names.remove("f1")
    return ["metric", *columns], [[name, *(c[name] for c in columns.values())] for name in names]


def trials_table(trials: list[Trial], metric: str) -> Table:
    header = ["", "model", "recipe", "rate", "seed", metric, "on", "time"]
    return header, [
        [
            "*" * one.chosen,
            one.checkpoint.rpartition("/")[2],
            one.recipe,
            f"{one.learning_rate:g}" if one.learning_rate else "",
            "average" if one.seed is None else one.seed,
            "failed" if one.error else one.score,
            one.scored_on,
            f"{one.seconds:,.0f} s",
        ]
        for one in trials
    ]


def classes_table(classes: list[ClassFigures]) -> Table:
    return ["class", "rows", "precision", "recall", "f1"], [
        [
            one.label,
            one.rows,
            *("" if n is None else n for n in (one.precision, one.recall, one.f1)),
        ]
        for one in classes
    ]
