"""The rows that a model is unsure of, on their way to the LLM and back."""

import asyncio
import json
from dataclasses import replace

import httpx
import pytest
from starlette.testclient import TestClient

from finetide.config.loading import changed
from finetide.data.batch import request_log
from finetide.inference.predicting import predict
from finetide.inference.serving.app import create_app
from finetide.inference.serving.follower import Follower
from finetide.inference.unsure import LlmFallback
from finetide.llm import on_demand, traffic
from finetide.registry.versions import Registry
from support import llm as replay
from support.llm import HANG, error
from support.servers import until
from support.toys import save_toy_classifier

llm = replay.llm
URL = "http://127.0.0.1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_toy_classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture
def follower(folder):
    """Its model is confident of a row if and only if that has a subject."""
    follower = Follower(Registry(), str(folder))
    model = follower.served.classifier
    joined = {"text": ["text"], "join": ["subject", "body"], "usual_columns": ["subject"]}
    model.spec = replace(model.spec, min_confidence=-1.0, **joined)
    return follower


def fallback_of(llm, log=None, is_server=True, **settings):
    section = {"url": llm.url, "model": "replay", "answers_unsure": True, "audit_share": 0}
    keys = {"data.source": "-", "data.classes": {"SPAM": "prizes", "news": ""}, "serve.log": log}
    return LlmFallback.of(changed({}, keys | {"llm": section | settings}), is_server=is_server)


def rows(*bodies, subject=""):
    return {"rows": [{"subject": subject, "body": body} for body in bodies]}


def answerers(reply):
    return [answer["answered_by"] for answer in reply.json()["predictions"]]


def test_the_server_passes_on_unsure_rows_and_logs_them_for_training(llm, follower, tmp_path):
    llm.answers = {"cash": "**Spam**", "lunch": "ham", "vote": "news", "ba\nprize": "news"}
    log = tmp_path / "log"
    fallback = fallback_of(llm, log, audit_share=1)
    client = TestClient(create_app(follower, None, request_log.RequestLog(log), fallback), URL)

    reply = client.post("/predict", json=rows("cash", "lunch", "vote", "be", " ", "cash"))
    assert answerers(reply) == ["llm", "llm", "llm", "model", "model", "llm"]
    answers = reply.json()["predictions"]
    assert [answer["label"] for answer in answers[:3]] == ["spam", "ham", "news"]
    assert [answer["score"] for answer in answers[1:3]] == [answers[1]["scores"]["ham"], 0]
    assert not any(answer["confident"] for answer in answers)
    assert sorted(llm.texts) == ["be", "cash", "lunch", "vote"]
    assert "- ham\n- news\n- spam: prizes\n" in llm.requests[0].body["messages"][0]["content"]

    # An audit changes no answer, and no one waits for it.
    llm.fail_with(HANG)
    audited = client.post("/invocations", json={"inputs": rows("prize", subject="ba")["rows"]})
    assert answerers(audited) == ["model"] and audited.json()["predictions"][0]["confident"]
    llm.release.set()
    until(lambda: 'outcome="audit_disagreed"} 1.0' in client.get("/metrics").text, pause=0.01)
    assert 'finetide_llm_tokens_total{kind="input"} 150.0' in client.get("/metrics").text

    learned = {row.texts[0]: row.answer for row in traffic.read(log)}
    assert learned == {"cash": "spam", "lunch": "ham", "vote": "news", "ba\nprize": "news"}
    first = json.loads((log / request_log.CURRENT_FILE).read_text().splitlines()[0])
    assert (first["predicted_label"], first["predicted_answered_by"]) == ("spam", "llm")


