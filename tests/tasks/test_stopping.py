import os
import signal
import threading

import pytest
from prefect import flow
from prefect.exceptions import Abort, TerminationSignal
from prefect.flow_engine import run_flow
from prefect.states import Cancelling, Suspended

from finetide.errors import TrainingCancelled
from finetide.tasks.context import Tasks
from finetide.tasks.stopping import NO_PAUSE, cancellable
from support.servers import task_runs


@pytest.mark.parametrize(
    ("how", "state", "message"),
    [
        ("cancel", "Cancelled", "The run was cancelled."),
        ("pause", "Cancelled", NO_PAUSE),
        ("its training", "Cancelled", "The training was cancelled."),
        ("kill", "Crashed", "Execution was aborted by a termination signal."),
    ],
)
def test_only_a_persons_stop_reads_as_cancelled(prefect, registry, caplog, how, state, message):
    stopped = flow(cancellable()(lambda: Tasks().call("train", work)), name="stopped")
    deployment = prefect.create_deployment(prefect.create_flow(stopped), how)
    run = prefect.create_flow_run_from_deployment(deployment)

    def work(context):
        if how == "its training":
            raise TrainingCancelled(message)
        if asked := {"cancel": Cancelling(), "pause": Suspended()}.get(how):
            prefect.set_flow_run_state(run.id, asked, force=True)
        if how != "pause":
            os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(60)

    previous = signal.signal(signal.SIGTERM, lambda *_: None)  # Prefect passes the signal on
    try:
        with pytest.raises((Abort, TerminationSignal)):
            run_flow(stopped, run)
    finally:
        signal.signal(signal.SIGTERM, previous)
    ended = prefect.read_flow_run(run.id).state
    assert (ended.name, ended.message) == (state, message)
    assert task_runs(prefect, run.id, 1)["train"].state_name == state
    assert any(record.levelname == "ERROR" for record in caplog.records) == (how == "kill")
