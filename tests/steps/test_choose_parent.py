import json

import pytest

from finetide.inference import Predictor
from finetide.registry.champion import promote
from finetide.registry.versions import Registry
from finetide.steps import choose_parent
from support.toys import messages, write_csv


@pytest.mark.slow
def test_new_rows_continue_from_the_champion_once(run, cli, inbox, registry, caplog, monkeypatch):
    def retrain(rows):
        settings = {"train__learning_rate": 2e-3, "retrain__mode": "warm"}
        return run(write_csv(inbox, rows), gate__on_inconclusive="promote", **settings)

    rows = messages(400)
    assert retrain(rows).training.parent is None and "there is no champion" in caplog.text
    rows += messages(20, seed=1)
    second = retrain(rows)
    assert (second.training.parent, second.model.version, second.model.champion) == (
        "toy@1",
        2,
        True,
    )
    first_rows, second_rows = (
        registry.record(v).training.examples for v in registry.versions("toy")
    )
    assert second_rows < 0.25 * first_rows
    again = retrain(rows)
    assert set(again.steps.values()) == {"cached"} and again.training.parent == "toy@1"

    rows += messages(80, ["news"], seed=2)
    assert retrain(rows).training.parent == "toy@2"
    assert json.loads(cli("models", "show", "toy@3", "--json")[1])["parents"] == ["toy@2", "toy@1"]
    texts, labels = zip(*messages(90, ["ham", "spam", "news"], seed=9), strict=True)
    answers = [answer["label"] for answer in Predictor("toy@3").predict(texts)]
    # Five seeds gave 85 to 88. A model that has missed the new class gets about 60.
    assert sum(map(str.__eq__, answers, labels)) >= 75

    assert cli("models", "promote", "toy@3")[0] == 0
    monkeypatch.setattr(choose_parent, "MAX_GENERATIONS", 2)
    assert retrain(rows + messages(20, seed=3)).training.parent is None
    assert "already 2 warm generations" in caplog.text


@pytest.mark.slow
def test_it_starts_from_the_base_and_says_why(run, inbox, caplog):
    rows = messages(400)
    flipped = [(text, "ham") for text, _ in rows[:10]]
    run(inbox)
    for changed, settings, why in [
        (rows[20:], {}, "were removed and 0 relabelled"),
        (flipped + rows[10:], {}, "0 training rows were removed and"),
        (rows + messages(300, seed=1), {}, "grew by"),
        (rows + messages(20, seed=1), {"tokenize__max_length": 64}, "settings changed"),
        (rows, {}, "no training row is new"),
    ]:
        caplog.clear()
        result = run(write_csv(inbox, changed), retrain__mode="warm", **settings)
        assert result.training.parent is None and why in caplog.text
        promote(Registry(), "toy", "1")
