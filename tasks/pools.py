"""The two work pools, and what a worker has to know of the runs on them."""

import httpx
from prefect.client.orchestration import SyncPrefectClient

CPU_POOL = "cpu"
GPU_POOL = "gpu"
RETRAIN_FLOW = "finetide-retrain"
TRAIN_FLOW = "finetide-train"
PREDICT_FLOW = "finetide-predict"
# Each deployment sets this, as a worker that finetide did not start would leave it at 180 s.
RUN_ENVIRONMENT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


def missing_worker(client: SyncPrefectClient, pool: str) -> str | None:
    """What to do about a pool that has no worker, or None if it has one."""
    try:
        workers = client.read_workers_for_work_pool(pool)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.NOT_FOUND:
            raise
        workers = []  # the first worker makes the pool

    if any(worker.status.value == "ONLINE" for worker in workers):
        return None
    return f"The work pool '{pool}' has no worker. Start one with `finetide worker {pool}`."
