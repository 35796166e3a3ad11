"""A fully cached `finetide run mrpc` against an empty Prefect flow, each as a whole process.

Neither has a server to use, so both start a temporary one. Also times `finetide --help`.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from harness import MODELS, race

EMPTY_FLOW = ["-c", "import prefect; prefect.flow(name='empty')(lambda: None)()"]
CACHED_RUN = ["-m", "finetide", "run", "mrpc", "--model", MODELS["small"], "--set=train.epochs=1"]


def timed(arguments: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(FINETIDE_HOME=home, PREFECT_HOME=f"{home}/prefect")
        timed(CACHED_RUN)
        commands = {
            "cached run": CACHED_RUN,
            "empty flow": EMPTY_FLOW,
            "--help": ["-m", "finetide", "--help"],
        }
        results = race(
            {name: partial(timed, command) for name, command in commands.items()}, rounds=2
        )
    ours, empty = results["cached run"].seconds, results["empty flow"].seconds
    print(f"  the cached run takes {ours - empty:+.1f} s, or {ours / empty:.2f} times as long")
    print(f"  --help takes {results['--help'].seconds:.2f} s")
