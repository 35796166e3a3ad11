"""The commands that look: at a machine, at a source's tokens, and at a model on a file."""

from typing import TYPE_CHECKING, Annotated

import typer

from finetide.cli.common import (
    Checkpoint,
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
    quiet_prefect,
)
from finetide.cli.summary import print_estimate
from finetide.system.progress import status
from finetide.system.text import listed, printable, quoted, shorten, without_secrets

if TYPE_CHECKING:
    from finetide.diagnostics.doctor import Finding

_STYLES = {"ok": None, "warning": "yellow", "fault": "red"}


def doctor(as_json: Json = False) -> None:
    """Check the GPU, disk, hub, store, registry, Prefect and workers. Exits with 1 on a fault."""
    from finetide.diagnostics.doctor import examined, findings

    quiet_prefect()
    with status("Checking"):
        found = [*findings(), examined("prefect", _prefect, "Check PREFECT_API_URL.")]
        if found[-1].status == "ok":
            found.append(examined("workers", _workers, "Check PREFECT_API_URL."))
    if as_json:
        print_json(found)
    for one in () if as_json else found:
        line = f"{one.check:<9} {one.status:<8} {one.found} {one.remedy or ''}"
        out.print(printable(line.rstrip()), style=_STYLES[one.status])
    raise typer.Exit(int(any(one.status == "fault" for one in found)))


def _prefect() -> "Finding":
    from finetide.diagnostics.doctor import Finding
    from finetide.flows import server

    if not server.is_configured():
        return Finding("prefect", "ok", "There is no server, so each run starts its own.")
    with server.connected():
        address = without_secrets(server.client_environment()["PREFECT_API_URL"])
    return Finding("prefect", "ok", f"{address} answers.")


def _workers() -> "Finding":
    from finetide.diagnostics.doctor import Finding
    from finetide.flows import deployments, server

    if not server.is_configured():
        return Finding("workers", "ok", "None is needed without a server.")
    with server.connected():
        if advice := deployments.missing_workers():
            return Finding("workers", "warning", "Deployed runs would wait.", " ".join(advice))
    return Finding("workers", "ok", "Both pools have one.")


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
        from finetide.steps.context import Context

        found = assess_on(Context(), model, config)
    if as_json:
        return print_json(found)
    print_estimate(found["estimate"], found["classes"])
    out.print()
    rows, seen, columns = found["rows"], found["rows_trained_on"], {}
    columns[f"all {rows:,} rows"] = found["metrics"]
    if seen and found["new_rows_metrics"]:
        columns[f"the {found['new_rows']:,} new to it"] = found["new_rows_metrics"]
    lines = [[name, *(values[name] for values in columns.values())] for name in found["metrics"]]
    print_table(["metric", *columns], lines)
    if absent := found["unmeasured_classes"]:
        out.print(printable(f"\nNot measured, for lack of rows: {listed(map(quoted, absent))}."))
    if seen is None:
        return out.print("\nfinetide did not train it, so what it was trained on is unknown.")
    flattery = ", which flatters it" if seen else ""
    return out.print(f"\n{found['model']} was trained on {seen:,} of these texts{flattery}.")


def inspect(
    source: Source,
    model: Checkpoint = None,
    text: Texts = None,
    label: Label = None,
    examples: Annotated[int, typer.Option(min=1, help="How many rows to show.")] = 2,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Show what the model sees: tokens, lengths, batches and padding."""
    config = config_from(source, text, label, settings, model=model)
    from finetide.diagnostics import inspection
    from finetide.steps.context import Context

    found = inspection.inspect(Context(), config, examples)
    if as_json:
        return print_json(found)
    out.print("Rows: " + ", ".join(f"{count:,} {split}" for split, count in found["rows"].items()))
    for stage, features in found["features"].items():
        out.print(f"\nFeatures, {stage}", style="bold")
        for name, kind in features.items():
            out.print(printable(f"  {name}: {shorten(kind, 120)}"))
    for number, example in enumerate(found["examples"], 1):
        out.print(f"\nExample {number}", style="bold")
        for name, value in example.items():
            out.print(printable(f"  {name}: {' '.join(value) if name == 'tokens' else value}"))

    out.print(
        f"\nTokens a row; {found['truncated_share']:.1%} were over {found['max_length']}",
        style="bold",
    )
    most = max(bar["rows"] for bar in found["lengths"])
    for bar in found["lengths"]:
        blocks = "█" * round(40 * bar["rows"] / most)
        out.print(f"  {bar['from']:>4}-{bar['to']:<4} {bar['rows']:>9,} {blocks}")
    out.print(f"\nOne epoch has {found['real_tokens']:,} real tokens", style="bold")
    rows = [
        [
            name,
            f"{facts['tokens']:,}",
            f"{facts['wasted_share']:.0%}",
            " ".join(map(str, facts["first_batches"])),
        ]
        for name, facts in found["padding"].items()
    ]
    return print_table(["padding", "tokens", "wasted", "first batches"], rows)
