"""Starting the Prefect server that a run has to itself when there is no other.

It takes seconds, and so does loading the run's libraries. This file loads no Prefect, so that a
command can start the server first, and have the two happen side by side.
"""

import importlib
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from finetide.system import environment, workspace
from finetide.system.processes import Child, is_healthy, running, wait_until_healthy

# Not resolved, as a development install links the packages into one folder.
SERVER_SCRIPT = ["-P", str(Path(__file__).parent / "flows/prefect_server.py")]
# Registering every kind of block takes seconds. A block that is saved registers its own.
_NO_BLOCKS = (
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION",
)


@dataclass(frozen=True)
class Server:
    address: str
    child: Child
    starting: ExitStack  # holds the lock

    def load_meanwhile(self, modules: Iterable[str]) -> None:
        """Import these, as far as there would else be nothing to do but wait."""
        for module in modules:
            if not self.child.is_running or is_healthy(f"{self.address}/api/health", 0.05):
                return
            importlib.import_module(module)

    def wait(self) -> None:
        with self.starting:
            log_file = workspace.log_file("temporary-server")
            wait_until_healthy(self.child, f"{self.address}/api/health", log_file)


_ahead: list[Server] = []


@contextmanager
def ahead() -> Iterator[Server | None]:
    """Start one for the flow that follows. It ends at once if Prefect's settings name another."""
    if os.environ.get("PREFECT_API_URL") or workspace.servers():
        yield None
        return
    environment.set_defaults(environment.prefect_defaults())
    with started() as server:
        _ahead.append(server)
        try:
            yield server
        finally:
            _ahead.clear()


def do_without() -> None:
    while _ahead:
        _ahead.pop().starting.close()


@contextmanager
def started() -> Iterator[Server]:
    """It may not answer yet."""
    if _ahead:
        yield _ahead.pop()
        return
    with ExitStack() as starting:
        # The first start creates the database, which two at once would break.
        starting.enter_context(workspace.lock("prefect"))
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            workspace.log_file("temporary-server").open("wb") as log,
            running(
                [sys.executable, *SERVER_SCRIPT, f"--socket={listener.fileno()}"],
                env=dict.fromkeys(_NO_BLOCKS, "false") | dict(os.environ),
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            ) as child,
        ):
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()
            yield Server(address, child, starting)
