"""`finetide cache`: the sizes of step outputs, and freeing them."""

from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated

import typer
from rich.filesize import decimal

from finetide.cli.common import Json, out, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Show and free the space that cached steps take.")


@app.command("list")
def list_steps(as_json: Json = False) -> None:
    """Show the size of each step's outputs."""
    from finetide.store.pruning import entries
    from finetide.store.store import Store

    store = Store()
    steps = []
    for step, group in groupby(found := entries(store), lambda entry: entry.step):
        outputs = list(group)
        used = datetime.fromtimestamp(round(max(entry.used for entry in outputs)), UTC)
        steps.append((step, len(outputs), sum(entry.bytes for entry in outputs), used))
    if as_json:
        return print_json(
            [
                {"step": step, "outputs": count, "bytes": size, "used": used.isoformat()}
                for step, count, size, used in steps
            ]
        )
    rows = [
        (step, count, decimal(size), f"{used:%Y-%m-%d %H:%M}") for step, count, size, used in steps
    ]
    print_table(["step", "outputs", "size", "last used (UTC)"], rows)
    return out.print(f"{decimal(sum(entry.bytes for entry in found))} in {store.root}")


@app.command()
def prune(
    days: Annotated[
        float,
        typer.Option(
            min=0, help="Keep what was used in this many days. The last hour always stays."
        ),
    ] = 7,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Remove outputs that have not been used lately. Registered models stay."""
    from finetide.store import pruning
    from finetide.store.store import Store

    stale = pruning.prune(Store(), days, dry_run)
    size = sum(entry.bytes for entry in stale)
    if as_json:
        print_json({"outputs": len(stale), "bytes": size})
    else:
        verb = "Would remove" if dry_run else "Removed"
        out.print(
            f"{verb} {len(stale)} outputs, {decimal(size)}, last used over {days:g} days ago."
        )
