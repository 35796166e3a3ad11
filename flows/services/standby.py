"""Run as a module with a pool's name, this loads libraries until it is given a flow run.

The pool's worker writes the run's environment to its stdin, as JSON. From then on it is the process
that Prefect itself would have started.
"""

import json
import os
import runpy
import select
import sys
import warnings
from contextlib import suppress

from finetide.flows import loading
from finetide.system import environment

LOADED_AHEAD = {
    "cpu": [*loading.ENGINE, *loading.PREPARING, *loading.TRAINING, *loading.REGISTERING],
    "gpu": [*loading.ENGINE, *loading.TRAINING],
}


def main(pool: str) -> None:
    environment.collect_seldom()
    loading.load_until(_has_order, LOADED_AHEAD[pool])

    order = sys.stdin.read()
    if not order:  # the worker has no use for it after all, or has died
        return

    os.environ.update(json.loads(order))
    del sys.argv[1:]  # which the engine would take for a run's id
    # runpy warns of a module that is loaded already, which is the point here.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="runpy")
    runpy.run_module("prefect.engine", run_name="__main__")


def _has_order() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(sys.argv[1])
