"""The cores and memory that this process may really use: a container has less than its machine."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that the affinity mask and a container's quota leave."""
    import joblib

    return int(joblib.cpu_count())


def usable_memory() -> int:
    """The machine's memory in bytes, or less if a control group limits this process."""
    limits = [psutil.virtual_memory().total]
    for group in _memory_groups():
        version_1 = CGROUPS / "memory" / group / "memory.limit_in_bytes"
        version_2 = CGROUPS / group / "memory.max"
        for file in (version_1, version_2):
            with suppress(OSError, ValueError):  # it is not there, or says "max"
                limits.append(int(file.read_text()))
    return min(limits)


def _memory_groups() -> list[Path]:
    """This process's control groups and all above them, as any of them may set a limit."""
    if not OWN_CGROUPS.exists():
        return []

    groups = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):  # version 2 names none
            group = Path(path.lstrip("/"))
            groups += [group, *group.parents]
    return groups
