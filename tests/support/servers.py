"""Real servers on loopback."""

import contextlib
import inspect
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import pytest

from finetide.system.processes import Child, running

FINETIDE = [sys.executable, "-m", "finetide"]


def free_port(offsets=(0,)):
    """A port that is free at each offset, below the range that outgoing connections draw from."""
    rng = random.SystemRandom()
    while True:
        port = rng.randrange(11000, 21000)
        with contextlib.suppress(OSError):
            for offset in offsets:
                socket.create_server(("127.0.0.1", port + offset)).close()
            return port


def until(condition, seconds=120, pause=None):
    """The condition's first true value. The limit only keeps a broken test from hanging.

    Asking a server takes processor time from it, so by default the pauses grow with the wait.
    """
    start = time.monotonic()
    while time.monotonic() < start + seconds:
        with contextlib.suppress(httpx.TransportError):
            if value := condition():
                return value
        waited = time.monotonic() - start
        time.sleep(pause or min(0.05 + waited / 5, 1))
    raise AssertionError(f"Still not so after {seconds} s: {inspect.getsource(condition)}")


@pytest.fixture(scope="session")
def prefect_url():
    from finetide.flows import server

    with server.connected(or_temporary=True):
        url = server.client_environment()["PREFECT_API_URL"]
        yield url


def prefect_auth():
    """The user and password of the server at `prefect_url`."""
    from prefect.settings import PREFECT_API_AUTH_STRING

    return tuple((PREFECT_API_AUTH_STRING.value() or ":").split(":"))


@pytest.fixture
def prefect(prefect_url, monkeypatch):
    """A client of the server that this test's flows and child processes use."""
    from prefect import get_client

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", ":".join(prefect_auth()))
    with get_client(sync_client=True) as client:
        yield client


def task_runs(client, flow_run_id, count):
    """By name, once the server has recorded their ends."""
    from prefect.client.schemas.filters import FlowRunFilter

    def ended():
        runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run_id]}))
        are_final = all(run.state and run.state.is_final() for run in runs)  # a new one has none
        return len(runs) >= count and are_final and runs

    return {run.name: run for run in until(ended)}


@contextlib.contextmanager
def mlflow_server(folder, database=None, artifacts=None):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database or f"sqlite:///{folder}/team.db"]
    command += ["--artifacts-destination", artifacts or f"{folder}/team-artifacts"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(
        command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def postgresql():
    """The address, after `postgresql://`, of a server with the databases prefect and mlflow."""
    debian = [str(path) for path in Path("/usr/lib/postgresql").glob("*/bin")]
    if not (initdb := shutil.which("initdb", path=":".join([*debian, os.environ["PATH"]]))):
        pytest.skip("PostgreSQL is not installed")
    tools, port = Path(initdb).parent, str(free_port())
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([initdb, "-A", "trust", "-U", "team", "-N", "data"], check=True, **options)
        serve = [tools / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        reach = ["-h", "127.0.0.1", "-p", port, "-U", "team"]
        with running(serve, **options):
            until(lambda: subprocess.run([tools / "pg_isready", *reach]).returncode == 0)
            for name in ("prefect", "mlflow"):
                subprocess.run([tools / "createdb", *reach, name], check=True)
            yield f"team@127.0.0.1:{port}"


class ObjectStore:
    """SeaweedFS, whose data survives a stop."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port([n + grpc for n in range(4) for grpc in (0, 10000)])
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def start(self):
        parts = ("s3", "master", "volume", "filer")
        command = [
            "weed",
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            f"-dir={self.folder}",
        ]
        command += [f"-{part}.port={self.port + n}" for n, part in enumerate(parts)]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
        command += ["-s3.port.iceberg=0"]
        with (self.folder / "weed.log").open("ab") as log:
            self.child = Child(
                command, env=os.environ | self.env, cwd=self.folder, stdout=log, stderr=log
            )
        until(lambda: httpx.get(self.env["AWS_ENDPOINT_URL"]))

    def stop(self):
        self.child.stop(patience=1)

    def files(self):
        import s3fs

        key, secret = self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"]
        endpoint = self.env["AWS_ENDPOINT_URL"]
        return s3fs.S3FileSystem(
            key=key, secret=secret, endpoint_url=endpoint, use_listings_cache=False
        )


@pytest.fixture(scope="module")
def object_store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    store = ObjectStore(tmp_path_factory.mktemp("s3"))
    store.start()
    try:
        store.files().mkdir("bucket")
        yield store
    finally:
        store.stop()


@pytest.fixture
def s3(object_store, monkeypatch):
    """The address of an empty folder in a bucket."""
    for name, value in object_store.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        # Nothing but loopback can be reached from the page or by the browser itself.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[rules])
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()