def test_a_slow_llm_holds_up_only_the_rows_that_need_it(llm, follower):
    llm.answers = {"cash": "spam", "lunch": "ham"}
    llm.fault = lambda request: HANG if request.text == "cash" else None
    app = create_app(follower, None, None, fallback_of(llm, concurrency=1, wait_seconds=100))

    async def rush():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=URL) as client:
            await client.post("/predict", json=rows("lunch"))
            slow = asyncio.create_task(client.post("/predict", json=rows("cash")))
            await asyncio.to_thread(until, lambda: "cash" in llm.texts, pause=0.01)
            confident = await client.post("/predict", json=rows("cash", subject="ba"))
            kept = await client.post("/predict", json=rows("lunch"))
            assert not slow.done()
            llm.release.set()
            return confident, kept, await slow

    assert list(map(answerers, asyncio.run(rush()))) == [["model"], ["llm"], ["llm"]]


@pytest.mark.parametrize("fault", [HANG, error(500), error(401)], ids=["slow", "broken", "key"])
def test_the_model_answers_while_the_llm_is_away(llm, follower, monkeypatch, fault):
    monkeypatch.setattr(on_demand, "REST_SECONDS", 3600)
    monkeypatch.setattr(on_demand, "MOST_FAILURES", 1)
    llm.answers = {"cash": "spam"}
    llm.fault = lambda request: fault
    fallback = fallback_of(llm, concurrency=1, wait_seconds=0.5)
    client = TestClient(create_app(follower, None, None, fallback), URL)

    [own] = predict(follower.served.classifier, [[""], ["cash"]])

    def is_answered_by_the_model():
        [answer] = client.post("/predict", json=rows("cash")).json()["predictions"]
        return answer == own | {"answered_by": "model", "confident": False}

    assert is_answered_by_the_model()
    until(lambda: is_answered_by_the_model() and client.get("/health").json()["problem"], pause=0)
    llm.fail_with()
    assert is_answered_by_the_model()  # as the LLM is left alone for a while

    fallback.llm._resting_until = 0
    until(lambda: answerers(client.post("/predict", json=rows("cash"))) == ["llm"], pause=0)
    assert client.get("/health").json()["problem"] is None


def test_an_endpoint_that_refuses_every_text_is_a_problem(llm, follower, caplog):
    llm.fault = lambda request: error(400, "No such model")
    client = TestClient(create_app(follower, None, None, fallback_of(llm)), URL)
    assert answerers(client.post("/predict", json=rows("cash"))) == ["model"]
    assert client.get("/health").json()["problem"] is None

    client.post("/predict", json=rows("lunch", "vote"))
    assert client.get("/health").json()["problem"] and "No such model" in caplog.text


def test_a_command_keeps_to_its_budget_and_its_audit_share(llm, follower, caplog):
    model = follower.served.classifier
    bodies = [f"cash {number}" for number in range(400)]
    llm.answers = dict.fromkeys(bodies, "spam")

    def passed_on(texts, **settings):
        fallback = fallback_of(llm, is_server=False, **settings)
        answers = fallback.answer(predict(model, texts), texts, None, model.spec)
        fallback.report(model.spec)
        return [answer["answered_by"] for answer in answers]

    assert passed_on([[""] * 5, bodies[:5]], max_rows=3).count("llm") == len(llm.requests) == 3
    for words in (
        "3 rows, with 90 tokens in and 6 out",
        "2 unsure rows, as llm.max_rows",
        "not le",
    ):
        assert words in caplog.text

    llm.requests.clear()
    assert set(passed_on([["ba"] * 400, bodies], audit_share=0.05)) == {"model"}
    assert 5 <= len(llm.requests) <= 40

    llm.requests.clear()
    model.spec = replace(model.spec, min_confidence=None)
    assert passed_on([[""], ["lunch"]]) == ["model"] and not llm.requests
    assert "No row is passed to the LLM" in caplog.text


def test_a_torn_line_of_the_traffic_costs_no_other(tmp_path):
    first = traffic.AnsweredRow(["cash"], {"amount": "3"}, "ham")
    traffic.add(tmp_path, first)
    with (tmp_path / traffic.ANSWERS_FILE).open("a") as file:
        file.write('{"texts": ["lun')
    traffic.add(tmp_path, replace(first, answer="spam"))
    assert traffic.read(tmp_path) == [replace(first, answer="spam")]
    assert request_log.is_log(tmp_path)
