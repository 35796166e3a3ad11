"""How many threads the user asks for, read with no torch."""

import os


def asked_threads() -> int | None:
    """What OMP_NUM_THREADS says, unless it is no count. OpenMP passes over such a value too."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]  # one for each nested level
    try:
        count = int(outermost)
    except ValueError:
        return None
    return count if count > 0 else None
