"""Scoring parts on a Dask cluster, through Prefect's task runner for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import httpx
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL
from prefect.states import Completed, Failed

from finetide.errors import Unavailable, UserError
from finetide.steps.context import Context
from finetide.steps.scoring import PinnedModel, StagedPart, score_part
from finetide.store.store import Ref, Store
from finetide.system.text import without_secrets
from finetide.tasks import withholding
from finetide.tasks.context import Tasks, retried_task

CONNECT_SECONDS = 10
PARTS_PER_THREAD = 2  # under way at once, so that a worker never waits for its next

log = logging.getLogger(__name__)


def require_dask() -> None:
    try:
        import prefect_dask  # noqa: F401
    except ImportError as error:
        raise UserError("A cluster needs Dask. Run: pip install 'finetide[dask]'") from error


@dataclass(frozen=True)
class Cluster:
    context: Tasks
    runner: Any  # Prefect's DaskTaskRunner

    def check_workers(self, model: PinnedModel) -> None:
        """Stop now at what would fail every part. The model is in the store by then."""
        own = (version("finetide"), self.context.store.location, PREFECT_API_URL.value())
        found = self.runner.client.run(_what_a_worker_lacks, *own, model.place, on_error="return")
        for address, lack in found.items():
            if isinstance(lack, Exception):
                lack = f"cannot be used ({lack!r}). Install finetide {own[0]} with [dask] on it."
            if lack:
                raise UserError(f"The Dask worker {address} {lack}")
        if not found:
            log.warning("The Dask cluster has no worker yet. The run waits for one.")

    def score(self, parts: Iterable[StagedPart]) -> Iterator[tuple[StagedPart, Ref]]:
        """Each part's answers, in the parts' order. Only a few are taken ahead of that."""
        context = self.context
        task = retried_task(_score, "score-part", score_part.__doc__, context.is_deployed)
        shared = {"location": context.store.location, "withholds": withholding.is_on()}

        under_way: deque[tuple[StagedPart, Any]] = deque()
        for part in parts:
            with _without_parameters():
                under_way.append((part, self.runner.submit(task, shared | {"part": part})))
            threads = sum(self.runner.client.nthreads().values())  # workers come and go
            while len(under_way) >= PARTS_PER_THREAD * max(threads, 1):
                yield _finished(*under_way.popleft())
        while under_way:
            yield _finished(*under_way.popleft())


@contextmanager
def connected_cluster(context: Tasks, address: str) -> Iterator[Cluster]:
    from prefect_dask.task_runners import DaskTaskRunner

    shown = without_secrets(address)
    with DaskTaskRunner(address=address, client_kwargs={"timeout": CONNECT_SECONDS}) as runner:
        try:
            runner.client  # noqa: B018  (it connects when it is first asked for)
        except OSError as error:
            raise Unavailable(
                f"The Dask scheduler at {shown} does not answer. Start it, or check the address."
            ) from error
        except (ValueError, TypeError) as error:
            raise UserError(
                f"The Dask scheduler at {shown} cannot be used: {error}. "
                "Give an address such as tcp://scheduler:8786."
            ) from error

        runner.client.run(_send_reports, on_error="ignore")  # those that a killed run has left
        yield Cluster(context, runner)
        runner.client.run(_send_reports, on_error="ignore")


def _finished(part: StagedPart, future: Any) -> tuple[StagedPart, Ref]:
    from distributed import KilledWorker

    try:
        [scored] = withholding.with_errors_restored(future.result)
    except KilledWorker as error:
        raise Unavailable(
            "Several Dask workers died on one part. Memory is the usual cause: give them more, "
            "or lower predict.part_rows. The answers that were written are kept."
        ) from error
    except CancelledError as error:
        raise Unavailable(
            "The Dask scheduler went away. Run again: the answers that were written are kept."
        ) from error
    return part, scored


@contextmanager
def _without_parameters() -> Iterator[None]:
    """Prefect sends a run's parameters with each task, and they may hold a database's password."""
    run: Any = FlowRunContext.get()
    with run.model_copy(update={"parameters": {}}):
        yield


def _score(part: StagedPart, location: str, withholds: bool) -> Any:
    """What a worker does for a part."""
    context = Context(Store(location))
    with withholding.applied(withholds):
        try:
            scored = score_part(context, part)
        except UserError as mistake:
            return Failed(message=withholding.message(mistake), data=mistake)
    for output in (part.rows, scored):
        context.store.drop_copy(output)
    return Completed(name="Completed" if context.store.builds else "Cached", data=[scored])


async def _send_reports() -> None:
    """Have a worker send its tasks' states and logs, while a temporary server is still there.

    That also ends the sender of states, which would keep the first server's address for good.
    """
    for sender in (EventsWorker, APILogWorker):
        await asyncio.to_thread(sender.drain_all, timeout=CONNECT_SECONDS)


def _what_a_worker_lacks(release: str, location: str, prefect_url: str, model: Ref) -> str | None:
    if version("finetide") != release:
        return f"has finetide {version('finetide')}. Install {release} on it, as here."
    if not Store(location).find(model.step, model.key):
        return (
            f"does not see the store {without_secrets(location)}. "
            "Set FINETIDE_STORE to a bucket, or to a folder that all machines have at one path."
        )
    try:
        httpx.get(f"{prefect_url}/health", timeout=CONNECT_SECONDS)
    except httpx.TransportError:
        return (
            f"cannot reach the Prefect server at {without_secrets(prefect_url)}. "
            "Set PREFECT_API_URL to an address that all machines reach."
        )
    return None
