"""The page's button: `finetide run` on its config, in a process of its own."""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

from finetide.system.processes import Child
from finetide.system.text import printable

SHOWN_LINES = 40  # from the end of the log
FLAGS_VARIABLE = "FINETIDE_SECRET_FLAGS"
# Every account can read a command line, so flags that hold a password come by the environment.
_WITH_SECRET_FLAGS = (
    f"import json, os, runpy, sys; sys.argv += json.loads(os.environ.pop('{FLAGS_VARIABLE}')); "
    "runpy.run_module('finetide', run_name='__main__')"
)


class PipelineRun:
    """The latest run, whose result and log lie beside the config. One runs at a time."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file
        self._result_file = config_file.with_name("run.json")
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
            with self._result_file.open("wb") as result, self._log_file.open("wb") as log:
                self._child = Child(command, env=variables, stdout=result, stderr=log)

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
        lines = printable(self._log_file.read_text("utf-8", "replace")).splitlines()[-SHOWN_LINES:]
        if exit_status is None:
            return {"state": "running", "lines": lines}
        if exit_status != 0:
            return {"state": "failed", "lines": lines}
        result = json.loads(self._result_file.read_bytes())
        return {"state": "done", "lines": lines, "result": result}

    def report_file(self) -> Path | None:
        """The report of the version that the run has registered, if it has."""
        path = self.status().get("result", {}).get("model", {}).get("report")
        return Path(path) if path else None
