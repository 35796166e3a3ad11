"""`finetide doctor`."""

from typing import TYPE_CHECKING

import typer

from finetide.cli.common import Json, out, print_json, quiet_prefect
from finetide.display.progress import status
from finetide.display.text import printable, without_secrets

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
