import subprocess
import sys
from pathlib import Path
from socket import socketpair
from urllib.parse import urlsplit

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from finetide.system import secret

PAGE = {"Accept": "text/html"}


def client_of(token="right"):
    app = secret.protected(Response("texts"), token, lambda scope: scope["path"] == "/health")
    return TestClient(app)


def test_the_secret_is_made_once_and_is_its_owners_alone(home):
    first = secret.of_workspace()
    (home / "secret").chmod(0o644)
    assert secret.of_workspace() == first
    assert (home / "secret").stat().st_mode & 0o777 == 0o600
    (home / "secret").write_text("")
    assert len({first, secret.of_workspace(), ""}) == 3


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 401),
        ({"params": {"token": ""}}, 401),
        ({"params": {"token": "wrông"}}, 401),
        ({"auth": ("right", "wrong")}, 401),
        ({"headers": {"Authorization": "Basic ?"}}, 401),
        ({"params": {"token": "right"}}, 200),
        ({"auth": ("anyone", "right")}, 200),
        ({"headers": {"Authorization": "Bearer right"}}, 200),
    ],
)
def test_a_program_is_answered_only_with_the_secret(options, status):
    reply = client_of().get("/rows", **options)
    assert (reply.status_code, reply.text == "texts") == (status, status == 200)


def test_a_link_lets_a_browser_in_for_good_and_leaves_its_address_bar():
    client = client_of("a&b c")
    assert client.get("/health").status_code == 200
    assert 'name="token"' in client.get("/", headers=PAGE).text
    reply = client.get(secret.link("http://testserver/runs/", "a&b c") + "&tab=2", headers=PAGE)
    assert (reply.text, str(reply.url)) == ("texts", "http://testserver/runs/?tab=2")
    assert client.post("/rows").text == "texts"
    another = client_of("another")
    another.cookies = client.cookies
    assert another.get("/").status_code == 401


def test_a_browser_is_not_given_the_secret_on_its_command_line(monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    secret.open_in_browser("http://127.0.0.1:1", "right")
    page = Path(urlsplit(opened[0]).path)
    assert "right" not in opened[0]
    assert "http://127.0.0.1:1/?token=right" in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600


def test_a_log_gets_the_secret_only_if_it_is_private(tmp_path):
    code = "from finetide.system.secret import *; print(printable_link('http://a/#/b', 'right'))"
    log = tmp_path / "up.log"
    log.touch(0o644)
    with log.open("w") as output:
        subprocess.run([sys.executable, "-c", code], stdout=output, check=True)
    assert (log.read_text(), log.stat().st_mode & 0o777) == ("http://a/?token=right#/b\n", 0o600)
    service, journal = socketpair()
    with service, journal:
        subprocess.run([sys.executable, "-c", code], stdout=service, check=True)
        assert journal.recv(100).strip() == b"http://a/#/b"
