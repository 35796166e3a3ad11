"""The commands for running unattended."""

import logging
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from finetide.cli.common import out, quiet_prefect
from finetide.errors import UserError
from finetide.system import environment

if TYPE_CHECKING:
    from finetide.config import Config

Configs = Annotated[list[str], typer.Argument(help="Config files, or any SOURCE.")]
log = logging.getLogger(__name__)


def up(
    configs: Annotated[
        list[str] | None, typer.Argument(help="Config files, or any SOURCE.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65534, help="Prefect's port. MLflow takes the next.")
    ] = 4200,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, set PREFECT_SERVER_API_AUTH_STRING.")
    ] = "127.0.0.1",
) -> None:
    """Start the servers, workers, deployments and watcher on this machine."""
    loaded = _load(configs or [])
    from finetide.flows.services import supervisor
    from finetide.system.sockets import address_of

    def ready(prefect_link: str, mlflow_link: str) -> None:
        out.print(f"Prefect UI: {prefect_link}\nMLflow UI:  {mlflow_link}")
        out.print(f"Logs:       {environment.home_path() / 'logs'}")
        _describe(loaded)
        for config in loaded:
            if config.serve:
                address = address_of(config.serve.host, config.serve.port)
                out.print(f"{config.name} is served at {address}, once it has a champion.")
        out.print(f"The gpu pool: {_about_gpu()}")
        out.print("Ready. Ctrl-C stops everything.")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        supervisor.up(configs or [], loaded, host, port, ready)


def deploy(configs: Configs) -> None:
    """Create or update the deployments on a running Prefect server."""
    loaded = _load(configs)
    quiet_prefect()
    from finetide.flows import deployments, server

    with server.connected():
        for advice in deployments.deploy(loaded):
            log.warning("%s", advice)
    _describe(loaded)
    out.print("New data starts a run while `finetide watch` or `finetide up` has the config.")


def worker(pool: Annotated[Literal["cpu", "gpu"], typer.Argument(help="cpu or gpu.")]) -> None:
    """Start a worker for a pool."""
    from finetide.flows import deployments, server

    with server.connected():
        deployments.prepare_server()
        os.environ.update(server.client_environment())
        runs_processes = deployments.pool_type(pool) == "process"
    environment.anchor_paths()  # runs start in another folder
    os.environ.setdefault("PREFECT_WORKER_QUERY_SECONDS", "3")

    if runs_processes:
        arguments = ["finetide.flows.services.worker", pool]
    else:
        arguments = ["finetide.flows.services.prefect_worker", "--no-prompt", "worker", "start"]
        arguments += ["--pool", pool]
        if pool == "gpu":
            arguments += ["--limit", "1"]
    # In place of this process, which has loaded much that a worker does not need.
    os.execv(sys.executable, [sys.executable, "-P", "-m", *arguments])


def watch(
    configs: Configs,
    settle: Annotated[
        float, typer.Option(min=0, help="Seconds that files must stay unchanged.")
    ] = 10,
) -> None:
    """Ask for a run whenever a source's files have changed."""
    loaded = _load(configs)
    quiet_prefect()
    from finetide.flows import server
    from finetide.flows.services import watcher

    with server.connected():
        watcher.watch(loaded, settle)


def _load(sources: list[str]) -> list["Config"]:
    from finetide.config import load_config
    from finetide.data.batch.scoring_settings import completed_settings
    from finetide.registry.locate import locate
    from finetide.registry.versions import Registry

    configs = [load_config(source) for source in sources]
    for name, count in Counter(config.name for config in configs).items():
        if count > 1:
            raise UserError(f"{count} configs have the name '{name}'. Give each its own `name`.")

    for config in configs:
        if config.predict:
            completed_settings(config)  # so that a mistake shows now, and not in the night
        # A bare name can mean a folder here, which a worker would not find.
        if Path(config.model.checkpoint).is_dir():
            location = locate(Registry(), config.model.checkpoint)
            if isinstance(location, Path):
                config.model.checkpoint = str(location)
    return configs


def _describe(configs: list["Config"]) -> None:
    from finetide.data.sources.finding import watched_sources
    from finetide.data.sources.queries import selections_of

    for config in configs:
        retrain = config.retrain
        causes = []
        if watched_sources(config.data):
            poll = config.data.poll_seconds if selections_of(config.data) else None
            causes.append(f"on new data (it looks every {poll:g} s)" if poll else "on new data")
        if retrain.schedule:
            causes.append(f"at '{retrain.schedule}' ({retrain.timezone})")
        when = " and ".join(causes) or "only when asked, as it has no retrain.schedule"
        out.print(f"Deployed finetide-retrain/{config.name}: it runs {when}.")

        if config.monitor:
            when = config.monitor.schedule
            out.print(f"Deployed finetide-monitor/{config.name}: it looks for drift at '{when}'.")
        if config.predict:
            when = config.predict.schedule
            out.print(f"Deployed finetide-predict/{config.name}: it scores new rows at '{when}'.")


def _about_gpu() -> str:
    # In a process of its own, or this one would hold torch's memory for as long as it runs.
    code = (
        "from finetide.diagnostics import doctor\n"
        "finding = doctor.gpu()\n"
        "print(finding.found, finding.remedy or '')"
    )
    ended = subprocess.run([sys.executable, "-Pc", code], capture_output=True, check=False)
    return ended.stdout.decode().strip() or "`finetide doctor` can say why torch does not load."
