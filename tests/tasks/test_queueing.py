import asyncio
import logging
import uuid
from unittest.mock import AsyncMock, Mock

from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelled, Scheduled
from prefect.workers.process import ProcessWorker

from finetide.tasks.queueing import explain_queueing


def test_a_run_that_waits_for_its_turn_is_told_so_once(monkeypatch, caplog):
    log = logging.getLogger("prefect.flow_runs.worker")
    monkeypatch.setattr(log, "filters", [])
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    explain_queueing()

    worker = ProcessWorker("cpu")
    worker._client = Mock()
    first, second = (FlowRun(flow_id=uuid.uuid4()) for _ in range(2))
    # What the server answers while a deployment's one slot is taken.
    for run, answer in [(first, Scheduled()), (first, Scheduled()), (second, Cancelled())]:
        monkeypatch.setattr("prefect.workers.base.propose_state", AsyncMock(return_value=answer))
        assert not asyncio.run(worker._propose_pending_state(run))

    assert caplog.messages == [
        "This run is queued. It starts when the one before it has ended.",
        "This run is not needed, as another one is doing the same work.",
    ]
