import pytest

from finetide.config.llm import LlmConfig
from finetide.errors import Unavailable, UserError
from finetide.llm import in_bulk
from finetide.llm.in_bulk import BulkAsking
from finetide.llm.replies import replies_file
from support import llm as replay
from support.llm import completion, error

llm = replay.llm
CLASSES = {"ham": "", "spam": ""}
TEXTS = [f"row {number}" for number in range(12)]


def asked(llm, texts=TEXTS, classes=CLASSES, **settings):
    """The replies by index, and the texts that were sent for them."""
    llm.answers = dict.fromkeys(TEXTS, "spam")
    llm.requests.clear()
    config = LlmConfig(**{"url": llm.url, "model": "replay"} | settings)
    asking = BulkAsking(config, [(text,) for text in texts], classes)
    asking.ask(lambda done, total: None)
    return asking.replies, set(llm.texts)


def test_max_rows_is_spent_once_for_the_same_rows(llm, caplog):
    assert asked(llm, TEXTS[:9], max_rows=3)[1] == set(TEXTS[:3])
    assert "leaves 6 rows unasked" in caplog.text
    assert asked(llm, TEXTS[:9], max_rows=3) == (dict.fromkeys(range(3), "spam"), set())
    assert asked(llm, TEXTS[:9], max_rows=5)[1] == set(TEXTS[3:5])
    assert asked(llm, TEXTS, max_rows=5)[1] == set(TEXTS[5:10])


def test_a_reply_is_kept_by_its_text_model_and_prompt(llm):
    one = TEXTS[:1]
    llm.fail_with(completion("The class of this", "length"))
    assert asked(llm, one)[1] and not asked(llm, one, concurrency=1, max_tokens=10)[1]
    assert asked(llm, one, max_tokens=100)[0] == {0: "spam"}
    assert not asked(llm, one, max_tokens=200)[1]
    for change in ({"model": "another"}, {"instructions": "Be strict."}):
        assert asked(llm, one, **change)[1]
    assert asked(llm, one, CLASSES | {"ham": "wanted"})[1]

    replies_file().write_text("no database" * 100)
    with pytest.raises(UserError, match="restore it from a backup"):
        asked(llm)


def test_a_wrong_key_costs_one_request(llm):
    llm.fault = lambda request: error(401)
    with pytest.raises(UserError, match="needs a key"):
        asked(llm)
    assert len(llm.requests) == 1


def test_rows_that_fail_are_left_for_the_next_run(llm, caplog):
    faults = {TEXTS[0]: error(500)} | dict.fromkeys(TEXTS[5:], error(400, "Filtered"))
    llm.fault = lambda request: faults.get(request.text)
    assert sorted(asked(llm, concurrency=1)[0]) == [1, 2, 3, 4]
    assert "failed on 8 rows" in caplog.text
    llm.fail_with()
    assert asked(llm)[1] == set(faults)


def test_an_endpoint_that_goes_away_stops_the_run_and_loses_nothing(llm):
    llm.fault = lambda request: None if request.text in TEXTS[:3] else error(503)
    with pytest.raises(Unavailable, match=r"llm\.max_rows=0"):
        asked(llm, concurrency=1)
    assert asked(llm, max_rows=0) == (dict.fromkeys(range(3), "spam"), set())

    llm.fault = lambda request: error(400, "No such model")
    with pytest.raises(UserError, match="No such model"):
        asked(llm, model="another")


def test_nonsense_is_not_paid_for_without_end(llm, caplog, monkeypatch):
    monkeypatch.setattr(in_bulk, "MOST_NONSENSE", 3)
    texts = [f"unknown {number}" for number in range(500)]
    assert len(asked(llm, texts, concurrency=1)[1]) < 500
    assert "replies is a class, so it is asked no more. One is 'No idea.'" in caplog.text
    assert not asked(llm, texts)[1]
