"""The cores and memory that this process may really use: a container has less than its machine."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Within the affinity mask and a container's quota."""
    import joblib

    return int(joblib.cpu_count())


def usable_memory() -> int:
    """In bytes. Every control group above this process may set a limit, in version 2 or 1."""
    limits = [psutil.virtual_memory().total]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, place = line.split(":", 2)
        group = Path(place.lstrip("/"))
        for above in (group, *group.parents) if controllers in ("", "memory") else ():
            for file in (f"{above}/memory.max", f"memory/{above}/memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # it is not there, or says "max"
                    limits.append(int((CGROUPS / file).read_text()))
    return min(limits)
