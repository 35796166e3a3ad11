"""Runs contenders in turn, each in a fresh process, and compares them within the same run."""

import json
import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from finetide.system.environment import NO_TELEMETRY, QUIET, set_defaults

set_defaults(NO_TELEMETRY | QUIET | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"})

T = TypeVar("T")
MODELS = {
    "small": "google/bert_uncased_L-2_H-128_A-2",
    "minilm": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
    "base": "google-bert/bert-base-uncased",
}


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_mb: float


@dataclass(frozen=True)
class Finished:
    """What a whole process of finetide printed, and what it cost."""

    result: Any
    seconds: float
    processor_seconds: float
    peak_mb: int  # never less than that of the process which started it


@contextmanager
def workspace(kept: str | None = None) -> Iterator[Path]:
    """Give a scratch folder. The workspace lies in it, unless one is to be kept."""
    with TemporaryDirectory() as scratch:
        os.environ["FINETIDE_HOME"] = kept or f"{scratch}/home"
        yield Path(scratch)


def finetide(*arguments: object) -> dict:
    """Run a command, and give its JSON."""
    return timed_command(*arguments).result


def timed_command(*arguments: object, python_path: str | None = None) -> Finished:
    """Run a command as a whole process. `python_path` may hold another release."""
    command = [sys.executable, "-m", "finetide", *map(str, arguments), "--json"]
    return timed(command, os.environ | ({"PYTHONPATH": python_path} if python_path else {}))


def timed(command: list[str], environment: dict[str, str] | None = None) -> Finished:
    """Run any program that prints JSON."""
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command, output)

    return Finished(
        result=json.loads(output),
        seconds=time.perf_counter() - started,
        processor_seconds=usage.ru_utime + usage.ru_stime,
        peak_mb=usage.ru_maxrss // 1024,
    )


def in_fresh_process(work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def race(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, Result]:
    """Each contender returns the seconds of its timed part. The median round counts."""
    print(f"{platform.machine()}, median of {rounds} rounds", flush=True)
    runs: dict[str, list[Result]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(in_fresh_process(_measure, contender))
    results = {}
    for name, measured in runs.items():
        times = [run.seconds for run in measured]
        results[name] = Result(statistics.median(times), max(run.peak_mb for run in measured))
        spread = " ".join(f"{seconds:.1f}" for seconds in times)
        print(f"  {name}: {spread} s, peak {results[name].peak_mb:,.0f} MB", flush=True)
    return results


def relay(contenders: dict[str, Callable[[Callable[[], None]], None]]) -> dict[str, Result]:
    """Like `race`, but in short turns, so that a machine whose speed wanders slows all alike.

    Each contender calls the function it is given when it has warmed up, and after each turn.
    """
    context = multiprocessing.get_context("spawn")
    lines = {}
    for name, contender in contenders.items():
        lines[name], far_end = context.Pipe()
        context.Process(target=_take_turns, args=(contender, far_end), daemon=True).start()
        far_end.close()
        lines[name].recv()

    results = {}
    while len(results) < len(lines):
        for name in [name for name in lines if name not in results]:
            lines[name].send("go")
            result = lines[name].recv()
            if result:
                results[name] = result
    for name, result in results.items():
        print(f"  {name}: {result.seconds:.1f} s, peak {result.peak_mb:,.0f} MB", flush=True)
    return results


def _take_turns(contender: Callable[[Callable[[], None]], None], line: Connection) -> None:
    times = []

    def hand_over() -> None:
        times.append(time.perf_counter())
        time.sleep(0.02)  # until its threads have stopped spinning
        line.send(None)
        line.recv()
        times.append(time.perf_counter())

    def timed() -> float:
        contender(hand_over)
        return sum(end - start for start, end in zip(times[1::2], times[2::2], strict=False))

    line.send(_measure(timed))


def compare(results: dict[str, Result], rows: int) -> None:
    own = results["finetide"]
    for name, result in results.items():
        print(
            f"  {name}: {rows / result.seconds:,.1f} rows/s; finetide has "
            f"{result.seconds / own.seconds:.2f} times the speed "
            f"and {own.peak_mb / result.peak_mb:.2f} times the memory",
            flush=True,
        )


def _measure(contender: Callable[[], float]) -> Result:
    seconds = contender()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return Result(seconds, torch.cuda.max_memory_allocated() / 2**20)
    return Result(seconds, peak_megabytes())


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
