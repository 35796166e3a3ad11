"""What `finetide up` clears away each day, as the configs' `retention` allows."""

import logging
import shutil
import time
from datetime import date

from finetide.config import Config
from finetide.mlm.pretraining import pretraining_config
from finetide.promotion.retention import prune_versions
from finetide.registry.versions import Registry
from finetide.store import pruning
from finetide.store.store import Store
from finetide.system import workspace

DAY_SECONDS = 86400
log = logging.getLogger(__name__)


def days_kept(configs: list[Config]) -> int | None:
    """The store, the logs and the server are shared, so the longest wish counts."""
    wishes = [config.retention.days for config in configs]
    return None if None in wishes else max(filter(None, wishes), default=None)


def prefect_settings(configs: list[Config]) -> dict[str, str]:
    """The server removes its old runs itself."""
    if not (days := days_kept(configs)):
        return {}
    vacuum = "PREFECT_SERVER_SERVICES_DB_VACUUM"
    return {f"{vacuum}_ENABLED": "events,flow_runs", f"{vacuum}_RETENTION_PERIOD": f"P{days}D"}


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
