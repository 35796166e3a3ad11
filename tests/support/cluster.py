"""A deployment as on several machines: each part has a home of its own."""

import os
import sys

import httpx

from finetide.system.processes import Child
from support.servers import FINETIDE, free_port, until

PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Api:
    def __init__(self, url, auth=None):
        self.url = url
        self.http = httpx.Client(base_url=f"{url}/api/", auth=auth, timeout=30)

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, **body):
        def answered():  # SQLite is busy now and then, and Prefect's own client retries too
            reply = self.http.post(path, json=body)
            return reply.status_code != 503 and reply

        return until(answered).raise_for_status().json()

    def runs(self, deployment, name=""):
        runs = self.post(
            "flow_runs/filter",
            deployments={"name": {"any_": [deployment]}},
            sort="EXPECTED_START_TIME_ASC",
        )
        return [run for run in runs if run["name"].endswith(name)]

    def ended(self, deployment):
        return [run for run in self.runs(deployment) if run["state_type"] in FINAL]

    def start(self, name, **more):
        deployment = self.get(f"deployments/name/finetide-retrain/{name}")
        return self.post(
            f"deployments/{deployment['id']}/create_flow_run", state={"type": "SCHEDULED"}, **more
        )


class Cluster:
    def __init__(self, folder, shared_env):
        self.folder = folder
        self.port = free_port()
        self.parts = {}
        self.api = Api(f"http://127.0.0.1:{self.port}")
        self.shared_env = shared_env | {"PREFECT_API_URL": f"{self.api.url}/api"}

    def env(self, machine):
        home = self.folder / machine
        own = {"FINETIDE_HOME": str(home), "PREFECT_HOME": str(home / "prefect")}
        return os.environ | self.shared_env | own | {"PYTHONUNBUFFERED": "1"}

    def start_server(self):
        command = [*PREFECT, "server", "start", "--no-ui", f"--port={self.port}"]
        leases = "prefect.server.concurrency.lease_storage.filesystem"
        self._start("server", command, PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=leases)
        until(lambda: self.api.http.get("health").is_success)

    def start_worker(self, pool, machine):
        # The gpu worker as good as never polls, so it is events that must bring its trainings.
        seconds = "3600" if pool == "gpu" else "1"
        self._start(machine, [*FINETIDE, "worker", pool], PREFECT_WORKER_QUERY_SECONDS=seconds)

    def start_prefects_worker(self, pool, machine):
        command = [*PREFECT, "worker", "start", "--pool", pool, "--limit=1"]
        self._start(machine, command, PREFECT_WORKER_QUERY_SECONDS="2")

    def wait_for_worker(self, machine):
        until(lambda: "started!" in (self.folder / f"{machine}.log").read_text())

    def kill(self, machine):
        self.parts.pop(machine).stop(patience=0)

    def close(self):
        for machine in list(self.parts):
            self.kill(machine)

    def _start(self, machine, command, **env):
        (self.folder / machine / "prefect").mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{machine}.log").open("a") as log:
            self.parts[machine] = Child(
                command, env=self.env(machine) | env, stdout=log, stderr=log
            )
