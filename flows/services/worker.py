"""Run as a module with a pool's name, this is its worker: Prefect's, but quick to start a run.

A run goes to a standby process, which loads its libraries beforehand: until a retraining is due,
or until that has queued its training. The worker learns of runs by Prefect's events. If one is
lost, the usual poll finds the run.
"""

import asyncio
import json
import os
import shlex
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import anyio
import httpx
from prefect.client.schemas.objects import FlowRun
from prefect.events import Event
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Scheduled
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker, ProcessWorkerResult

from finetide.system import workspace
from finetide.tasks.events import TRAINING_QUEUED
from finetide.tasks.pools import CPU_POOL, GPU_POOL, RETRAIN_FLOW, RUN_ENVIRONMENT, TRAIN_FLOW
from finetide.tasks.queueing import explain_queueing

RUN_SCHEDULED = "prefect.flow-run.Scheduled"
RUN_BEGINS = "prefect.flow-run.Pending"
STANDBY_FLOWS = {CPU_POOL: RETRAIN_FLOW, GPU_POOL: TRAIN_FLOW}  # whose runs a standby process takes
STANDBY_SECONDS = 300  # the run that it waits for may never come
CANCEL_POLL_SECONDS = 2
GRACE_SECONDS = 30  # for a training that is stopped to save its checkpoint
HAND_BACK_SECONDS = 5
RECONNECT_SECONDS = 5


class Standby:
    """At most one process that waits for a run. An idle worker has none."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._process: Process | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._lock = asyncio.Lock()

    async def warm_up(self) -> None:
        async with self._lock:
            self._process = self._waiting() or await _start_standby(self._pool)
            if self._expiry:
                self._expiry.cancel()
            self._expiry = asyncio.get_running_loop().call_later(STANDBY_SECONDS, self.dismiss)

    async def take(self) -> Process:
        """The waiting process, or else a new one."""
        async with self._lock:
            process = self._waiting() or await _start_standby(self._pool)
            self._process = None
        return process

    def dismiss(self) -> None:
        process = self._waiting()
        self._process = None
        if process:
            process.kill()

    def _waiting(self) -> Process | None:
        is_alive = self._process and self._process.returncode is None
        return self._process if is_alive else None


class Worker(ProcessWorker):
    def __init__(self, pool: str) -> None:
        # One training at a time, as a second would compete for the GPU's memory.
        super().__init__(pool, limit=1 if pool == GPU_POOL else None)
        self._pool = pool
        self._standby = Standby(pool)
        self._may_have_work = asyncio.Event()

    @classmethod
    def __dispatch_key__(cls) -> str:
        """Prefect's own class stays the one that is registered for pools of this type."""
        return "finetide"

    async def serve(self) -> None:
        helpers = [asyncio.create_task(self._listen()), asyncio.create_task(self._poll_on_demand())]
        try:
            await self.start()
        finally:
            for helper in helpers:
                helper.cancel()
            self._standby.dismiss()

    async def run(
        self, flow_run: FlowRun, configuration: ProcessJobConfiguration, task_status: Any = None
    ) -> ProcessWorkerResult:
        try:
            if suits_a_standby(configuration, self._pool):
                return await self._run_in_standby(flow_run, configuration, task_status)
            return await super().run(flow_run, configuration, task_status)
        finally:
            self._may_have_work.set()  # the next run may be queued already

    async def _run_in_standby(
        self, flow_run: FlowRun, configuration: ProcessJobConfiguration, task_status: Any
    ) -> ProcessWorkerResult:
        process = await self._standby.take()
        assert process.stdin is not None
        task_status.started(process.pid)

        try:
            await self._wait_until_due(flow_run)
            process.stdin.write(json.dumps(_own_variables(configuration)).encode())
            process.stdin.close()

            while not await _exits_within(process, CANCEL_POLL_SECONDS):
                if await self._is_unwanted(flow_run):
                    break
        finally:  # also when the worker itself is stopped
            await _stop(process)

        # Prefect marks the run as crashed unless the status is 0.
        status = 0 if await self._has_ended(flow_run) else process.returncode or 1
        return ProcessWorkerResult(status_code=status, identifier=str(process.pid))

    async def _wait_until_due(self, flow_run: FlowRun) -> None:
        """The server would make the process wait anyway, and it stops loading once it has a run."""
        try:
            await asyncio.sleep(seconds_until_due(flow_run))
        except asyncio.CancelledError:  # the worker is stopped, and leaves the run to the next one
            with anyio.move_on_after(HAND_BACK_SECONDS, shield=True), suppress(Exception):
                if not await self._is_unwanted(flow_run):
                    again: Any = Scheduled(scheduled_time=flow_run.next_scheduled_start_time)
                    await self.client.set_flow_run_state(flow_run.id, again)
            raise

    async def _is_unwanted(self, flow_run: FlowRun) -> bool:
        try:
            state: Any = (await self.client.read_flow_run(flow_run.id)).state
        except ObjectNotFound:  # a person has deleted it
            return True
        except httpx.HTTPError:  # the run goes on while the server is away
            return False
        return bool(state.is_cancelling() or state.is_cancelled())

    async def _has_ended(self, flow_run: FlowRun) -> bool:
        """Whether a run whose process is gone has a final state. A cancelled one is given it."""
        with suppress(ObjectNotFound, httpx.HTTPError):
            state: Any = (await self.client.read_flow_run(flow_run.id)).state
            if state.is_cancelling():
                await self.client.set_flow_run_state(flow_run.id, Cancelled())
                return True
            return bool(state.is_final())
        return False

    async def _listen(self) -> None:
        while True:
            names = [RUN_SCHEDULED] if self._pool == CPU_POOL else [RUN_BEGINS, TRAINING_QUEUED]
            wanted = EventFilter(event=EventNameFilter(name=names))
            with suppress(Exception):  # the server is away, or a proxy lets no websocket through
                async with get_events_subscriber(wanted, reconnection_attempts=0) as subscriber:
                    self._may_have_work.set()  # an event may have been missed
                    async for event in subscriber:
                        await self._heed(event)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _heed(self, event: Event) -> None:
        flow = event.resource_in_role.get("flow")
        if event.event != RUN_BEGINS:
            self._may_have_work.set()
        elif flow and flow.name == RETRAIN_FLOW:
            await self._standby.warm_up()

    async def _poll_on_demand(self) -> None:
        while await self._may_have_work.wait():
            self._may_have_work.clear()
            with suppress(Exception):  # the usual poll meets the same fault, and reports it
                await self.get_and_submit_flow_runs()


