"""The page's button: `finetide run` on its config, in a process of its own."""

import json
import sys
import threading
from pathlib import Path
from typing import Any

from finetide.system.processes import Child
from finetide.system.text import printable

SHOWN_LINES = 40  # from the end of the log


class PipelineRun:
    """The latest run, whose result and log lie beside the config. One runs at a time."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file
        self._result_file = config_file.with_name("run.json")
        self._log_file = config_file.with_name("run.log")
        self._lock = threading.Lock()
        self._child: Child | None = None

    def start(self) -> None:
        command = [sys.executable, "-Pm", "finetide", "run", str(self._config_file), "--json"]
        with self._lock:
            if self._child and self._child.is_running:
                return
            self.stop()
            with self._result_file.open("wb") as result, self._log_file.open("wb") as log:
                self._child = Child(command, stdout=result, stderr=log)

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
