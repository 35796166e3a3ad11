"""Scoring many rows: the rate, the memory at ten times the rows, and the gain from Dask's workers.

The texts are Banking77's, each made distinct by a number. A rate is the further rows of the larger
run over its further time, so that starting counts for nothing. Memory is the peak of the command's
own process, without Prefect's server.
"""

import argparse
import csv
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count, cycle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness import Finished, finetide, in_fresh_process, timed_command, workspace
from sets import banking77, shuffled, write_csv

LABELS = 1000
WAYS = ("table", "folder", "csv", "jsonl", "parquet")
_outputs = count()


def write_inputs(folder: Path, size: int) -> None:
    texts = cycle(text for text, _ in banking77())
    rows = [(number, f"{next(texts)} {number}") for number in range(size)]
    with (folder / f"{size}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *rows])
    with (folder / f"{size}.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"id": number, "text": text}) + "\n" for number, text in rows)
    columns = {"id": range(size), "text": [text for _, text in rows]}
    pq.write_table(pa.table(columns), folder / f"{size}.parquet")
    with closing(sqlite3.connect(folder / f"{size}.db")) as connection, connection:
        connection.execute("CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT)")
        connection.executemany("INSERT INTO texts VALUES (?, ?)", rows)


def predict(model: str, folder: Path, size: int, way: str, *flags: str) -> Finished:
    """Score the rows into a new place."""
    output = folder / f"answers{next(_outputs)}"
    if way == "table":
        places = [folder / f"{size}.db", "--output", f"{output}.db", "--output-table=answers"]
    elif way == "folder":
        places = [folder / f"{size}.csv", "--output", output]
    else:
        places = [folder / f"{size}.{way}", "--output", f"{output}.{way}"]
        return without_json("predict", model, "--input", *places)

    finished = timed_command("predict", model, "--input", *places, "--id=id", *flags)
    assert finished.result["scored"] == size
    return finished


def without_json(*arguments: object) -> Finished:
    """With `--json`, a file's answers would all be held in order to be printed."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "finetide", *map(str, arguments)]
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds = time.perf_counter() - started
    return Finished(None, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024)


def rate(few: Finished, many: Finished, rows: int) -> float:
    return 9 * rows / (many.seconds - few.seconds)


@contextmanager
def cluster(workers: int) -> Iterator[str]:
    """The address of a scheduler with so many worker processes, each of one thread."""
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as started:
        yield started.scheduler_address


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="of the smaller run")
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=WAYS)
    parser.add_argument("--workers", nargs="*", type=int, default=[1, 2])
    parser.add_argument("--model", default="auto", help="the encoder")
    arguments = parser.parse_args()
    rows = arguments.rows
    sizes = (rows, 10 * rows)

    with workspace() as folder:
        labels = write_csv(folder / "banking.csv", shuffled(banking77(), 0)[:LABELS])
        finetide("run", labels, "--effort=quick", "--model", arguments.model)
        for size in sizes:  # elsewhere, as a child's peak memory is never less than its parent's
            in_fresh_process(write_inputs, folder, size)

        for way in arguments.ways:
            few, many = (predict("banking", folder, size, way) for size in sizes)
            print(
                f"{way}: {rate(few, many, rows):,.0f} rows/s; {few.peak_mb} MB for {rows:,} rows, "
                f"{many.peak_mb} MB for ten times those: {many.peak_mb / few.peak_mb:.2f} times",
                flush=True,
            )

        for workers in arguments.workers:
            with cluster(workers) as address:
                flag = f"--cluster={address}"
                predict("banking", folder, rows, "table", flag)  # the workers load the model
                few, many = (predict("banking", folder, size, "table", flag) for size in sizes)
            speed = rate(few, many, rows)
            own_seconds = (many.processor_seconds - few.processor_seconds) / (9 * rows)
            print(
                f"{workers} of Dask's workers: {speed:,.0f} rows/s, or 100 million rows in "
                f"{1e8 / speed / 3600:,.1f} hours. The run's own process takes "
                f"{own_seconds * 1e6:,.0f} µs a row",
                flush=True,
            )


if __name__ == "__main__":
    main()
