"""The commands that look: at a machine, at a source's tokens, and at a model on a file."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from finetide.cli.common import (
    Checkpoint,
    Columns,
    Json,
    Label,
    Levels,
    MachineLabel,
    Model,
    Query,
    Settings,
    Source,
    TableName,
    Texts,
    config_from,
    out,
    print_json,
    print_table,
    quiet_prefect,
    say,
)
from finetide.cli.details import print_estimate
from finetide.cli.run import EffortOption, with_effort
from finetide.system.progress import status
from finetide.system.text import listed, printable, quoted, shorten, without_secrets

if TYPE_CHECKING:
    from finetide.diagnostics.doctor import Finding

_STYLES = {"ok": None, "warning": "yellow", "fault": "red"}
BAR_WIDTH = 40  # of the longest bar of a histogram


def doctor(as_json: Json = False) -> None:
    """Check the GPU, disk, hub, store, registry, Prefect and workers. Exits with 1 on a fault."""
    from finetide.diagnostics import doctor as checks

    quiet_prefect()
    with status("Checking"):
        findings = checks.findings()
        prefect = checks.examined("prefect", _prefect, "Check PREFECT_API_URL.")
        findings.append(prefect)
        if prefect.status == "ok":
            findings.append(checks.examined("workers", _workers, "Check PREFECT_API_URL."))

    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            line = f"{finding.check:<9} {finding.status:<8} {finding.found} {finding.remedy or ''}"
            out.print(printable(line.rstrip()), style=_STYLES[finding.status])

    has_fault = any(finding.status == "fault" for finding in findings)
    raise typer.Exit(1 if has_fault else 0)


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
        advice = deployments.missing_workers()
    if advice:
        return Finding("workers", "warning", "Deployed runs would wait.", " ".join(advice))
    return Finding("workers", "ok", "Both pools have one.")


def evaluate(
    model: Model,
    source: Source,
    text: Texts = None,
    label: Label = None,
    levels: Levels = None,
    query: Query = None,
    table: TableName = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Score a model on every row of a labelled source."""
    config = config_from(source, text, label, settings, query=query, table=table, levels=levels)
    with status("Scoring"):
        from finetide.diagnostics.assessment import assess_on
        from finetide.steps.context import Context

        assessment = assess_on(Context(), model, config)

    if as_json:
        print_json(assessment)
    else:
        _print_assessment(assessment)


def _print_assessment(assessment: dict[str, Any]) -> None:
    say(assessment["headline"].in_words(assessment["model"]))
    print_estimate(assessment["estimate"], assessment["classes"], assessment["levels"])
    out.print()

    trained_on = assessment["rows_trained_on"]
    columns = {f"all {assessment['rows']:,} rows": assessment["metrics"]}
    if trained_on and assessment["new_rows_metrics"]:
        columns[f"the {assessment['new_rows']:,} new to it"] = assessment["new_rows_metrics"]
    rows = []
    for metric in assessment["metrics"]:
        rows.append([metric, *(values[metric] for values in columns.values())])
    print_table(["metric", *columns], rows)

    unmeasured = listed(map(quoted, assessment["unmeasured_classes"]))
    if unmeasured:
        out.print(printable(f"\nNot measured, for lack of rows: {unmeasured}."))

    if trained_on is None:
        out.print("\nfinetide did not train it, so what it was trained on is unknown.")
    else:
        model = assessment["model"]
        flattery = ", which flatters it" if trained_on else ""
        out.print(f"\n{model} was trained on {trained_on:,} of these texts{flattery}.")


def inspect(
    source: Source,
    model: Checkpoint = None,
    text: Texts = None,
    label: Label = None,
    columns: Columns = None,
    levels: Levels = None,
    machine_label: MachineLabel = None,
    query: Query = None,
    table: TableName = None,
    examples: Annotated[int, typer.Option(min=1, help="How many rows to show.")] = 2,
    effort: EffortOption = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Show what the model sees: tokens, lengths, batches and padding."""
    config = config_from(
        source,
        text,
        label,
        with_effort(effort, settings),
        model=model,
        query=query,
        table=table,
        columns=columns,
        levels=levels,
        machine_label=machine_label,
    )
    from finetide.diagnostics import inspection
    from finetide.steps.context import Context

    report = inspection.inspect(Context(), config, examples)
    if as_json:
        print_json(report)
    else:
        encoders = " with ".join(report["model"])
        out.print(printable(f"Model: {encoders}, by the {report['recipe']} recipe"))
        _print_rows(report)
        _print_lengths(report)
        _print_padding(report)


def _print_rows(report: dict[str, Any]) -> None:
    sizes = ", ".join(f"{count:,} {split}" for split, count in report["rows"].items())
    out.print(f"Rows: {sizes}")

    for stage, features in report["features"].items():
        out.print(f"\nFeatures, {stage}", style="bold")
        for name, kind in features.items():
            out.print(printable(f"  {name}: {shorten(kind, 120)}"))

    for number, example in enumerate(report["examples"], 1):
        out.print(f"\nExample {number}", style="bold")
        for name, value in example.items():
            out.print(printable(f"  {name}: {' '.join(value) if name == 'tokens' else value}"))


def _print_lengths(report: dict[str, Any]) -> None:
    truncated = f"{report['truncated_share']:.1%} were over {report['max_length']}"
    out.print(f"\nTokens a row; {truncated}", style="bold")

    most_rows = max(bar["rows"] for bar in report["lengths"])
    for bar in report["lengths"]:
        blocks = "█" * round(BAR_WIDTH * bar["rows"] / most_rows)
        out.print(f"  {bar['from']:>4}-{bar['to']:<4} {bar['rows']:>9,} {blocks}")


def _print_padding(report: dict[str, Any]) -> None:
    out.print(f"\nOne epoch has {report['real_tokens']:,} real tokens", style="bold")
    out.print("This is what padding costs in a fine-tuning's batches.")

    rows = []
    for name, padding in report["padding"].items():
        batches = " ".join(map(str, padding["first_batches"]))
        rows.append([name, f"{padding['tokens']:,}", f"{padding['wasted_share']:.0%}", batches])
    print_table(["padding", "tokens", "wasted", "first batches"], rows)
