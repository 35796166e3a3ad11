"""`finetide serve` against `mlflow models serve`, on one registered model; then swaps and memory.

NAME is a model for single texts in the workspace, with two versions for the swaps. The texts are
Banking77's test rows, so it needs FINETIDE_TEST_DATA. Clients and server share this machine.
"""

import argparse
import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import numpy as np
import psutil

import harness  # noqa: F401  (turns telemetry off)
from finetide.registry import champion
from finetide.registry.versions import Registry
from finetide.system.processes import running
from sets import banking77

PORT = 18734
CLIENTS = 16
SECONDS = 5  # of each measurement
ROUNDS = 3
SWAPS = 10
TEXTS = [text for text, _ in banking77("test")]
TEXTS = [TEXTS[n * 997 % len(TEXTS)] for n in range(len(TEXTS))]  # the file is sorted by intent


@asynccontextmanager
async def server(command: list[str], port: int):
    env = dict(os.environ)
    if "mlflow" in command:
        env["MLFLOW_TRACKING_URI"] = Registry().uri
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running([sys.executable, "-m", *command, f"--port={port}"], env=env, **quiet) as child:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            while child.is_running:
                with suppress(aiohttp.ClientError):
                    async with http.get("/ping", raise_for_status=True):
                        break
                await asyncio.sleep(0.1)
            yield http, child


async def load(http, clients: int, goes_on: Callable[[int], bool], seen=None) -> list[float]:
    """Each request's seconds. `seen` counts the answers by status and version."""
    texts = itertools.cycle(TEXTS)
    times = []

    async def client() -> None:
        while goes_on(len(times)):
            body = {"dataframe_records": [{"text": next(texts)}]}
            started = time.perf_counter()
            async with http.post("/invocations", json=body, raise_for_status=seen is None) as reply:
                answer = await reply.json()
            times.append(time.perf_counter() - started)
            if seen is not None:
                seen[reply.status, answer.get("version")] += 1

    await asyncio.gather(*(client() for _ in range(clients)))
    return times


async def turn(http) -> tuple[float, float]:
    """Requests a second with many clients, and the median seconds with one."""

    async def timed(clients: int) -> tuple[list[float], float]:
        started = time.perf_counter()
        times = await load(http, clients, lambda _: time.perf_counter() < started + SECONDS)
        return times, time.perf_counter() - started

    crowded, seconds = await timed(CLIENTS)
    alone, _ = await timed(1)
    return len(crowded) / seconds, statistics.median(alone)


def megabytes(child) -> int:
    return psutil.Process(child.process.pid).memory_info().rss // 2**20


async def compare(name: str, own) -> None:
    stock = ["mlflow", "models", "serve", f"-mmodels:/{name}@champion", "--env-manager=local"]
    workers = os.cpu_count()
    async with (
        server(stock, PORT + 1) as (single, _),
        server([*stock, f"--workers={workers}"], PORT + 2) as (several, _),
    ):
        servers = {"finetide": own, "MLflow": single, f"MLflow, {workers} workers": several}
        for http in servers.values():
            await load(http, CLIENTS, lambda done: done < 200)
        turns = {title: [] for title in servers}
        for _ in range(ROUNDS):
            for title, http in servers.items():
                turns[title].append(await turn(http))

    medians = {title: np.median(figures, axis=0) for title, figures in turns.items()}
    own_rate, own_latency = medians["finetide"]
    for title, (rate, latency) in medians.items():
        print(
            f"{title}: {rate:.0f} requests a second, {1000 * latency:.1f} ms; finetide has "
            f"{own_rate / rate:.2f} times the rate and {own_latency / latency:.2f} times "
            "the latency",
            flush=True,
        )


async def endure(name: str, http, child, requests: int, swaps: int) -> None:
    registry = Registry()
    seen = Counter()
    memory = []
    delays = []
    first = registry.get(name).version
    other = next(v.version for v in reversed(registry.versions(name)) if v.version != first)
    traffic = asyncio.create_task(load(http, CLIENTS, lambda _: len(memory) <= swaps, seen))
    for swap in range(swaps + 1):
        while seen.total() < requests * (swap + 1) / (swaps + 1):
            await asyncio.sleep(0.2)
        memory.append(megabytes(child))
        if swap == swaps:
            break

        if swap % 2:
            version = await asyncio.to_thread(champion.rollback, registry, name)
        else:
            version = await asyncio.to_thread(champion.promote, registry, name, str(other))
        started = time.perf_counter()
        before = seen[200, version.version]
        while seen[200, version.version] == before:
            await asyncio.sleep(0.05)
        delays.append(time.perf_counter() - started)
        await asyncio.sleep(SECONDS)  # until the old model is freed
    await traffic
    failed = sum(count for (status, _), count in seen.items() if status != 200)
    print(
        f"{seen.total():,} requests, {failed} failed; MB before each swap and at the end: {memory}"
    )
    print(f"Seconds until a swap showed: {' '.join(f'{delay:.1f}' for delay in delays)}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--requests", type=int, default=50_000, help="0 leaves out the swaps")
    options = parser.parse_args()
    started = time.perf_counter()
    async with server(["finetide", "serve", options.name], PORT) as (http, child):
        print(f"Ready in {time.perf_counter() - started:.1f} s, with {megabytes(child)} MB")
        async with http.get("/health") as reply:
            print(await reply.json(), flush=True)
        await compare(options.name, http)
        alone, _ = await turn(http)
        with running([sys.executable, "-c", "while True: pass"]):
            beside, _ = await turn(http)
        print(f"Beside a busy process {alone / beside:.2f} times as long; {megabytes(child)} MB")
        if options.requests:
            await endure(options.name, http, child, options.requests, SWAPS)


if __name__ == "__main__":
    asyncio.run(main())
