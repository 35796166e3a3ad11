import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from finetide.flows import prefect_server


@pytest.mark.parametrize(("faults", "status"), [(2, 200), (99, 503)])
def test_a_request_that_finds_the_database_busy_is_repeated_whole(faults, status, monkeypatch):
    monkeypatch.setattr(prefect_server, "PAUSES", (0, 0, 0))
    bodies = []

    async def submit(request):
        bodies.append(await request.body())
        if len(bodies) <= faults:
            raise OSError("database is locked")
        return Response("made")

    busy = {Exception: lambda *_: Response(status_code=503)}  # as Prefect answers it
    app = Starlette(routes=[Route("/", submit, methods=["POST"])], exception_handlers=busy)
    client = TestClient(prefect_server.patient(app), raise_server_exceptions=False)
    assert client.post("/", content=b"form").status_code == status
    assert bodies == [b"form"] * min(faults + 1, 4)
