"""The replies that have been paid for. They lie beside the store, so that no pruning takes them."""

import sqlite3
import threading
from dataclasses import astuple
from pathlib import Path

from finetide.errors import UserError
from finetide.llm.client import Reply
from finetide.system import workspace

LOCK_SECONDS = 30  # to wait for another process that is writing

_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (
    key TEXT PRIMARY KEY,  -- the digest of the model, the prompt and the text
    budget TEXT,           -- the run whose llm.max_rows it counts against
    text TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cut_at INTEGER
)
"""


def replies_file() -> Path:
    return workspace.home() / "llm" / "replies.db"


class KeptReplies:
    """Each reply is on disk as soon as it is added. Threads and processes may share them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        path = replies_file()
        try:
            self._database = _open(path)
        except sqlite3.OperationalError:
            raise  # such as a full disk, which is told in its own words
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"{path} is damaged: {error}. It holds the LLM's replies, so restore it from a "
                "backup, or delete it to have them asked for again."
            ) from error

    def find(self, key: str, max_tokens: int) -> Reply | None:
        """A reply that was cut short does not count once a longer one is allowed."""
        query = (
            "SELECT text, input_tokens, output_tokens, cut_at FROM replies "
            "WHERE key = ? AND (cut_at IS NULL OR cut_at >= ?)"
        )
        with self._lock:
            found = self._database.execute(query, (key, max_tokens)).fetchone()
        return Reply(*found) if found else None

    def add(self, key: str, reply: Reply, budget: str | None) -> None:
        statement = "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?, ?)"
        with self._lock, self._database:
            self._database.execute(statement, (key, budget, *astuple(reply)))

    def spent(self, budget: str) -> int:
        """How many replies have been paid for out of a budget."""
        query = "SELECT count(*) FROM replies WHERE budget = ?"
        with self._lock:
            return int(self._database.execute(query, (budget,)).fetchone()[0])


def _open(path: Path) -> sqlite3.Connection:
    if workspace.is_read_only():  # a server there keeps its replies for as long as it runs
        place = ":memory:"
    else:
        path.parent.mkdir(exist_ok=True)
        place = str(path)
    database = sqlite3.connect(place, LOCK_SECONDS, check_same_thread=False)
    database.execute(_SCHEMA)
    return database
