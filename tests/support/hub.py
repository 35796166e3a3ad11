"""A model hub on loopback whose branches a test sets, with an empty cache beside it."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

REPO = "finetide-tests/encoder"
ABOUT = re.compile(rf"/api/models/{REPO}(?:/revision/(?P<revision>.+))?")
FILE = re.compile(rf"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.folders = {}, {}

    def publish(self, folder, branch="main"):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits |= {branch: commit, commit: commit}
        self.folders[commit] = folder
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if not (asked := ABOUT.fullmatch(path) or FILE.fullmatch(path)):
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if not (commit := self.server.commits.get(unquote(asked["revision"] or "main"))):
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        folder = self.server.folders[commit]
        if asked.re is FILE:
            body = (folder / asked["name"]).read_bytes()
        else:
            names = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*")]
            files = [{"rfilename": name} for name in names]
            body = json.dumps({"id": REPO, "sha": commit, "siblings": files}).encode()
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        return self.answer(200, body, headers)

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    hub = Hub()
    threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
    address = f"http://127.0.0.1:{hub.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield hub
    hub.stop()
