"""Run as a module, this loads what a training needs and then waits to be given a flow run.

The `gpu` worker writes the run's environment to its stdin, as JSON. From then on it is the process
that Prefect itself would have started. It does not load torch, which a ridge has no use for.
"""

import json
import os
import runpy
import sys
import warnings
from contextlib import suppress
from importlib import import_module

from finetide.system import environment

LOADED_AHEAD = (
    "prefect.flow_engine",
    "finetide.flows.deployed",
    "finetide.models.ridge.trainer",
    "onnxruntime",
)


def main() -> None:
    environment.collect_seldom()
    for module in LOADED_AHEAD:
        import_module(module)

    order = sys.stdin.read()
    if not order:  # the worker has no use for it after all, or has died
        return

    os.environ.update(json.loads(order))
    # runpy warns of a module that is loaded already, which is the point here.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="runpy")
    runpy.run_module("prefect.engine", run_name="__main__")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
