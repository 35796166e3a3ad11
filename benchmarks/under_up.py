"""A `quick` retraining under `finetide up` after 5% new rows, and the server's latency meanwhile.

The rows are 600 of Banking77, so it needs FINETIDE_TEST_DATA. The SVM on them is the peer.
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

import sets
from finetide.system.processes import running
from real_text import svm

PORT, ROWS, IDLE_SECONDS, PATIENCE = 18744, 600, 20, 900
CONFIG = f"name: timed\neffort: quick\ndata: {{source: rows}}\nserve: {{port: {PORT + 2}}}\n"


def measure(http: httpx.Client, folder: Path, rows: list[sets.Row], rounds: int) -> None:
    texts = itertools.cycle(text for text, _ in rows[-500:])

    def runs(*states: str) -> list[dict]:
        wanted = {"flow_runs": {"state": {"type": {"any_": states}}}, "sort": "START_TIME_ASC"}
        url = f"http://127.0.0.1:{PORT}/api/flow_runs/filter"
        auth = "finetide", (folder / "home/secret").read_text().strip()
        return http.post(url, json=wanted, auth=auth).raise_for_status().json()

    def ask() -> float:
        body, url = {"texts": [next(texts)]}, f"http://127.0.0.1:{PORT + 2}/predict"
        return http.post(url, json=body).raise_for_status().elapsed.total_seconds()

    def wait_for(condition: Callable[[], object]) -> None:
        for _ in range(PATIENCE):
            with suppress(httpx.HTTPError):
                if condition():
                    return
            time.sleep(1)
        sys.exit("`finetide up` did not get there.")

    def slowest(is_over: Callable[[], object]) -> float:
        """The 99th percentile in ms, at about ten requests a second."""
        times = []
        while len(times) % 10 or not (is_over() or len(times) > 10 * PATIENCE):
            times.append(ask())
            time.sleep(0.1)
        return 1000 * np.quantile(times, 0.99)

    wait_for(lambda: ask() and runs("COMPLETED"))
    for done in range(1, rounds + 1):
        end = time.monotonic() + IDLE_SECONDS
        idle = slowest(lambda end=end: time.monotonic() > end)
        size = ROWS + done * ROWS // 20
        sets.write_csv(folder / f"rows/{done}.csv", rows[size - ROWS // 20 : size])
        wait_for(lambda: runs("PENDING", "RUNNING"))
        started = time.monotonic()
        busy = slowest(lambda done=done: len(runs("COMPLETED")) > done)
        whole, flow = time.monotonic() - started, runs("COMPLETED")[-1]["total_run_time"]
        started = time.monotonic()
        svm("banking77", rows[:size], ["warm"])
        print(
            f"{whole:.0f} s from the worker's taking it, of which the flow {flow:.0f} s; the SVM "
            f"{time.monotonic() - started:.1f} s. The 99th percentile is {busy:.0f} ms, "
            f"{busy / idle:.1f} times the idle {idle:.0f} ms.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options, rows = parser.parse_args(), sets.shuffled(sets.banking77(), 0)
    with tempfile.TemporaryDirectory() as scratch, httpx.Client(timeout=60) as http:
        sets.write_csv(Path(scratch, "rows/0.csv"), rows[:ROWS])
        (config := Path(scratch, "timed.yaml")).write_text(CONFIG)
        command = [sys.executable, "-Pm", "finetide", "up", str(config), f"--port={PORT}"]
        env = os.environ | {"FINETIDE_HOME": f"{scratch}/home"}
        with running(command, 60, env=env, stdout=subprocess.DEVNULL):
            measure(http, Path(scratch), rows, options.rounds)


if __name__ == "__main__":
    main()
