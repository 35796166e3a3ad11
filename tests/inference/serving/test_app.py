import asyncio
import json
import shutil
import socket
import threading
from dataclasses import replace

import httpx
import pytest
import uvicorn
from starlette.testclient import TestClient

from finetide.data.batch import request_log
from finetide.inference import Predictor
from finetide.inference.serving import app, batcher
from finetide.inference.serving.follower import Follower
from finetide.registry.versions import Registry
from support import hub
from support.servers import free_port, until
from support.toys import save_toy_classifier

URL = "http://127.0.0.1"
own_hub = hub.own_hub


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_toy_classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture
def follower(folder):
    return Follower(Registry(), str(folder))


@pytest.fixture
def client(follower):
    return TestClient(app.create_app(follower, None, None), URL)


def close_to(answers):
    return [
        a | {key: pytest.approx(a[key], abs=1e-5) for key in ("score", "scores") if a[key]}
        for a in answers
    ]


def test_it_gives_what_predict_gives(client, folder):
    texts = [f"cash {'ba ' * count}" for count in range(150)] + [""]
    reply = client.post("/predict", json={"texts": texts}).json()
    assert reply["predictions"] == close_to(Predictor(folder).predict(texts))
    assert client.post("/predict", json={"texts": []}).json()["predictions"] == []
    assert "finetide_rows_total 151.0" in client.get("/metrics").text
    for route in ("/health", "/ping"):
        about = {"name", "version", "pairs", "fields", "columns", "runtime", "problem"}
        assert set(client.get(route).json()) == about
    assert {"/predict", "/health"} < set(client.get("/openapi.json").json()["paths"])


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_records": [{"text": "cash", "id": 1}, {"text": "ba, be"}]},
        {"dataframe_split": {"columns": ["id", "text"], "data": [[1, "cash"], [2, "ba, be"]]}},
        {"instances": [{"text": "cash"}, {"text": "ba, be"}], "params": {}},
        {"inputs": ["cash", "ba, be"]},
        {"inputs": {"text": ["cash", "ba, be"]}},
        '\ufefftext\r\ncash\r\n"ba, be"\r\n',
    ],
)
def test_mlflows_request_forms(client, folder, body):
    csv = {"content": body, "headers": {"Content-Type": "text/csv"}}
    reply = client.post("/invocations", **csv if isinstance(body, str) else {"json": body})
    assert reply.json()["predictions"] == close_to(Predictor(folder).predict(["cash", "ba, be"]))


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("predict", '{"texts": ["a", null, 3]}', 422, "texts[1] must be a string"),
        ("predict", '{"texts": ["a", "\\ud800"]}', 422, "texts[1]"),
        ("predict", '{"texts": "a"}', 422, "list of strings"),
        ("predict", '{"texts": ["a"], "pairs": []}', 422, "1 texts but 0 pairs"),
        ("predict", '{"texts": [], "pair": []}', 422, "'pair' is not a field"),
        ("predict", '{"texts": [], "\\ud800": []}', 422, ""),
        ("predict", "{}", 422, "either `texts`"),
        ("predict", '{"texts": ["a"], "rows": []}', 422, "either `texts`"),
        ("predict", '{"rows": ["a"]}', 422, "list of objects"),
        ("predict", '{"rows": [{"text": "a"}, {"txt": "b"}]}', 422, "rows[1] has no 'text'"),
        ("predict", '{"rows": [{"text": "\\ud800"}]}', 422, "rows[0]['text'] must be a string"),
        ("predict", '{"texts": ["a"', 422, "Send JSON"),
        ("predict", json.dumps({"texts": ["a"] * 1001}), 413, "1,000 rows"),
        ("predict", json.dumps({"texts": ["a" * 2**21]}), 413, '{"detail":"A request may have 2'),
        ("invocations", json.dumps({"inputs": ["a" * 2**21]}), 413, "2 MB"),
        ("invocations", '{"dataframe_records": [{"text": "a"}, {"body": "b"}]}', 422, "texts[1]"),
        ("invocations", '{"inputs": [], "instances": []}', 422, "exactly one"),
        ("invocations", '{"dataframe_split": 3}', 422, "exactly one"),
        ("invocations", "[" * 100_000, 422, "exactly one"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(client, route, body, status, words):
    reply = client.post(f"/{route}", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == status and words in reply.text and len(reply.text) < 300


def test_rows_come_by_the_models_own_fields_and_the_log_keeps_no_explanation(follower, tmp_path):
    model = follower.served.classifier
    model.spec = replace(model.spec, text=["text"], join=["subject", "body"])
    client = TestClient(app.create_app(follower, None, request_log.RequestLog(tmp_path)), URL)
    assert client.get("/health").json()["fields"] == ["subject", "body"]
    rows = [{"id": 7, "body": "ba lunch", "subject": "cash"}, {"subject": None, "body": "vote"}]
    plain = client.post("/predict", json={"texts": ["cash\nba lunch", "vote"]}).json()
    for route, field in (("/predict", "rows"), ("/invocations", "dataframe_records")):
        assert client.post(route, json={field: rows}).json() == plain
    reply = client.post("/predict", json={"rows": rows * 3, "explain": True}).json()
    assert len(reply["predictions"]) == 6 and any(row["words"] for row in reply["predictions"])
    assert "words" not in (tmp_path / "requests.jsonl").read_text()


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression"])
def test_a_blank_row_has_no_label_in_any_route_or_in_the_log(follower, tmp_path, task):
    model = follower.served.classifier
    model.spec = replace(model.spec, task=task, labels=model.spec.labels * (task != "regression"))
    client = TestClient(app.create_app(follower, None, request_log.RequestLog(tmp_path)), URL)
    for route, body in (
        ("/predict", {"texts": [" ", "cash"], "explain": True}),
        ("/predict", {"rows": [{"text": None}, {"text": "cash"}]}),
        ("/invocations", {"inputs": ["", "cash"]}),
    ):
        blank, full = client.post(route, json=body).json()["predictions"]
        assert blank.pop("empty") and not any(blank.values()) and set(blank) == set(full)
    logged = json.loads((tmp_path / "requests.jsonl").read_text().splitlines()[0])
    assert [key for key in logged if "predicted" in key and logged[key]] == ["predicted_empty"]


def test_a_row_without_a_usual_column_is_not_confident(follower, tmp_path):
    model = follower.served.classifier
    columns = ["company", "text"]
    model.spec = replace(model.spec, text=["text"], join=columns, min_confidence=-1.0)
    vars(model.spec)["usual_columns"] = columns
    client = TestClient(app.create_app(follower, None, request_log.RequestLog(tmp_path)), URL)
    rows = [{"company": "ba", "text": "cash"}, {"company": "ba\nbe", "text": ""}]
    for route, field in (("/predict", "rows"), ("/invocations", "dataframe_records")):
        answers = client.post(route, json={field: rows}).json()["predictions"]
        assert [answer["confident"] for answer in answers] == [True, False]
    assert request_log.read_texts(tmp_path) == [["ba\ncash"], ["ba\nbe"]] * 2


def test_the_apis_page_needs_nothing_but_itself(follower):
    page = TestClient(app.create_app(follower, "secret", None), URL).get("/docs").text
    assert "//" not in page and "<script" not in page
    for words in ("POST /predict", "GET /health", "up to 1,000 strings", "predictions", "Bearer"):
        assert words in page


def test_a_token_and_foreign_pages(follower, client, monkeypatch, cli, folder):
    question = {"json": {"texts": ["cash"]}}
    for headers in ({"Origin": "https://site.example"}, {"Host": "site.example"}):
        assert client.post("/predict", headers=headers, **question).status_code == 403
    locked = TestClient(app.create_app(follower, "secret", None), "http://models.example")
    for route in ("/predict", "/invocations"):
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert locked.post(route, headers=headers, **question).status_code == 401
    assert (locked.get("/metrics").status_code, locked.get("/health").status_code) == (401, 200)
    assert locked.post(
        "/predict", headers={"Authorization": "Bearer secret"}, **question
    ).is_success
    status, _, error = cli("serve", folder, "--host", "0.0.0.0")
    assert status == 2 and "FINETIDE_SERVE_TOKEN" in error


def test_waiting_requests_share_a_pass_and_a_full_queue_refuses(follower, folder, monkeypatch):
    monkeypatch.setattr(batcher, "QUEUE_ROWS", 6)
    go = threading.Event()
    sizes = []

    def held_up(judge):
        def slow(texts, columns):
            sizes.append(len(texts[0]))
            go.wait(60)
            if "poison" in texts[0]:
                raise RuntimeError("/a/secret/path")
            return judge(texts, columns)

        return slow

    model = follower.served.classifier
    model.outputs = held_up(model.outputs)
    texts = ["cash", "ba", "lunch be", "poison", "prize", "vote"]

    async def rush():
        transport = httpx.ASGITransport(app.create_app(follower, None, None), False)
        async with httpx.AsyncClient(transport=transport, base_url=URL) as client:
            asked = []
            for text in texts:
                asked.append(asyncio.create_task(client.post("/predict", json={"texts": [text]})))
                while f"waiting_rows {len(asked)}" not in (await client.get("/metrics")).text:
                    await asyncio.sleep(0.01)
                while not sizes:
                    await asyncio.sleep(0.01)
            refused = await client.post("/predict", json={"texts": ["one more"]})
            go.set()
            return refused, await asyncio.gather(*asked)

    refused, replies = asyncio.run(rush())
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert sizes[:2] == [1, 5]
    broken = replies.pop(texts.index("poison"))
    assert broken.status_code == 500 and "secret" not in broken.text
    expected = Predictor(folder).predict([text for text in texts if text != "poison"])
    assert [reply.json()["predictions"][0] for reply in replies] == close_to(expected)


def test_a_model_with_room_for_two_passes_gets_two_at_once(follower):
    follower.served = replace(follower.served, passes_at_once=2)
    model = follower.served.classifier
    outputs = model.outputs([["cash"]])
    both_running = threading.Barrier(2, timeout=30)
    started = threading.Event()

    def waiting_for_the_other(texts, columns):
        started.set()
        both_running.wait()
        return outputs

    model.outputs = waiting_for_the_other

    async def ask_twice():
        transport = httpx.ASGITransport(app.create_app(follower, None, None))
        async with httpx.AsyncClient(transport=transport, base_url=URL) as client:
            first = asyncio.create_task(client.post("/predict", json={"texts": ["cash"]}))
            await asyncio.to_thread(started.wait, 30)
            return [await client.post("/predict", json={"texts": ["cash"]}), await first]

    assert [reply.status_code for reply in asyncio.run(ask_twice())] == [200, 200]


def test_the_log_rotates(follower, tmp_path, monkeypatch):
    monkeypatch.setattr(request_log, "FILE_BYTES", 1000)
    log = request_log.RequestLog(tmp_path / "log")
    texts = [f"%s cash\n{number}" for number in range(200)]
    TestClient(app.create_app(follower, None, log), URL).post("/predict", json={"texts": texts})
    assert len(list((tmp_path / "log").glob("*.jsonl"))) == request_log.FILES
    last = json.loads((tmp_path / "log/requests.jsonl").read_text().splitlines()[-1])
    assert last["text"] == texts[-1] and last["predicted_label"] in ("ham", "spam")


def test_the_log_outlives_its_folder_and_says_when_it_cannot(follower, tmp_path, capsys, caplog):
    folder = tmp_path / "log"
    log = request_log.RequestLog(folder)
    client = TestClient(app.create_app(follower, None, log), URL)

    def problem_after(text):
        assert client.post("/predict", json={"texts": [text]}).is_success
        return client.get("/health").json()["problem"]

    shutil.rmtree(folder)
    assert problem_after("cash") is None and request_log.read_texts(folder) == [["cash"]]
    file = folder / "requests.jsonl"
    file.unlink()
    file.mkdir()
    assert problem_after("private").startswith("Requests are not logged: Is a directory.")
    assert "not logged" in caplog.text and "private" not in caplog.text + capsys.readouterr().err
    shutil.rmtree(folder)
    assert problem_after("lunch") is None and request_log.read_texts(folder) == [["lunch"]]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("text\n" + "ba " * 50_000, 200, "predictions"),
        ("text\ncash\nhello, my pin is blocked\n", 422, "line 3, the CSV has not one cell"),
        ("id,text,more\n1,cash\n", 422, "line 2, the CSV has not one cell"),
        ('text\n"cash\nlunch\n', 422, "stray quote"),
        ('text\n"cash\n"lunch"\n', 422, "stray quote"),
        ('text\n\na 5" screen\n', 200, "predictions"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_csv_is_read_whole_or_refused(client, body, status, words):
    reply = client.post("/invocations", content=body, headers={"Content-Type": "text/csv"})
    assert reply.status_code == status and words in reply.text


def test_a_request_whose_client_has_gone_is_dropped(follower):
    go = threading.Event()
    seen = []
    model = follower.served.classifier
    outputs = model.outputs
    model.outputs = lambda texts, _: (seen.extend(texts[0]), go.wait(60), outputs(texts))[-1]
    server = uvicorn.Server(uvicorn.Config(app.create_app(follower, None, None), log_config=None))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    address = listener.getsockname()
    http = httpx.Client(base_url=f"{URL}:{address[1]}", timeout=60)

    def asking(text, waiting):
        body = json.dumps({"texts": [text] * 100})
        line = socket.create_connection(address)
        head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        line.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: seen and f"waiting_rows {waiting}.0" in http.get("/metrics").text)
        return line

    try:
        with asking("cash", 100), asking("lunch", 200):
            pass
        until(lambda: 'status="499"} 2.0' in http.get("/metrics").text)
        assert "waiting_rows 0.0" in http.get("/metrics").text
        go.set()
        assert http.post("/predict", json={"texts": ["vote"]}).is_success
        assert seen == ["cash"] * batcher.BATCH_ROWS + ["vote"]  # only the pass that had begun
    finally:
        go.set()
        server.should_exit = True
        thread.join()


def test_a_hub_model_is_served_at_its_revision(own_hub, cli, folder, tmp_path, monkeypatch):
    own_hub.publish(folder)
    own_hub.publish(save_toy_classifier(tmp_path / "older", ("no", "yes")), "v1")
    replies = []

    def ask_once(server, sockets):
        replies.append(TestClient(server.config.app, URL).post("/predict", json={"texts": ["ba"]}))

    monkeypatch.setattr(uvicorn.Server, "run", ask_once)
    cli("serve", hub.REPO, "--set=model.revision=v1", "--port", free_port())
    assert set(replies[0].json()["predictions"][0]["scores"]) == {"no", "yes"}
