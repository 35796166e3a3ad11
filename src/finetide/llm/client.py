"""Requests to an OpenAI-compatible endpoint, with retries and at the pace that it allows."""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from finetide.config.llm import KEY_VARIABLE, LlmConfig
from finetide.errors import Unavailable, UserError
from finetide.llm.prompt import Messages
from finetide.system.sockets import is_loopback
from finetide.system.text import printable, quoted

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)  # seconds
RATE_LIMIT_SECONDS = 5.0  # the pause after a 429 that names none
NOTED_PAUSE_SECONDS = 5.0  # a shorter one is not logged
_THOUGHTS = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)

log = logging.getLogger(__name__)


class Refused(Exception):
    """The endpoint will not take this text, such as one that is too long or that it filters."""


class _SendAgain(Exception):
    """The endpoint wants a pause or other options. That counts as no failed attempt."""


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int
    output_tokens: int
    cut_at: int | None  # llm.max_tokens, if the reply reached it


class Client:
    """Threads may share it. They then share its pauses too."""

    def __init__(self, config: LlmConfig) -> None:
        self._config = config
        self._key = _key()
        self._api = _connect(config.url, self._key)
        self._pace = _Pace(config.requests_per_minute)
        # Models that think take neither. Each is dropped once the endpoint has refused it.
        self._options = {"temperature": 0, "max_tokens": config.max_tokens}

    def ask(self, messages: Messages, deadline: float) -> Reply:
        """The reply, by a time of `time.monotonic`.

        Raises `UserError` if no request can succeed as things are set, and else `Refused` or
        `Unavailable`. The library's own retries would pause one thread only, and know no deadline.
        """
        delays = list(RETRY_DELAYS)
        while True:
            self._pace.wait_for_turn(deadline)
            try:
                return self._request(messages, deadline)
            except _SendAgain:
                continue
            except Unavailable:
                if not delays or time.monotonic() + delays[0] >= deadline:
                    raise
                self._pace.sleep(delays.pop(0))

    def stop(self) -> None:
        """Send nothing more. A request that is under way still gets its reply."""
        self._pace.stopping.set()

    def _request(self, messages: Messages, deadline: float) -> Reply:
        import openai

        options = dict(self._options)
        timeout = max(min(self._config.timeout_seconds, deadline - time.monotonic()), 0.001)
        try:
            response = self._api.chat.completions.with_raw_response.create(
                model=self._config.model, messages=messages, timeout=timeout, **options
            )
        except openai.APITimeoutError:
            raise Unavailable(f"it gave no reply within {timeout:.3g} seconds") from None
        except openai.APIConnectionError:
            raise Unavailable("no connection could be made, or it broke off") from None
        except openai.APIStatusError as error:
            unwanted = [name for name in options if _is_unsupported(name, error)]
            if not unwanted:
                raise self._failure(error) from None  # the library's error may repeat the key
            self._options.pop(unwanted[0], None)
            raise _SendAgain from None
        return _read(response.text, options.get("max_tokens"))

    def _failure(self, error: Any) -> Exception:
        status = error.status_code
        llm = f"The LLM at {self._config.url}"
        if status in (401, 403):
            fault = f"refuses the key in {KEY_VARIABLE}" if self._key else "needs a key"
            return UserError(f"{llm} {fault} ({status}). Set {KEY_VARIABLE} to one that it takes.")
        if status == 402 or error.code == "insufficient_quota":
            return UserError(f"{llm} says that the key's credit is used up. Add some.")
        if status in (404, 405) or status < 400:  # a redirect could lead texts to another host
            return UserError(
                f"{llm} answers {self._in_words(error)}. Check llm.url, which mostly ends in /v1, "
                f"and llm.model, which is {quoted(self._config.model)}."
            )

        pause = _retry_after(error.response.headers.get("retry-after"))
        if status == 429:
            self._pace.pause(pause or RATE_LIMIT_SECONDS)
            return _SendAgain()
        if status >= 500 or status in (408, 409):
            self._pace.pause(pause or 0)
            return Unavailable(f"it answers {self._in_words(error)}")
        return Refused(f"it answers {self._in_words(error)}")

    def _in_words(self, error: Any) -> str:
        body = error.body
        if isinstance(body, dict):
            body = body.get("message") or body.get("detail") or body
        words = str(body).replace(self._key, "[key]") if self._key else str(body)
        return f"{error.status_code}, {printable(quoted(words, 200))}"


class _Pace:
    """When the next request may go: after any pause, and within the requests a minute."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self.stopping = threading.Event()
        self._interval = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next_turn = 0.0
        self._paused_until = 0.0
        self._lock = threading.Lock()

    def wait_for_turn(self, deadline: float) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                turn = max(now, self._next_turn, self._paused_until)
                if turn > max(now, deadline):
                    raise Unavailable(f"a rate limit allows no request for {turn - now:,.0f} s")
                self._next_turn = turn + self._interval
            self.sleep(turn - now)
            if self._paused_until <= turn:  # else a pause has begun meanwhile
                return

    def pause(self, seconds: float) -> None:
        with self._lock:
            now = time.monotonic()
            if seconds >= NOTED_PAUSE_SECONDS and self._paused_until < now:
                log.info("The LLM asks for a pause of %.0f seconds.", seconds)
            self._paused_until = max(self._paused_until, now + seconds)

    def sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Unavailable("the asking was stopped")


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):  # the library's own error would show it
        raise UserError(f"{KEY_VARIABLE} has characters that no key has. Copy the key again.")
    return key


def _connect(url: str, key: str) -> Any:
    with _without_openai_variables():
        try:
            import openai
        except ImportError as error:
            raise UserError(
                "Asking an LLM needs the openai package. Run: pip install 'finetide[llm]'"
            ) from error

        is_local = is_loopback(urlsplit(url).hostname or "")  # which no proxy can reach
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local)
        # The library insists on a key, which a local server ignores.
        return openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0, http_client=http)


@contextmanager
def _without_openai_variables() -> Iterator[None]:
    """The library would send their keys, account and headers to an endpoint they are not for."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _is_unsupported(option: str, error: Any) -> bool:
    return error.param == option and str(error.code).startswith("unsupported")


def _retry_after(header: str | None) -> float | None:
    """The seconds that the header asks for, as a number or as a date."""
    if header is None:
        return None
    with suppress(ValueError):
        return max(0.1, float(header))
    with suppress(ValueError):
        return max(0.1, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def _read(body: str, max_tokens: int | None) -> Reply:
    """The library checks no reply, and a proxy may send a page of HTML with a 200."""
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        content = _THOUGHTS.sub("", choice["message"].get("content") or "")
        usage = completion.get("usage") or {}
        return Reply(
            text=content.strip().encode(errors="replace").decode(),  # JSON allows half a surrogate
            input_tokens=int(usage.get("prompt_tokens") or 0),
            output_tokens=int(usage.get("completion_tokens") or 0),
            cut_at=max_tokens if choice.get("finish_reason") == "length" else None,
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unavailable("its reply is no chat completion") from None
