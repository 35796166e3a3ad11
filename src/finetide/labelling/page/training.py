"""The page's button: `finetide run` on its config, in a process of its own."""

import json
import sys
import threading
from pathlib import Path
from typing import Any

from finetide.system.processes import Child
from finetide.system.text import printable

SHOWN_LINES = 40


class Training:
    def __init__(self, config_file: Path) -> None:
        self._config_file, self._lock = config_file, threading.Lock()
        self._result, self._log = (config_file.with_name(n) for n in ("run.json", "run.log"))
        self._child: Child | None = None

    def start(self) -> None:
        with self._lock:
            if self._child and self._child.is_running:
                return
            self.stop()
            command = [sys.executable, "-Pm", "finetide", "run", str(self._config_file), "--json"]
            with self._result.open("wb") as result, self._log.open("wb") as log:
                self._child = Child(command, stdout=result, stderr=log)

    def stop(self) -> None:
        if child := self._child:
            self._child = None
            child.stop()

    def status(self) -> dict[str, Any]:
        if not (child := self._child):
            return {"state": "idle"}
        code = child.process.poll()
        lines = printable(self._log.read_text("utf-8", "replace")).splitlines()[-SHOWN_LINES:]
        if code != 0:
            return {"state": "running" if code is None else "failed", "lines": lines}
        return {"state": "done", "lines": lines, "result": json.loads(self._result.read_bytes())}
