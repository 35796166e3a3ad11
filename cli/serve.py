"""`finetide serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from finetide.cli.common import Json, Model, Settings, out, overrides_from, print_json
from finetide.system.progress import console


def serve(
    model: Model,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, set FINETIDE_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    log: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the texts and answers there.")
    ] = None,
    quote_rows: Annotated[
        bool, typer.Option("--quote-rows", help="Let explanations quote labelled rows.")
    ] = False,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Answer over HTTP, and follow the champion as it changes."""
    from finetide.config.loading import changed
    from finetide.inference.serving import server
    from finetide.inference.serving.follower import Served
    from finetide.llm.remembered import remembered

    flags = {
        "data.source": "-",  # a config must have one, though nothing is read
        "serve.host": host,
        "serve.port": port,
        "serve.log": log,
        "serve.quote_rows": quote_rows,
    }
    config = changed({}, remembered(model) | overrides_from(settings, flags))

    def on_ready(served: Served, url: str) -> None:
        if as_json:
            print_json({"name": served.name, "version": served.version, "url": url})
        else:
            version = f"@{served.version}" if served.version else ""
            out.print(f"Serving {served.name}{version} at {url}. Ctrl-C stops it.")
            out.print(f"Try a text there, or see {url}/docs for the API.")
        sys.stdout.flush()

    console.print("Loading the model.", style="dim")
    with suppress(KeyboardInterrupt):
        server.serve(model, config, on_ready)
