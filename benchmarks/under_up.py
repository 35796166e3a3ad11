"""A retraining under `finetide up` after 5% new rows, and the server's latency meanwhile.

The rows are 600 of Banking77, so it needs FINETIDE_TEST_DATA. The SVM on them is the peer. With
--release, an earlier release runs an `up` of its own, and the two retrain in turn.

A run is due ten seconds after its trigger, and the clock starts then. A worker may load libraries
before that, so the time from the file's writing is given as well.

The hop is what training on the gpu pool costs. With --hop, a second workspace does each retraining
again with `finetide run`, which trains in its own process. It has the same Prefect server and the
same load of requests, and the hop is the difference between the two flows' times.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import yaml

import sets
from finetide.system.processes import running
from real_text import svm

FINETIDE = [sys.executable, "-Pm", "finetide"]
FIRST_PORT = 18744  # each `up` takes three: Prefect's, MLflow's and the model's
ROWS = 600
NEW_ROWS = ROWS // 20
IDLE_SECONDS = 8  # less than the watcher lets new files settle
PATIENCE_SECONDS = 900


@dataclass
class Up:
    """One release's `finetide up`."""

    name: str
    folder: Path
    port: int
    env: dict[str, str]
    http: httpx.Client
    texts: Iterator[str]  # to ask its model

    @property
    def api(self) -> str:
        return f"http://127.0.0.1:{self.port}/api"

    @property
    def model_port(self) -> int:
        return self.port + 2

    @property
    def config(self) -> Path:
        return self.folder / "timed.yaml"

    @property
    def auth(self) -> tuple[str, str]:
        secret = self.folder / "home/secret"
        return ("finetide", secret.read_text().strip() if secret.exists() else "")

    @contextmanager
    def started(self, rows: list[sets.Row], effort: str) -> Iterator[None]:
        sets.write_csv(self.folder / "rows/0.csv", rows)
        settings = {
            "name": "timed",
            "effort": effort,
            "data": {"source": "rows"},
            "serve": {"port": self.model_port},
        }
        self.config.write_text(yaml.safe_dump(settings))

        command = [*FINETIDE, "up", str(self.config), f"--port={self.port}"]
        env = self.env | {"FINETIDE_HOME": str(self.folder / "home")}
        with running(command, 60, env=env, stdout=subprocess.DEVNULL):
            yield

    def wait_for_a_champion(self) -> None:
        for _ in range(PATIENCE_SECONDS):
            with suppress(httpx.HTTPError):
                if self.completed("retrain") and self.ask():
                    return
            time.sleep(1)
        sys.exit(f"The `up` of {self.name} did not get a champion.")

    def completed(self, flow: str) -> list[dict]:
        query = {
            "flows": {"name": {"any_": [f"finetide-{flow}"]}},
            "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
            "sort": "START_TIME_ASC",
        }
        response = self.http.post(f"{self.api}/flow_runs/filter", json=query, auth=self.auth)
        return response.raise_for_status().json()

    def ask(self) -> float:
        """The seconds that the model's server takes to answer one text."""
        url = f"http://127.0.0.1:{self.model_port}/predict"
        response = self.http.post(url, json={"texts": [next(self.texts)]})
        return response.raise_for_status().elapsed.total_seconds()

    def ask_until(self, is_over: Callable[[], object]) -> dict[datetime, float]:
        """The milliseconds of each answer, by when it came, at about ten requests a second."""
        latencies = {}
        for _ in range(PATIENCE_SECONDS):
            for _ in range(10):
                seconds = self.ask()
                latencies[datetime.now(UTC)] = 1000 * seconds
                time.sleep(0.1)
            if is_over():
                return latencies
        sys.exit("The run did not end.")

    def run_directly(self) -> float:
        """The seconds of the flow in the second workspace."""
        env = self.env | {
            "FINETIDE_HOME": str(self.folder / "direct"),
            "PREFECT_API_URL": self.api,
            "PREFECT_API_AUTH_STRING": ":".join(self.auth),
        }
        command = [*FINETIDE, "run", str(self.config)]
        with running(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            self.ask_until(lambda: not run.is_running)
        if run.process.returncode:
            sys.exit("`finetide run` failed.")
        return self.completed("run")[-1]["total_run_time"]

    def retrain(self, number: int, new_rows: list[sets.Row]) -> float:
        """Add the rows, and give the seconds from when the run is due to its end."""
        written = datetime.now(UTC)
        sets.write_csv(self.folder / f"rows/{number}.csv", new_rows)
        latencies = self.ask_until(lambda: len(self.completed("retrain")) > number)

        run = self.completed("retrain")[-1]
        due = datetime.fromisoformat(run["expected_start_time"])
        ended = datetime.fromisoformat(run["end_time"])
        seconds = (ended - due).total_seconds()
        idle = [ms for at, ms in latencies.items() if (at - written).seconds < IDLE_SECONDS]
        busy = [ms for at, ms in latencies.items() if due <= at <= ended]
        print(
            f"{self.name}: {seconds:.1f} s from when it was due, of which the flow "
            f"{run['total_run_time']:.1f} s; {(ended - written).total_seconds():.0f} s from the "
            f"file's writing. The 99th percentile is {np.quantile(busy, 0.99):.0f} ms, and "
            f"{np.quantile(idle, 0.99):.0f} ms when idle.",
            flush=True,
        )
        return seconds

    def show_hop(self) -> None:
        hop = self.completed("retrain")[-1]["total_run_time"] - self.run_directly()
        trainings = len(self.completed("train"))
        print(f"The hop is {hop:.1f} s, with {trainings} trainings on the gpu pool so far.")


def race(ups: list[Up], rows: list[sets.Row], rounds: int, with_hop: bool) -> None:
    own = ups[0]
    if with_hop:
        own.run_directly()

    seconds: dict[str, list[float]] = {up.name: [] for up in ups}
    for number in range(1, rounds + 1):
        size = ROWS + number * NEW_ROWS
        for up in ups:
            seconds[up.name].append(up.retrain(number, rows[size - NEW_ROWS : size]))
        if with_hop:
            own.show_hop()

        started = time.monotonic()
        svm("banking77", rows[:size], ["warm"])
        print(f"The SVM: {time.monotonic() - started:.1f} s.", flush=True)

    for other in ups[1:]:
        share = statistics.median(seconds[own.name]) / statistics.median(seconds[other.name])
        print(f"A retraining takes {share:.2f} of the time of {other.name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--effort", choices=["quick", "standard"], default="quick")
    parser.add_argument("--release", type=Path, help="a folder that holds another `finetide`")
    parser.add_argument("--hop", action="store_true")
    options = parser.parse_args()

    environments = {"finetide": dict(os.environ)}
    if options.release:
        if not (options.release / "finetide").is_dir():
            parser.error(f"{options.release} holds no package `finetide`.")
        environments["the release"] = os.environ | {"PYTHONPATH": str(options.release.resolve())}

    rows = sets.shuffled(sets.banking77(), 0)
    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(timeout=60))
        ups = []
        for place, (name, env) in enumerate(environments.items()):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            texts = itertools.cycle(text for text, _ in rows[-500:])
            up = Up(name, folder, FIRST_PORT + 3 * place, env, http, texts)
            stack.enter_context(up.started(rows[:ROWS], options.effort))
            ups.append(up)

        for up in ups:
            up.wait_for_a_champion()
        race(ups, rows, options.rounds, options.hop)


if __name__ == "__main__":
    main()
