import json

import pytest

from finetide.inference import Predictor
from support.toys import messages, save_toy_classifier, write_csv


def test_an_imported_model_is_the_champion_to_beat(run, cli, inbox, tmp_path):
    theirs = save_toy_classifier(tmp_path / "theirs", ["HAM", "SPAM"])
    for _ in range(2):
        listed = json.loads(cli("models", "import", theirs, "--name", "toy", "--json")[1])
        assert (listed["version"], listed["aliases"]) == (1, ["champion"])
    scores = Predictor(theirs).predict("cash " * 500)[0]["scores"]
    assert Predictor("toy").predict("cash " * 500)[0]["scores"] == pytest.approx(scores)
    assert json.loads(cli("evaluate", "toy", inbox, "--json")[1])["rows_trained_on"] is None
    assert cli("models", "show", "toy")[0] == cli("models", "export", "toy", tmp_path / "o")[0] == 0
    status, _, error = cli("models", "export", "toy", tmp_path / "q", "--format=onnx", "--int8")
    assert status == 2 and "It was imported, and so has none" in error

    result = run(inbox)
    assert result.model.champion and result.candidates[0].recipe == "adaptive"
    assert "against version 1's" in result.gate.reason and "was imported" in result.gate.reason
    assert cli("models", "rollback", "toy")[1] == "toy@1 is the champion.\n"


def test_classes_without_a_name_in_common(run, cli, inbox, tmp_path):
    theirs = save_toy_classifier(tmp_path / "theirs", ["LABEL_0", "LABEL_1"])
    cli("models", "import", theirs, "--name", "toy")
    held = run(inbox).gate
    assert (held.verdict, held.champion_version, held.stale) == ("held", 1, None)
    assert "models import --class" in held.reason

    numbered = [(text, int(label == "spam")) for text, label in messages(400)]
    assert "'LABEL_1' as '1'" in run(write_csv(tmp_path / "numbers.csv", numbered)).gate.reason

    named = save_toy_classifier(tmp_path / "named", ["spam", "ham"])
    cli("models", "import", named, "--name", "named")
    assert run(tmp_path / "numbers.csv", name="named").gate.verdict == "held"

    assert "has 2 classes" in cli("models", "import", theirs, "--name=other", "--class=ham")[2]
    cli("models", "import", theirs, "--name=other", "--class=ham", "--class=spam")
    assert list(Predictor("other").predict("cash")[0]["scores"]) == ["ham", "spam"]


def test_what_cannot_be_imported(registry, cli, toy, tmp_path):
    assert "not a trained classifier" in cli("models", "import", toy, "--name=toy")[2]
    cli("models", "import", save_toy_classifier(tmp_path / "a"), "--name=toy")
    values = save_toy_classifier(tmp_path / "b", ["value"], problem_type="regression")
    assert "Give another --name" in cli("models", "import", values, "--name=toy")[2]
    assert len(registry.versions("toy")) == 1