def seconds_until_due(flow_run: FlowRun) -> float:
    """A worker takes a run some seconds early. Its clock may be far behind the server's."""
    now = datetime.now(UTC)
    seconds = ((flow_run.next_scheduled_start_time or now) - now).total_seconds()
    return min(max(seconds, 0), get_current_settings().worker.prefetch_seconds)


def suits_a_standby(configuration: ProcessJobConfiguration, pool: str) -> bool:
    """Whether a standby process can serve as the one that a run asks for.

    It cannot if an operator has set job variables. Libraries read their settings as they load.
    """
    return (
        configuration.env.get("PREFECT__FLOW_NAME") == STANDBY_FLOWS[pool]
        and shlex.split(configuration.command or "") == [sys.executable, "-m", "prefect.engine"]
        and configuration.working_dir is None
        and configuration.stream_output
        and all(name.startswith("PREFECT__") for name in _own_variables(configuration))
    )


def _own_variables(configuration: ProcessJobConfiguration) -> dict[str, str]:
    """The part of a run's environment that a standby process lacks."""
    shared = _standby_environment()
    return {
        name: value or "" for name, value in configuration.env.items() if shared.get(name) != value
    }


def _standby_environment() -> dict[str, str]:
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    return os.environ | settings | RUN_ENVIRONMENT


async def _start_standby(pool: str) -> Process:
    # As with Prefect's own processes, its folder holds nothing that a bare name could mean.
    folder = workspace.home() / "standby"
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-P", "-m", "finetide.flows.services.standby", pool]
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, env=_standby_environment(), cwd=folder
    )


async def _exits_within(process: Process, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), seconds)
    return process.returncode is not None


async def _stop(process: Process) -> None:
    with suppress(ProcessLookupError):  # it has ended by itself
        process.terminate()
        if not await _exits_within(process, GRACE_SECONDS):
            process.kill()
    await process.wait()


async def main(pool: str) -> None:
    explain_queueing()
    serving = asyncio.create_task(Worker(pool).serve())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
