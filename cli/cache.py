"""`finetide cache`: the sizes of step outputs, and freeing them."""

from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from finetide.cli.common import Json, out, print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Show and free the space that cached steps take.")


@app.command("list")
def list_steps(as_json: Json = False) -> None:
    """Show the size of each step's outputs."""
    from finetide.store.pruning import entries
    from finetide.store.store import Store

    store, steps = Store(), list[dict[str, Any]]()
    for step, group in groupby(found := entries(store), lambda entry: entry.step):
        sizes, times = zip(*((entry.bytes, entry.used) for entry in group), strict=True)
        used = datetime.fromtimestamp(round(max(times)), UTC).isoformat()
        steps.append({"step": step, "outputs": len(sizes), "bytes": sum(sizes), "used": used})
    if as_json:
        return print_json(steps)
    rows = [(one | {"bytes": decimal(one["bytes"])}).values() for one in steps]
    print_table(["step", "outputs", "size", "last used"], map(list, rows))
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
