"""`finetide up`: the servers, workers and watcher as child processes."""

import json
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
from finetide.store.pruning import DAY_SECONDS
from finetide.system import secret, workspace
from finetide.system.processes import Child, wait_until_healthy
from finetide.system.sockets import address_of, is_loopback, listening
from finetide.system.text import without_secrets
from finetide.system.workspace import Addresses
from finetide.tasks.pools import CPU_POOL, GPU_POOL

ROUND_SECONDS = 5  # between looks at the parts and the runs
STOP_SECONDS = 20  # for a part to stop before it is killed
YOUNG_SECONDS = 150  # a part that dies sooner waits longer for each restart
LONGEST_PAUSE_SECONDS = 120
# Prefect's services that would look every few seconds, and keep an idle machine busy.
_POLLING_SERVICES = (
    "CANCELLATION_CLEANUP",
    "CLEANUP_RECONCILER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "SCHEDULER_RECENT_DEPLOYMENTS",
)

log = logging.getLogger(__name__)


@dataclass
class Part:
    """One child process, with a log of its own."""

    name: str
    arguments: list[str]  # of `python`
    env: dict[str, str] = field(default_factory=dict)
    health_url: str | None = None
    child: Child | None = None
    started: float = 0.0
    pause: float = 0.0  # the least time from one start to the next

    def start(self) -> None:
        with workspace.log_file(self.name).open("ab") as output:
            command = [sys.executable, *self.arguments]
            self.child = Child(command, env=os.environ | self.env, stdout=output, stderr=output)
        self.started = time.monotonic()

    def wait_until_healthy(self) -> None:
        if self.child and self.health_url:
            wait_until_healthy(self.child, self.health_url, workspace.log_file(self.name))

    def revive(self) -> None:
        """Restart it if it died: at once, unless it keeps dying young."""
        age = time.monotonic() - self.started
        if not self.child or self.child.is_running or age < self.pause:
            return

        log.warning(
            "The %s stopped and is started again. Its log is %s.",
            self.name,
            workspace.log_file(self.name),
        )
        self.pause = min(2 * self.pause + 5, LONGEST_PAUSE_SECONDS) if age < YOUNG_SECONDS else 0
        self.child.stop()
        self.start()

    def stop(self) -> None:
        if self.child:
            self.child.stop(patience=STOP_SECONDS)


def up(
    sources: list[str],
    configs: list[Config],
    host: str,
    port: int,
    ready: Callable[[str, str], None],
) -> None:
    """Run until interrupted. `ready` is called with the links to Prefect's and MLflow's UI."""
    # The workspace's secret opens the labelled texts too, so it is not for sending over a network.
    if not PREFECT_SERVER_API_AUTH_STRING.value() and not is_loopback(host):
        raise UserError(
            f"Listening on {host} lets others run code on this machine, so it needs a password. "
            "Set PREFECT_SERVER_API_AUTH_STRING=USER:PASSWORD."
        )

    addresses = _addresses(host, port)
    with workspace.claimed_by_up(), server.using(addresses.prefect, addresses.auth):
        with listening(host, port, "Prefect"):  # so that no model's server is given this port
            models = _model_servers(configs)
        servers = _servers(host, port, addresses)
        clients = _workers_and_watcher(sources)

        try:
            _start_servers(servers)
            news = News()
            deployments.deploy(configs)
            workspace.publish(addresses)
            for part in clients:
                part.start()
            ready(*_links(addresses))

            threading.Thread(target=_tidy_daily, args=[configs, addresses], daemon=True).start()
            _supervise([*servers, *clients], models, news)
        finally:
            log.info("Stopping.")
            _stop([*clients, *models.values()])
            _stop(servers)  # last, as runs need the server to say that they stopped


def _start_servers(servers: list[Part]) -> None:
    with workspace.lock("prefect"):  # two first starts at once would break its database
        for part in servers:
            part.start()
        for part in servers:
            part.wait_until_healthy()


def _supervise(parts: list[Part], models: dict[str, Part], news: News) -> None:
    while True:
        _start_those_with_a_champion(models)
        time.sleep(ROUND_SECONDS)
        for line in news.fresh():
            log.info("%s", line)
        for part in (*parts, *models.values()):
            part.revive()


