"""`finetide label`: the page on a socket, with the learner beside it."""

import signal
import socket
import threading
from collections.abc import Callable

import uvicorn
from filelock import FileLock, Timeout

from finetide.errors import UserError
from finetide.labelling.page.app import create_app
from finetide.labelling.page.learner import Learner, in_another_process
from finetide.labelling.page.project import Project
from finetide.labelling.page.session import Session
from finetide.labelling.page.training import Training
from finetide.steps.context import Context


def serve(
    context: Context,
    project: Project,
    listener: socket.socket,
    secret: str,
    is_shared: bool,
    ready: Callable[[Session], None],
) -> None:
    """Runs until it is interrupted."""
    path = project.answers_file
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        claim = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another `finetide label` writes to {path}. Use its page, as several people can."
        ) from None
    with claim:
        learner = Learner(Session(context, project), in_another_process)
        stopping, training = threading.Event(), Training(project.config_file)
        options = uvicorn.Config(
            create_app(learner, training, secret, is_shared), log_level="warning", access_log=False
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        learner.start(stopping)
        try:
            ready(learner.sitting)
            uvicorn.Server(options).run([listener])
        finally:
            stopping.set()
            training.stop()
            learner.sitting.close()
