"""An OpenAI-compatible endpoint on loopback that replays recorded answers, and injects faults."""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

HANG = "hang"  # a fault: no reply until `release` is set
INPUT_TOKENS = 30
OUTPUT_TOKENS = 2


@dataclass
class Request:
    text: str
    body: dict
    headers: dict
    time: float


def error(status, message="It failed.", headers=None, **fields):
    return status, json.dumps({"error": {"message": message, **fields}}), headers or {}


def completion(content, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return 200, json.dumps({"choices": [choice], "usage": usage}), {}


class Replay(ThreadingHTTPServer):
    """`answers` are by text. `fault` is called with each request, and may give another response."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answers = {}
        self.fault = lambda request: None
        self.requests = []
        self.release = threading.Event()

    @property
    def texts(self):
        return [request.text for request in self.requests]

    def fail_with(self, *faults):
        """One for each of the next requests."""
        left = list(faults)
        self.fault = lambda request: left.pop(0) if left else None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = re.match(r"(?s)<text>\n(.*?)\n</text>", body["messages"][-1]["content"])[1]
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(text, body, headers, time.monotonic())
        self.server.requests.append(request)

        fault = self.server.fault(request)
        if fault == HANG:
            self.server.release.wait(120)
            fault = None
        status, content, headers = fault or completion(self.server.answers.get(text, "No idea."))

        with contextlib.suppress(ConnectionError):  # its client has given up, or was killed
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def llm(monkeypatch):
    monkeypatch.setattr("finetide.llm.client.RETRY_DELAYS", (0.01, 0.01, 0.01, 0.01))
    server = Replay()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()