def _stop(parts: list[Part]) -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(Part.stop, parts))


def _addresses(host: str, port: int) -> Addresses:
    uri = connection.tracking_uri()
    mlflow = without_secrets(uri) if connection.is_server(uri) else f"http://127.0.0.1:{port + 1}"
    is_private = server.is_database_in_workspace()
    return Addresses(address_of(host, port), mlflow, server.credentials(), is_private)


def _links(addresses: Addresses) -> tuple[str, str]:
    """The links to the two UIs. Each holds the secret, unless its server asks for another."""
    token = secret.of_workspace()
    prefect = addresses.prefect
    if not PREFECT_SERVER_API_AUTH_STRING.value():
        prefect = secret.printable_link(prefect, token)

    mlflow = f"{addresses.mlflow}/#/models"
    if not connection.is_server(connection.tracking_uri()):
        mlflow = secret.printable_link(mlflow, token)
    return prefect, mlflow


def _tidy_daily(configs: list[Config], addresses: Addresses) -> None:
    while True:
        try:
            with server.using(addresses.prefect, addresses.auth):
                housekeeping.delete_old_runs(configs)
            housekeeping.tidy(configs)
        except Exception as error:  # the store or the registry is away
            log.warning("Nothing was cleared away today: %s", error)
        time.sleep(DAY_SECONDS)


def _servers(host: str, port: int, addresses: Addresses) -> list[Part]:
    """Prefect's server, and the MLflow UI unless the registry is a server of the user's own."""
    servers = [_prefect_server(host, port, addresses)]
    uri = connection.tracking_uri()
    if not connection.is_server(uri):
        listening("127.0.0.1", port + 1, "the MLflow UI, on the port after --port").close()
        connection.connect(uri)  # creates or mends the database before the UI opens it
        servers.append(_mlflow_ui(port + 1, addresses))
    return servers


def _workers_and_watcher(sources: list[str]) -> list[Part]:
    env = server.client_environment()
    slow_polls = {"PREFECT_WORKER_QUERY_SECONDS": "10"} | dict(os.environ)
    parts = [
        Part(f"{pool}-worker", ["-m", "finetide", "worker", pool], slow_polls | env)
        for pool in (CPU_POOL, GPU_POOL)
    ]
    if sources:
        parts.append(Part("watcher", ["-m", "finetide", "watch", *sources], env))
    return parts


def _prefect_server(host: str, port: int, addresses: Addresses) -> Part:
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
    return Part("prefect-server", arguments, env, f"{addresses.prefect}/api/health")


def _mlflow_ui(port: int, addresses: Addresses) -> Part:
    arguments = ["-P", "-m", "finetide.flows.services.mlflow_ui", str(port)]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Part("mlflow-ui", arguments, env, f"{addresses.mlflow}/health")


def _model_servers(configs: list[Config]) -> dict[str, Part]:
    """The models' servers, by name. Each is checked now, and starts once it has a champion."""
    parts = {}
    with ExitStack() as taken_ports:
        for config in configs:
            serve = config.serve
            if not serve:
                continue
            name = str(config.name)
            required_token(serve.host)
            taken_ports.enter_context(listening(serve.host, serve.port, f"'{name}'", "serve.port"))

            arguments = ["-m", "finetide", "serve", name]
            arguments += [f"--host={serve.host}", f"--port={serve.port}"]
            arguments.append(f"--set=model.trust_remote_code={config.model.trust_remote_code}")
            # So that this config decides, and not what the name's last run has left.
            arguments.append(f"--set=llm={config.llm.model_dump_json() if config.llm else 'null'}")
            if config.llm:
                classes = json.dumps(config.data.classes, ensure_ascii=False)
                arguments.append(f"--set=data.classes={classes}")
            arguments.append(f"--log={serve.log}" if serve.log else "--set=serve.log=null")
            if serve.quote_rows:
                arguments.append("--quote-rows")
            parts[name] = Part(f"{name}-server", arguments)
    return parts


def _start_those_with_a_champion(models: dict[str, Part]) -> None:
    for name, part in models.items():
        with suppress(Exception):  # the registry is away, and is asked again shortly
            if not part.child and Registry().champion(name):
                part.start()
                log.info("The server of '%s' is starting.", name)
