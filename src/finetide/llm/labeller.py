"""An LLM that is asked about each row once, and what that has cost."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from finetide.config.llm import LlmConfig
from finetide.llm.client import Client, Reply
from finetide.llm.prompt import Messages, Row, messages_for
from finetide.llm.replies import KeptReplies
from finetide.system.files import digest_of_json
from finetide.system.text import counted


@dataclass
class Usage:
    """What has been paid for. The tokens are as the endpoint counts them."""

    rows: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def in_words(self) -> str:
        tokens = f"{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
        return f"{counted(self.rows, 'row')}, with {tokens}"


@dataclass(frozen=True)
class Question:
    messages: Messages
    key: str  # under which its reply is kept


class Labeller:
    """Threads may share it."""

    def __init__(self, config: LlmConfig) -> None:
        self.usage = Usage()
        self.replies = KeptReplies()
        self._config = config
        self._client: Client | None = None
        self._lock = threading.Lock()
        self._locks_by_key: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def connect(self) -> Client:
        """It sends nothing. A run whose replies are all kept does without the library."""
        with self._lock:
            self._client = self._client or Client(self._config)
            return self._client

    def question(self, row: Row, classes: Mapping[str, str]) -> Question:
        messages = messages_for(row, classes, self._config.instructions)
        return Question(messages, digest_of_json([self._config.model, messages]))

    def kept(self, question: Question) -> Reply | None:
        return self.replies.find(question.key, self._config.max_tokens)

    def ask(self, question: Question, deadline: float, budget: str | None = None) -> Reply:
        """The kept reply, or else a new one, which is kept. It raises what `Client.ask` does."""
        with self._lock:
            same_question = self._locks_by_key.setdefault(question.key, threading.Lock())
        with same_question:  # of two that arrive together, the second finds the first's reply
            reply = self.kept(question)
            if reply is None:
                reply = self.connect().ask(question.messages, deadline)
                self._count(reply)
                self.replies.add(question.key, reply, budget)
        return reply

    def _count(self, reply: Reply) -> None:
        with self._lock:
            self.usage.rows += 1
            self.usage.input_tokens += reply.input_tokens
            self.usage.output_tokens += reply.output_tokens
