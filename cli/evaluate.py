"""`finetide evaluate`."""

from finetide.cli.common import (
    Json,
    Label,
    Model,
    Settings,
    Source,
    Texts,
    config_from,
    out,
    print_json,
    print_table,
)
from finetide.display.progress import status
from finetide.display.text import listed, printable, quoted


def evaluate(
    model: Model,
    source: Source,
    text: Texts = None,
    label: Label = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Score a model on every row of a labelled source."""
    config = config_from(source, text, label, settings)
    with status("Scoring"):
        from finetide.diagnostics.assessment import assess_on

        found = assess_on(model, config)
    if as_json:
        return print_json(found)
    rows, seen, columns = found["rows"], found["rows_trained_on"], {}
    columns[f"all {rows:,} rows"] = found["metrics"]
    if seen and found["new_rows_metrics"]:
        columns[f"the {rows - seen:,} new to it"] = found["new_rows_metrics"]
    lines = [[name, *(values[name] for values in columns.values())] for name in found["metrics"]]
    print_table(["metric", *columns], lines)
    if absent := found["unmeasured_classes"]:
        out.print(printable(f"\nNot measured, for lack of rows: {listed(map(quoted, absent))}."))
    if seen is None:
        return out.print("\nfinetide did not train it, so what it was trained on is unknown.")
    flattery = ", which flatters it" if seen else ""
    return out.print(f"\n{found['model']} was trained on {seen:,} of these rows{flattery}.")
