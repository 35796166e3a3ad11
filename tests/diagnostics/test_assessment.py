import json
import random

import pytest

from finetide.inference import Predictor
from support.toys import TOPICS, messages, sentence, write_csv


def test_a_version_is_scored_on_every_row_and_says_which_it_has_seen(run, cli, inbox, tmp_path):
    result = run(inbox, data__label_map={"ham": "fine"})

    def evaluate(model, rows, *flags, header=("Message", "Label")):
        status, output, notices = cli(
            "evaluate", model, write_csv(tmp_path / "new.csv", rows, header), "--json", *flags
        )
        return json.loads(output) if status == 0 else None, notices

    rows = messages(400) + messages(60, seed=1) * 2
    rows[-1] = (rows[-1][0], {"ham": "SPAM", "spam": "ham"}[rows[-1][1]])
    found, _ = evaluate("toy", rows)
    answers = [answer["label"] for answer in Predictor("toy").predict([text for text, _ in rows])]
    truth = [label.lower().replace("ham", "fine") for _, label in rows]
    right = [answer == label for answer, label in zip(answers, truth, strict=True)]
    assert (found["rows"], found["rows_trained_on"]) == (520, result.rows["train"])
    assert found["metrics"]["accuracy"] == pytest.approx(sum(right) / 520)
    assert found["new_rows_metrics"]["accuracy"] < 1

    found, notices = evaluate("toy@1", messages(10, ["spam"]) + messages(30, ["news"]))
    assert found["metrics"]["accuracy"] <= 0.25 and found["unmeasured_classes"] == ["fine"]
    assert "does not know the classes 'news'" in notices

    numbered = [(text, int(label == "ham")) for text, label in messages(50, seed=2)]
    found, notices = evaluate(result.model.path, numbered)
    assert found is None and "Say which is which with data.label_map" in notices
    mapping = '--set=data.label_map={"0": spam, "1": fine}'
    found, _ = evaluate(result.model.path, numbered, mapping)
    assert found["rows_trained_on"] is None and found["metrics"]["accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("form", ["columns", "separator"])
def test_several_labels_are_read_as_they_were_for_training(run, cli, tmp_path, form):
    rng, rows = random.Random(0), []
    for two in (rng.sample([*TOPICS], 2) for _ in range(90)):
        marks = [int(name in two) for name in TOPICS] if form == "columns" else [" & ".join(two)]
        rows.append((sentence(rng, *two), rng.randint(0, 1), rng.choice("xyz"), *marks))
    own = [*TOPICS] if form == "columns" else ["about"]
    path = write_csv(tmp_path / "rows.csv", rows, ["text", "urgent", "label", *own])
    settings = {"data__label_separator": "&"} if form == "separator" else {}
    run(path, data__label=own, train__recipe="ridge", **settings)
    found = json.loads(cli("evaluate", "toy@1", path, "--json")[1])
    assert {one["label"] for one in found["classes"]} == set(TOPICS)
    assert found["metrics"]["micro_f1"] > 0.9


def test_joined_columns_go_from_training_to_every_use(run, cli, tmp_path):
    rows = [
        ("", text, label) if n % 2 else (text, "ba", label)
        for n, (text, label) in enumerate(messages(400))
    ]
    path = write_csv(tmp_path / "rows.csv", rows, ["subject", "body", "queue"])
    run(path, data__join=["subject", "body"])
    assert json.loads(cli("evaluate", "toy", path, "--json")[1])["metrics"]["accuracy"] > 0.95
    whole = Predictor("toy").predict(f"{rows[0][0]}\nba")[0]["score"]
    for arguments in (["--input", path], rows[0][:2]):
        answer = json.loads(cli("predict", "toy", *arguments, "--json")[1])[0]
        assert answer["score"] == pytest.approx(whole, abs=1e-5)
