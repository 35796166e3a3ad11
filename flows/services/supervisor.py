"""`finetide up`: the servers, workers and watcher as child processes."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from prefect.settings import PREFECT_SERVER_API_AUTH_STRING

from finetide.config import Config
from finetide.errors import UserError
from finetide.flows import deployments, server
from finetide.flows.services import housekeeping
from finetide.flows.services.news import News
from finetide.inference.serving.server import required_token
from finetide.registry import connection
from finetide.registry.versions import Registry
from finetide.system import secret, workspace
from finetide.system.processes import Child, wait_until_healthy
from finetide.system.sockets import address_of, is_loopback, listening
from finetide.system.text import without_secrets
from finetide.system.workspace import Addresses
from finetide.tasks.remote import CPU_POOL, GPU_POOL

log = logging.getLogger(__name__)
# Services that would look every few seconds, and keep an idle machine busy.
_POLLING_SERVICES = (
    *("CANCELLATION_CLEANUP", "CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS"),
    "SCHEDULER_RECENT_DEPLOYMENTS",
)
_WORKER_PACE = "PREFECT_WORKER_QUERY_SECONDS"


@dataclass
class Part:
    name: str
    arguments: list[str]  # of `python`
    env: dict[str, str] = field(default_factory=dict)
    health_url: str | None = None
    child: Child | None = None
    started: float = 0.0
    pause: float = 0.0

    def start(self) -> None:
        with workspace.log_file(self.name).open("ab") as output:
            command, env = [sys.executable, *self.arguments], os.environ | self.env
            self.child = Child(command, env=env, stdout=output, stderr=output)
        self.started = time.monotonic()

    def wait_until_healthy(self) -> None:
        if self.child and self.health_url:
            wait_until_healthy(self.child, self.health_url, workspace.log_file(self.name))

    def revive(self) -> None:
        """Restart it if it died: at once, unless it keeps dying young."""
        if not self.child or self.child.is_running or time.monotonic() < self.started + self.pause:
            return
        log.warning(
            "The %s stopped and is started again. Its log is %s.",
            self.name,
            workspace.log_file(self.name),
        )
        self.pause = min(2 * self.pause + 5, 120) if time.monotonic() - self.started < 150 else 0
        self.child.stop()
        self.start()

    def stop(self) -> None:
        if self.child:
            self.child.stop(patience=20)


def up(
    sources: list[str],
    configs: list[Config],
    host: str,
    port: int,
    ready: Callable[[str, str], None],
) -> None:
    """Runs until it is interrupted. `ready` is given the links to Prefect's and MLflow's UI."""
    # The workspace's secret opens the labelled texts too, so it is not for sending over a network.
    if not PREFECT_SERVER_API_AUTH_STRING.value() and not is_loopback(host):
        raise UserError(
            f"Listening on {host} lets others run code on this machine, so it needs a password. "
            "Set PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD."
        )
    uri = connection.tracking_uri()
    mlflow = without_secrets(uri) if connection.is_server(uri) else f"http://127.0.0.1:{port + 1}"
    is_private = server.is_database_in_workspace()
    here = Addresses(address_of(host, port), mlflow, server.credentials(), is_private)
    with workspace.claimed_by_up(), server.using(here.prefect, here.auth):
        reach = server.client_environment()
        with listening(host, port, "Prefect"):
            models = _model_servers(configs)
        servers = [_prefect_server(host, port, here)]
        if not connection.is_server(uri):
            listening("127.0.0.1", port + 1, "the MLflow UI, on the port after --port").close()
            connection.connect(uri)  # creates or mends the database before the UI opens it
            servers.append(_mlflow_ui(port + 1, here))
        pace = {_WORKER_PACE: os.environ.get(_WORKER_PACE, "10")}
        clients = [
            Part(f"{pool}-worker", ["-m", "finetide", "worker", pool], reach | pace)
            for pool in (CPU_POOL, GPU_POOL)
        ]
        if sources:
            clients.append(Part("watcher", ["-m", "finetide", "watch", *sources], reach))
        try:
            with workspace.lock("prefect"):
                for part in servers:
                    part.start()
                for part in servers:
                    part.wait_until_healthy()
            news = News()
            deployments.deploy(configs)
            workspace.publish(here)
            for part in clients:
                part.start()
            clients += models.values()
            ready(*_links(here))
            threading.Thread(target=_tidy_daily, args=[configs, here], daemon=True).start()
            while True:
                _start_those_with_a_champion(models)
                time.sleep(5)
                for line in news.fresh():
                    log.info("%s", line)
                for part in servers + clients:
                    part.revive()
        finally:
            log.info("Stopping.")
            with ThreadPoolExecutor() as pool:
                for group in (clients, servers):  # runs need the server to say that they stopped
                    list(pool.map(Part.stop, group))


def _links(here: Addresses) -> tuple[str, str]:
    """With the secret, but for a server that asks for something else."""
    prefect, mlflow, token = here.prefect, f"{here.mlflow}/#/models", secret.of_workspace()
    if not PREFECT_SERVER_API_AUTH_STRING.value():
        prefect = secret.printable_link(prefect, token)
    if not connection.is_server(connection.tracking_uri()):
        mlflow = secret.printable_link(mlflow, token)
    return prefect, mlflow


def _tidy_daily(configs: list[Config], here: Addresses) -> None:
    while True:
        try:
            with server.using(here.prefect, here.auth):
                housekeeping.delete_old_runs(configs)
            housekeeping.tidy(configs)
        except Exception as error:  # the store or the registry is away
            log.warning("Nothing was cleared away today: %s", error)
        time.sleep(housekeeping.DAY_SECONDS)


def _prefect_server(host: str, port: int, here: Addresses) -> Part:
    defaults = {
        # In memory, a restart of the server would lose the leases and end healthy runs.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
        **{f"PREFECT_SERVER_SERVICES_{name}_LOOP_SECONDS": "60" for name in _POLLING_SERVICES},
        "PREFECT_UI_API_URL": "/api",  # right under whatever name a browser reaches this machine
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.home() / "prefect-ui"),
    }
    env = {name: os.environ.get(name, value) for name, value in defaults.items()}
    arguments = [*server.COMMAND, host, str(port)]
    env |= server.client_environment()
    return Part("prefect-server", arguments, env, f"{here.prefect}/api/health")


def _mlflow_ui(port: int, here: Addresses) -> Part:
    arguments = ["-P", "-m", "finetide.flows.services.mlflow_ui", str(port)]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Part("mlflow-ui", arguments, env, f"{here.mlflow}/health")


def _model_servers(configs: list[Config]) -> dict[str, Part]:
    """By the model's name. They are checked now, though each starts only once it has a champion."""
    parts = {}
    with ExitStack() as taken:
        for config in configs:
            if not (serve := config.serve):
                continue
            name, trust = str(config.name), config.model.trust_remote_code
            required_token(serve.host)
            taken.enter_context(listening(serve.host, serve.port, f"'{name}'", "serve.port"))
            arguments = ["-m", "finetide", "serve", name, f"--host={serve.host}"]
            arguments += [f"--port={serve.port}", f"--set=model.trust_remote_code={trust}"]
            arguments += [f"--log={serve.log}"] * bool(serve.log)
            arguments += ["--quote-rows"] * serve.quote_rows
            parts[name] = Part(f"{name}-server", arguments)
    return parts


def _start_those_with_a_champion(models: dict[str, Part]) -> None:
    for name, part in models.items():
        with suppress(Exception):  # the registry is away, and is asked again shortly
            if not part.child and Registry().champion(name):
                part.start()
                log.info("The server of '%s' is starting.", name)
