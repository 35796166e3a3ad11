"""`finetide label`: the page on a socket, with the learner beside it."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout

from finetide.errors import UserError
from finetide.labelling.page.app import create_app
from finetide.labelling.page.learner import ActiveLearner, in_another_process
from finetide.labelling.page.pipeline_run import PipelineRun
from finetide.labelling.page.project import Project
from finetide.labelling.page.session import Session
from finetide.steps.context import Context


def serve(
    context: Context,
    project: Project,
    listener: socket.socket,
    secret: str,
    *,
    is_shared: bool,
    on_ready: Callable[[Session], None],
) -> None:
    """Serve the page until the process is interrupted."""
    with _sole_writer(project.answers_file):
        session = Session(context, project)
        learner = ActiveLearner(session, in_another_process)
        pipeline_run = PipelineRun(project.config_file)
        app = create_app(learner, pipeline_run, secret, is_shared=is_shared)
        options = uvicorn.Config(app, log_level="warning", access_log=False)

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C does, it tidies up
        stopping = threading.Event()
        learner.start(stopping)
        try:
            on_ready(session)
            uvicorn.Server(options).run([listener])
        finally:
            stopping.set()
            pipeline_run.stop()
            session.close()


def _sole_writer(answers_file: Path) -> AbstractContextManager[object]:
    answers_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(answers_file.with_name(f".{answers_file.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another `finetide label` writes to {answers_file}. "
            "Use its page, as several people can."
        ) from None
