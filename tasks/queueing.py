"""What a worker logs to a run that it cannot start yet. A worker loads this, so it stays small."""

import logging

# Prefect's worker says this to a run that only waits for its turn, and again at every poll.
_ABORTED = "Aborted submission of flow run"
_WAITING = "This run is queued. It starts when the one before it has ended."
_SKIPPED = "This run is not needed, as another one is doing the same work."
_TAKEN = "This run has been started or ended meanwhile, so the worker leaves it."


def explain_queueing() -> None:
    """Call this in a worker's process, before it starts."""
    logging.getLogger("prefect.flow_runs.worker").addFilter(_Queueing())


class _Queueing(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._waiting: set[str] = set()  # the ids of the runs that have been told

    def filter(self, record: logging.LogRecord) -> bool:
        run_id = str(getattr(record, "flow_run_id", ""))
        message = record.getMessage()
        if not message.startswith(_ABORTED):
            return True

        record.args = ()
        if message.endswith("'SCHEDULED'"):
            is_news = run_id not in self._waiting
            self._waiting.add(run_id)
            record.msg = _WAITING
            return is_news
        record.msg = _SKIPPED if message.endswith("'CANCELLED'") else _TAKEN
        return True
