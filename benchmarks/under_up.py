"""A retraining under `finetide up` after 5% new rows, and the server's latency meanwhile.

The rows are 600 of Banking77, so it needs FINETIDE_TEST_DATA. The SVM on them is the peer.

The hop is what training on the gpu pool costs. A second workspace does each retraining again with
`finetide run`, which trains in its own process. It has the same Prefect server and the same load of
requests, and the hop is the difference between the two flows' times.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import yaml

import sets
from finetide.system.processes import running
from real_text import svm

FINETIDE = [sys.executable, "-Pm", "finetide"]
PREFECT_PORT = 18744
MODEL_PORT = 18746
API = f"http://127.0.0.1:{PREFECT_PORT}/api"
ROWS = 600
NEW_ROWS = ROWS // 20
IDLE_SECONDS = 20
PATIENCE_SECONDS = 900


class Bench:
    def __init__(self, http: httpx.Client, folder: Path, rows: list[sets.Row]) -> None:
        self.http = http
        self.folder = folder
        self.rows = rows
        self.texts = itertools.cycle(text for text, _ in rows[-500:])

    def secret(self) -> str:
        return (self.folder / "home/secret").read_text().strip()

    def runs(self, flow: str, *states: str) -> list[dict]:
        query = {
            "flows": {"name": {"any_": [f"finetide-{flow}"]}},
            "flow_runs": {"state": {"type": {"any_": states}}},
            "sort": "START_TIME_ASC",
        }
        auth = ("finetide", self.secret())
        response = self.http.post(f"{API}/flow_runs/filter", json=query, auth=auth)
        return response.raise_for_status().json()

    def flow_seconds(self, flow: str) -> float:
        return self.runs(flow, "COMPLETED")[-1]["total_run_time"]

    def ask(self) -> float:
        """The seconds that the model's server takes to answer one text."""
        url = f"http://127.0.0.1:{MODEL_PORT}/predict"
        response = self.http.post(url, json={"texts": [next(self.texts)]})
        return response.raise_for_status().elapsed.total_seconds()

    def latency_until(self, is_over: Callable[[], object]) -> float:
        """The 99th percentile in ms, at about ten requests a second."""
        times = []
        for _ in range(PATIENCE_SECONDS):
            for _ in range(10):
                times.append(self.ask())
                time.sleep(0.1)
            if is_over():
                return 1000 * np.quantile(times, 0.99)
        sys.exit("The run did not end.")

    def run_directly(self) -> float:
        """The seconds of the flow in the second workspace."""
        env = os.environ | {
            "FINETIDE_HOME": str(self.folder / "direct"),
            "PREFECT_API_URL": API,
            "PREFECT_API_AUTH_STRING": f"finetide:{self.secret()}",
        }
        command = [*FINETIDE, "run", str(self.folder / "timed.yaml")]
        with running(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            self.latency_until(lambda: not run.is_running)
        if run.process.returncode:
            sys.exit("`finetide run` failed.")
        return self.flow_seconds("run")

    def retrain(self, number: int) -> None:
        end_of_idling = time.monotonic() + IDLE_SECONDS
        idle = self.latency_until(lambda: time.monotonic() > end_of_idling)

        size = ROWS + number * NEW_ROWS
        sets.write_csv(self.folder / f"rows/{number}.csv", self.rows[size - NEW_ROWS : size])
        wait_for(lambda: self.runs("retrain", "PENDING", "RUNNING"))
        started = time.monotonic()
        busy = self.latency_until(lambda: len(self.runs("retrain", "COMPLETED")) > number)
        whole = time.monotonic() - started

        flow = self.flow_seconds("retrain")
        hop = flow - self.run_directly()
        pooled = len(self.runs("train", "COMPLETED"))

        started = time.monotonic()
        svm("banking77", self.rows[:size], ["warm"])
        print(
            f"{whole:.0f} s from the worker's taking it, of which the flow {flow:.0f} s; the SVM "
            f"{time.monotonic() - started:.1f} s. The 99th percentile is {busy:.0f} ms, "
            f"{busy / idle:.1f} times the idle {idle:.0f} ms. The hop is {hop:.1f} s, with "
            f"{pooled} trainings on the gpu pool so far.",
            flush=True,
        )


def wait_for(condition: Callable[[], object]) -> None:
    for _ in range(PATIENCE_SECONDS):
        with suppress(httpx.HTTPError):
            if condition():
                return
        time.sleep(1)
    sys.exit("`finetide up` did not get there.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--effort", choices=["quick", "standard"], default="quick")
    options = parser.parse_args()

    rows = sets.shuffled(sets.banking77(), 0)
    settings = {
        "name": "timed",
        "effort": options.effort,
        "data": {"source": "rows"},
        "serve": {"port": MODEL_PORT},
    }
    with tempfile.TemporaryDirectory() as scratch, httpx.Client(timeout=60) as http:
        sets.write_csv(Path(scratch, "rows/0.csv"), rows[:ROWS])
        config = Path(scratch, "timed.yaml")
        config.write_text(yaml.safe_dump(settings))

        command = [*FINETIDE, "up", str(config), f"--port={PREFECT_PORT}"]
        env = os.environ | {"FINETIDE_HOME": f"{scratch}/home"}
        with running(command, 60, env=env, stdout=subprocess.DEVNULL):
            bench = Bench(http, Path(scratch), rows)
            wait_for(lambda: bench.ask() and bench.runs("retrain", "COMPLETED"))
            bench.run_directly()
            for number in range(1, options.rounds + 1):
                bench.retrain(number)


if __name__ == "__main__":
    main()
