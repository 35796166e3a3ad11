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
from finetide.store.store import Store
from finetide.system import workspace

DAY_SECONDS = 86400
FLOWS = [
    f"finetide-{name}"
    for name in ("run", "pretrain", "retrain", "train", "review", "check", "monitor")
]
log = logging.getLogger(__name__)


def days_kept(configs: list[Config]) -> int | None:
    """The store, the logs and the server are shared, so the longest wish counts."""
    wishes = [config.retention.days for config in configs]
    return None if None in wishes else max(filter(None, wishes), default=None)


def tidy(configs: list[Config]) -> None:
    registry, store = Registry(), Store()
    for config in configs:
        keep = config.retention.versions
        for name in {str(config.name), str(pretraining_config(config).name)}:
            if (
                keep
                and registry.versions(name)
                and (freed := prune_versions(registry, store, name, keep))
            ):
                log.info("Pruned versions %s of '%s'.", ", ".join(map(str, freed)), name)
    if days := days_kept(configs):
        pruning.prune(store, days)
        _rotate_logs(days)


def delete_old_runs(configs: list[Config]) -> None:
    """Prefect's own vacuum would take those of the user's other flows too."""
    if not (days := days_kept(configs)):
        return
    ours = FlowFilter.model_validate({"name": {"any_": FLOWS}})
    old = FlowRunFilter.model_validate(
        {
            "end_time": {"before_": datetime.now(UTC) - timedelta(days=days)},
            "state": {"type": {"any_": list(TERMINAL_STATES)}},
            # A subflow may be a part of the user's flow. Ours are found once their parent is gone.
            "parent_task_run_id": {"is_null_": True},
        }
    )
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_filter=ours, flow_run_filter=old):
            for run in runs:
                its = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
                for artifact in client.read_artifacts(artifact_filter=its):
                    client.delete_artifact(artifact.id)
                client.delete_flow_run(run.id)  # with its tasks and logs


def _rotate_logs(days: int) -> None:
    folder = workspace.home() / "logs"
    for file in folder.glob("*.log"):
        # Copied and emptied, not renamed: its writer has it open.
        if file.stat().st_size > 2**20:
            dated = file.with_suffix(f".log.{date.today()}")
            with file.open("r+b") as current, dated.open("ab") as old:
                shutil.copyfileobj(current, old)
                current.truncate(0)
    for file in folder.glob("*.log.????-??-??"):
        if file.stat().st_mtime < time.time() - days * DAY_SECONDS:
            file.unlink()
