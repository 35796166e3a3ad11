"""The cores and memory that this process may really use: a container has less than its machine."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that the affinity mask and a container's quota leave.

    joblib has such a count, but importing it would add an eighth to `predict` for one text.
    """
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))

    for group in _groups("cpu"):
        version_1 = [CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        version_2 = [CGROUPS / group / "cpu.max"]
        for files in (version_1, version_2):
            with suppress(OSError, ValueError):  # it is not there, or says "max"
                quota, period = map(int, " ".join(map(Path.read_text, files)).split())
                if quota > 0:  # version 1 says -1 for no limit
                    limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory() -> int:
    """The machine's memory in bytes, or less if a control group limits this process."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        version_1 = CGROUPS / "memory" / group / "memory.limit_in_bytes"
        version_2 = CGROUPS / group / "memory.max"
        for file in (version_1, version_2):
            with suppress(OSError, ValueError):  # it is not there, or says "max"
                limits.append(int(file.read_text()))
    return min(limits)


def _groups(controller: str) -> list[Path]:
    """This process's control groups and all above them, as any of them may set a limit."""
    if not OWN_CGROUPS.exists():
        return []

    groups = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = Path(path.lstrip("/"))
            groups += [group, *group.parents]
    return groups
