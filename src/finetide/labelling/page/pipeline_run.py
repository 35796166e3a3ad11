"""The page's button: `finetide run` on its config, in a process of its own."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from finetide.system.processes import Child
from finetide.system.text import printable

SHOWN_LINES = 40  # from the end of the log
FLAGS_VARIABLE = "FINETIDE_SECRET_FLAGS"
# Such as KeyError('x') and OSError: [Errno 28], which Prefect and Python write to the log.
_EXCEPTION = re.compile(r"\b[A-Z]\w*(Error|Exception)\b|\b[A-Z]\w+\(['\"\d)]")
# Every account can read a command line, so flags that hold a password come by the environment.
_WITH_SECRET_FLAGS = (
    f"import json, os, runpy, sys; sys.argv += json.loads(os.environ.pop('{FLAGS_VARIABLE}')); "
    "runpy.run_module('finetide', run_name='__main__')"
)


class PipelineRun:
    """The latest run, whose log lies beside the config. One runs at a time."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file
        self._log_file = config_file.with_name("run.log")
        self._lock = threading.Lock()
        self._child: Child | None = None

    def start(self, secret_flags: list[str]) -> None:
        """`secret_flags` give the addresses that the config file has without their passwords."""
        arguments = ["run", str(self._config_file), "--json"]
        command = [sys.executable, "-Pc", _WITH_SECRET_FLAGS, *arguments]
        variables = os.environ | {FLAGS_VARIABLE: json.dumps(secret_flags)}
        with self._lock:
            if self._child and self._child.is_running:
                return
            self.stop()
            with self._log_file.open("wb") as log:
                self._child = Child(command, env=variables, stdout=subprocess.DEVNULL, stderr=log)

    def stop(self) -> None:
        child = self._child
        self._child = None
        if child:
            child.stop()

    def status(self) -> dict[str, Any]:
        child = self._child  # another thread may stop it meanwhile
        if not child:
            return {"state": "idle"}

        exit_status = child.process.poll()
        log = printable(self._log_file.read_text("utf-8", "replace"))
        if exit_status is None:
            return {"state": "running", "lines": _for_people(log)}
        if exit_status == 0:
            return {"state": "done", "lines": _for_people(log)}

        # The command ends with the cause and the remedy, if it knows them.
        _, is_explained, cause = f"\n{log}".rpartition("\nError: ")
        if not is_explained or _EXCEPTION.search(cause):
            cause = f"The details are in {self._log_file}."
        return {"state": "failed", "cause": cause.strip()}


def _for_people(log: str) -> list[str]:
    """The log's last lines, without those about Python's exceptions."""
    lines = log.partition("Traceback (most recent call last)")[0].splitlines()
    return [line for line in lines if not _EXCEPTION.search(line)][-SHOWN_LINES:]
