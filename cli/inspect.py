"""`finetide inspect`."""

from typing import Annotated

import typer

from finetide.cli.common import (
    Checkpoint,
    Json,
    Label,
    Settings,
    Source,
    Texts,
    config_from,
    out,
    print_json,
    print_table,
)
from finetide.display.text import printable, shorten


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
    from finetide.store.store import Store

    found = inspection.inspect(Store(), config, examples)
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
