"""`finetide serve` against `mlflow models serve`, on one registered model; then swaps and memory.

NAME is a model for single texts in the workspace. The swaps need it to have a second version. The
texts are Banking77's test rows, so it needs FINETIDE_TEST_DATA. Clients and servers share this
machine, and it takes about two minutes.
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
from dataclasses import astuple, dataclass
from pathlib import Path

import aiohttp
import numpy as np
import psutil

import harness  # noqa: F401  (turns telemetry off)
from finetide.registry import champion
from finetide.registry.versions import Registry
from finetide.system.processes import Child, running
from finetide.system.resources import usable_cores
from sets import banking77

PORT = 18734
CLIENTS = 16
CROWDED_SECONDS = 4  # of a measurement with all clients
ALONE_SECONDS = 1  # of one with a single client
FREEING_SECONDS = 2.5  # after a swap, until the old model is freed
ROUNDS = 3
SWAPS = 4  # an even number, so that the champion ends as it began
TEXTS = [text for text, _ in banking77("test")]
TEXTS = [TEXTS[n * 997 % len(TEXTS)] for n in range(len(TEXTS))]  # the file is sorted by intent


@dataclass(frozen=True)
class Server:
    http: aiohttp.ClientSession
    child: Child

    @property
    def megabytes(self) -> int:
        return psutil.Process(self.child.process.pid).memory_info().rss // 2**20

    @property
    def processor_seconds(self) -> float:
        """So far, with its workers'."""
        parent = psutil.Process(self.child.process.pid)
        spent = [process.cpu_times() for process in [parent, *parent.children(recursive=True)]]
        return sum(times.user + times.system for times in spent)


@dataclass(frozen=True)
class Figures:
    rate: float  # requests a second, with all clients
    cost: float  # the server's processor seconds for each of those
    latency: float  # the median seconds, with one client


@asynccontextmanager
async def started(command: list[str], port: int):
    env = dict(os.environ)
    if "mlflow" in command:
        env["MLFLOW_TRACKING_URI"] = Registry().uri
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running([sys.executable, "-m", *command, f"--port={port}"], env=env, **quiet) as child:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            while not await answers(http):
                if not child.is_running:
                    sys.exit(f"`{' '.join(command)}` ended at once. Run it to see why.")
                await asyncio.sleep(0.1)
            yield Server(http, child)


async def answers(http) -> bool:
    with suppress(aiohttp.ClientError):
        async with http.get("/ping") as reply:
            return reply.ok
    return False


async def load(http, clients: int, goes_on: Callable[[int], bool], seen=None) -> list[float]:
    """Each request's seconds. `seen` counts the answers by status and version."""
    texts = itertools.cycle(TEXTS)
    times = []

    async def client() -> None:
        while goes_on(len(times)):
            body = {"dataframe_records": [{"text": next(texts)}]}
            start = time.perf_counter()
            async with http.post("/invocations", json=body, raise_for_status=seen is None) as reply:
                answer = await reply.json()
            times.append(time.perf_counter() - start)
            if seen is not None:
                seen[reply.status, answer.get("version")] += 1

    await asyncio.gather(*(client() for _ in range(clients)))
    return times


async def turn(server: Server) -> Figures:
    spent_before = server.processor_seconds
    start = time.perf_counter()
    crowded = await load(server.http, CLIENTS, for_seconds(CROWDED_SECONDS))
    rate = len(crowded) / (time.perf_counter() - start)
    cost = (server.processor_seconds - spent_before) / len(crowded)

    alone = await load(server.http, 1, for_seconds(ALONE_SECONDS))
    return Figures(rate, cost, statistics.median(alone))


def for_seconds(seconds: float) -> Callable[[int], bool]:
    end = time.perf_counter() + seconds
    return lambda _: time.perf_counter() < end


async def race(servers: dict[str, Server]) -> dict[str, Figures]:
    """Each server's median figures. They take turns, so that a slow spell slows all alike."""
    for server in servers.values():
        await load(server.http, CLIENTS, lambda done: done < 100)

    turns = {title: [] for title in servers}
    for _ in range(ROUNDS):
        for title, server in servers.items():
            turns[title].append(astuple(await turn(server)))
    return {title: Figures(*np.median(rounds, axis=0)) for title, rounds in turns.items()}


async def compare(name: str, own: Server) -> Figures:
    """Print how each server does, and give finetide's figures."""
    stock = ["mlflow", "models", "serve", f"-mmodels:/{name}@champion", "--env-manager=local"]
    workers = usable_cores()
    async with (
        started(stock, PORT + 1) as single,
        started([*stock, f"--workers={workers}"], PORT + 2) as several,
    ):
        servers = {"finetide": own, "MLflow": single, f"MLflow, {workers} workers": several}
        results = await race(servers)

    ours = results["finetide"]
    for title, theirs in results.items():
        print(
            f"{title}: {theirs.rate:.0f} requests a second at {1000 * theirs.cost:.1f} processor "
            f"ms each, and {1000 * theirs.latency:.1f} ms for one client; finetide has "
            f"{ours.rate / theirs.rate:.2f} times the rate and "
            f"{ours.latency / theirs.latency:.2f} times the latency",
            flush=True,
        )
    return ours


async def endure(name: str, server: Server, requests: int) -> None:
    """Promote another version and roll it back, again and again, while the clients go on."""
    registry = Registry()
    others = [version for version in registry.versions(name) if version != registry.get(name)]
    if not others:
        print(f"No swaps, as {name} has only one version.")
        return

    seen = Counter()
    memory = []
    delays = []
    traffic = asyncio.create_task(load(server.http, CLIENTS, lambda _: len(memory) <= SWAPS, seen))
    for swap in range(SWAPS + 1):
        while seen.total() < requests * (swap + 1) / (SWAPS + 1):
            await asyncio.sleep(0.2)
        memory.append(server.megabytes)
        if swap == SWAPS:
            break

        if swap % 2:
            version = await asyncio.to_thread(champion.rollback, registry, name)
        else:
            number = str(others[-1].version)
            version = await asyncio.to_thread(champion.promote, registry, name, number)
        start = time.perf_counter()
        before = seen[200, version.version]
        while seen[200, version.version] == before:
            await asyncio.sleep(0.05)
        delays.append(time.perf_counter() - start)
        await asyncio.sleep(FREEING_SECONDS)
    await traffic
    failed = sum(count for (status, _), count in seen.items() if status != 200)
    print(
        f"{seen.total():,} requests, {failed} failed; MB before each swap and at the end: {memory}"
    )
    print(f"Seconds until a swap showed: {' '.join(f'{delay:.1f}' for delay in delays)}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument(
        "--requests", type=int, default=4000, help="during the swaps; 0 leaves those out"
    )
    options = parser.parse_args()
    start = time.perf_counter()
    async with started(["finetide", "serve", options.name], PORT) as server:
        print(f"Ready in {time.perf_counter() - start:.1f} s, with {server.megabytes} MB")
        async with server.http.get("/health") as reply:
            print(await reply.json(), flush=True)

        alone = await compare(options.name, server)
        with running([sys.executable, "-c", "while True: pass"]):
            beside = await turn(server)
        slowdown = alone.rate / beside.rate
        print(f"Beside a busy process {slowdown:.2f} times as long; {server.megabytes} MB")
        if options.requests:
            await endure(options.name, server, options.requests)


if __name__ == "__main__":
    asyncio.run(main())
