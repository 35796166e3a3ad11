"""Run as a module with the arguments of `prefect`, this is that command with a clearer log."""

import runpy

from finetide.tasks.queueing import explain_queueing

if __name__ == "__main__":
    explain_queueing()
    runpy.run_module("prefect", run_name="__main__", alter_sys=True)
