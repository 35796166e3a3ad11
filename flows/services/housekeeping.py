"""What `finetide up` clears away each day, as the configs' `retention` allows."""

import logging
import shutil
import time
from datetime import UTC, date, datetime, timedelta

from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES

from finetide.config import Config
from finetide.models.finetuning.mlm.pretraining import pretraining_config
from finetide.registry.retention import prune_versions
from finetide.registry.versions import Registry
from finetide.store import pruning
from finetide.store.pruning import DAY_SECONDS
from finetide.store.store import Store
from finetide.system import workspace

FLOWS = [
    "finetide-run",
    "finetide-pretrain",
    "finetide-retrain",
    "finetide-train",
    "finetide-review",
    "finetide-check",
    "finetide-monitor",
    "finetide-predict",
]
ROTATED_BYTES = 2**20  # a smaller log stays as it is

log = logging.getLogger(__name__)


def days_kept(configs: list[Config]) -> int | None:
    """The store, the logs and the server are shared, so the longest wish counts."""
    wishes = [config.retention.days for config in configs]
    return None if None in wishes else max(filter(None, wishes), default=None)


def tidy(configs: list[Config]) -> None:
    """Prune old versions, the store and the logs."""
    registry = Registry()
    store = Store()
    for config in configs:
        _prune_old_versions(registry, store, config)

    days = days_kept(configs)
    if days:
        pruning.prune(store, days)
        _rotate_logs(days)


def delete_old_runs(configs: list[Config]) -> None:
    """Delete finetide's old runs. Prefect's own vacuum would take the user's other flows' too."""
    days = days_kept(configs)
    if not days:
        return

    flows = FlowFilter.model_validate({"name": {"any_": FLOWS}})
    old = FlowRunFilter.model_validate(
        {
            "end_time": {"before_": datetime.now(UTC) - timedelta(days=days)},
            "state": {"type": {"any_": list(TERMINAL_STATES)}},
            # A subflow may be a part of the user's flow. Ours are found once their parent is gone.
            "parent_task_run_id": {"is_null_": True},
        }
    )
    with get_client(sync_client=True) as client:
        while True:
            runs = client.read_flow_runs(flow_filter=flows, flow_run_filter=old)  # a page of them
            if not runs:
                return
            for run in runs:
                artifacts = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
                for artifact in client.read_artifacts(artifact_filter=artifacts):
                    client.delete_artifact(artifact.id)
                client.delete_flow_run(run.id)  # with its tasks and logs


def _prune_old_versions(registry: Registry, store: Store, config: Config) -> None:
    keep = config.retention.versions
    if not keep:
        return

    for name in {str(config.name), str(pretraining_config(config).name)}:
        if not registry.versions(name):
            continue
        pruned = prune_versions(registry, store, name, keep)
        if pruned:
            log.info("Pruned versions %s of '%s'.", ", ".join(map(str, pruned)), name)


def _rotate_logs(days: int) -> None:
    folder = workspace.home() / "logs"
    for file in folder.glob("*.log"):
        # Copied and emptied, not renamed: its writer has it open.
        if file.stat().st_size > ROTATED_BYTES:
            dated = file.with_suffix(f".log.{date.today()}")
            with file.open("r+b") as current, dated.open("ab") as old:
                shutil.copyfileobj(current, old)
                current.truncate(0)

    for file in folder.glob("*.log.????-??-??"):
        if file.stat().st_mtime < time.time() - days * DAY_SECONDS:
            file.unlink()
