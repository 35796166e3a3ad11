import json

import httpx
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from finetide.flows import server as flows_server
from finetide.system import sockets, workspace
from finetide.system.sockets import guarded
from support.servers import browser_page, prefect_auth


@pytest.mark.parametrize(("faults", "status"), [(2, 200), (99, 503)])
def test_a_request_that_finds_the_database_busy_is_repeated_whole(faults, status, monkeypatch):
    monkeypatch.setattr(sockets, "PAUSES", (0, 0, 0))
    bodies = []

    async def submit(request):
        bodies.append(await request.body())
        if len(bodies) <= faults:
            raise OSError("database is locked")
        return Response("made")

    busy = {Exception: lambda *_: Response(status_code=503)}  # as Prefect answers it
    app = Starlette(routes=[Route("/", submit, methods=["POST"])], exception_handlers=busy)
    client = TestClient(sockets.retrying_when_busy(app), raise_server_exceptions=False)
    assert client.post("/", content=b"form").status_code == status
    assert bodies == [b"form"] * min(faults + 1, 4)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
    ],
)
def test_only_its_own_pages_and_programs_are_answered(prefect_url, headers, status):
    reply = httpx.post(f"{prefect_url}/flows/filter", headers=headers, auth=prefect_auth())
    assert reply.status_code == status


def test_a_runs_server_answers_only_with_the_secret(prefect_url):
    for auth in (None, ("finetide", "wrong")):
        assert httpx.post(f"{prefect_url}/flows/", json={"name": "a"}, auth=auth).status_code == 401
    assert httpx.get(f"{prefect_url}/health").is_success


def test_so_do_its_websockets(prefect_url):
    def greeting(token, **options):
        address = f"{prefect_url.replace('http', 'ws')}/events/out"
        with connect(address, subprotocols=["prefect"], proxy=None, **options) as socket:
            socket.send(json.dumps({"type": "auth", "token": token}))
            return json.loads(socket.recv(60))["type"]

    for token in (None, "finetide:wrong"):
        with pytest.raises(ConnectionClosedError):
            greeting(token)
    with pytest.raises(InvalidStatus):  # as Prefect's oldest clients ask, with no greeting
        connect(f"{prefect_url.replace('http', 'ws')}/events/in", proxy=None).close()
    assert greeting(":".join(prefect_auth())) == "auth_success"
    header = {"Authorization": f"Bearer {prefect_auth()[1]}"}
    assert greeting(None, additional_headers=header) == "auth_success"


@pytest.mark.parametrize(
    ("url", "is_own"),
    [("localhost:1/api/", True), ("127.0.0.1:1/api", True), ("127.0.0.1:2/api", False)],
)
def test_the_secret_goes_to_the_workspaces_own_server_alone(url, is_own):
    with workspace.claimed_by_up(), temporary_settings({PREFECT_API_URL: f"http://{url}"}):
        workspace.publish(workspace.Addresses("http://127.0.0.1:1", "", "finetide:ours"))
        with flows_server.connected(check=False):
            assert ("finetide:ours" in flows_server.client_environment().values()) == is_own


def test_with_a_password_any_name_will_do_and_a_listed_origin_is_admitted():
    client = TestClient(guarded(Response(), None, ["https://ours.example"]))
    assert client.get("/").headers["X-Frame-Options"] == "SAMEORIGIN"
    replies = (client.get("/", headers={"Origin": f"https://{n}.example"}) for n in ("ours", "x"))
    assert [reply.status_code for reply in replies] == [200, 403]


@pytest.mark.slow
def test_another_page_in_a_browser_can_neither_read_nor_write(prefect, prefect_url, server):
    server.pages["/"] = b"<p>Another site"
    attempts = """async api => {
        const body = JSON.stringify({name: "planted"});
        await fetch(`${api}/flows/`, {method: "POST", mode: "no-cors", body: new Blob([body])});
        const read = await fetch(`${api}/flows/filter`, {method: "POST"}).then(r => 1, e => 0);
        const socket = new WebSocket(`${api.replace("http", "ws")}/events/out`, "prefect");
        return [read, await new Promise(end => {
            socket.onopen = () => end(1); socket.onerror = () => end(0);
        })];
    }"""
    with browser_page() as page:
        page.goto(
            f"{prefect_url}/health?token={prefect_auth()[1]}"
        )  # it has the cookie from now on
        page.goto(server.url)
        assert page.evaluate(attempts, prefect_url) == [0, 0]
        assert "planted" not in [flow.name for flow in prefect.read_flows()]
        page.goto(f"{prefect_url}/health")
        assert page.evaluate(attempts, prefect_url) == [1, 1]
