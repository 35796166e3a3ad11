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
    from finetide.store import pruning
    from finetide.store.store import Store

    store = Store()
    steps: list[dict[str, Any]] = []
    for step, group in groupby(pruning.outputs(store), lambda output: output.step):
        outputs = list(group)
        size = sum(output.bytes for output in outputs)
        last_use = max(output.used for output in outputs)
        used = datetime.fromtimestamp(round(last_use), UTC).isoformat()
        steps.append({"step": step, "outputs": len(outputs), "bytes": size, "used": used})

    if as_json:
        print_json(steps)
        return
    rows = [[row["step"], row["outputs"], decimal(row["bytes"]), row["used"]] for row in steps]
    print_table(["step", "outputs", "size", "last used"], rows)
    out.print(f"{decimal(sum(row['bytes'] for row in steps))} in {store.root}")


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

    stale = pruning.prune(Store(), days, dry_run=dry_run)
    size = sum(output.bytes for output in stale)
    if as_json:
        print_json({"outputs": len(stale), "bytes": size})
    else:
        verb = "Would remove" if dry_run else "Removed"
        out.print(
            f"{verb} {len(stale)} outputs, {decimal(size)}, last used over {days:g} days ago."
        )
