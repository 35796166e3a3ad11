"""Each kind of task and model, from a file to a prediction."""

import json
import random
from pathlib import Path

import pytest

from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.system.files import read_json, write_json
from support.toys import TOPICS, messages, save_toy, sentence, write_csv


def pyfunc(result):
    import mlflow

    return mlflow.pyfunc.load_model(str(Path(result.model.path).parent))


@pytest.mark.slow
def test_a_family_with_no_packed_forward_pass_learns_and_says_so(run, inbox, tmp_path, caplog):
    result = run(inbox, model__checkpoint=str(save_toy(tmp_path / "base", "modernbert")))
    assert result.metrics["test"]["accuracy"] > 0.9 and result.model.champion
    assert "stock forward pass" in caplog.text


def test_multi_label(run, tmp_path):
    rng = random.Random(0)
    topics = [sorted(rng.sample(sorted(TOPICS), rng.randint(1, 2))) for _ in range(600)]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(json.dumps({"text": sentence(rng, *t), "labels": t}) for t in topics))
    result = run(path, train__epochs=6, evaluate__threshold="best_f1", data__positive_label="spam")
    assert result.metrics["test"]["macro_f1"] > 0.9 > result.baseline["test"]["macro_f1"]
    assert result.metrics["test"]["average_precision"] > 0.9
    assert Predictor("toy").predict("ba cash prize de lunch garden")[0]["labels"] == ["ham", "spam"]
    served = {
        cell["label"]: cell["score"] for cell in pyfunc(result).predict({"text": "cash"}).iloc[0]
    }
    assert served == pytest.approx(Predictor("toy").predict("cash")[0]["scores"], abs=1e-5)


def test_regression_on_large_values_with_an_unlabelled_test_file(run, tmp_path, caplog):
    prices = {"ham": 1000.5, "spam": 9000.5}
    write_csv(tmp_path / "d/train.csv", [(text, prices[topic]) for text, topic in messages(400)])
    write_csv(tmp_path / "d/test.csv", [[text] for text, _ in messages(20, seed=1)], ["text"])
    result = run(tmp_path / "d", data__task="regression", metric="pearson", train__epochs=8)
    assert result.rows["test"] == 0 and result.metrics["test"] == result.metrics["validation"]
    assert "validation stands in" in caplog.text.lower()
    assert result.metrics["test"]["pearson"] > 0.95 and result.metrics["test"]["mae"] < 800
    assert Predictor("toy").predict("ba de cash prize fo") == [
        {"value": pytest.approx(9000, abs=1000), "version": 1}
    ]
    served = pyfunc(result).predict([{"text": "cash"}, {"text": "lunch"}])["score"].tolist()
    ours = [answer["value"] for answer in Predictor("toy").predict(["cash", "lunch"])]
    assert served == pytest.approx(ours, rel=1e-4)


@pytest.mark.slow
def test_a_checkpoint_with_its_own_code_trains_when_it_is_trusted(run, cli, inbox, tmp_path):
    folder = save_toy(tmp_path / "custom")
    (folder / "net.py").write_text(
        "from transformers import BertConfig, BertForSequenceClassification\n"
        "class Config(BertConfig):\n    model_type = 'net'\n"
        "class Net(BertForSequenceClassification):\n    config_class = Config\n"
    )
    auto_map = {"AutoConfig": "net.Config", "AutoModelForSequenceClassification": "net.Net"}
    config = read_json(folder / "config.json") | {"model_type": "net", "auto_map": auto_map}
    write_json(folder / "config.json", config)
    with pytest.raises(UserError, match="trust_remote_code=true"):
        run(inbox, model__checkpoint=str(folder))
    assert run(inbox, model__checkpoint=str(folder), model__trust_remote_code=True).model.champion
    assert "spam" in cli("predict", "toy", "cash prize", "--set=model.trust_remote_code=true")[1]


@pytest.mark.slow
def test_random_init_needs_no_weights(run, inbox, tmp_path):
    (save_toy(tmp_path / "bare") / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"model\.init=random"):
        run(inbox, model__checkpoint=str(tmp_path / "bare"))
    assert run(inbox, model__checkpoint=str(tmp_path / "bare"), model__init="random").model.champion


def test_a_limit_that_loses_a_class_and_a_class_of_one_row_warn(run, tmp_path, caplog):
    path = write_csv(tmp_path / "rows.csv", [*messages(200), ("ba be vote storm", "news")])
    assert run(path, data__limit=50).rows["train"] == 50
    assert "no training row for 1 of 3 classes (news)" in caplog.text


def test_settings_that_do_not_suit_the_task_stop_before_training(run, inbox, tmp_path, home):
    three = write_csv(tmp_path / "three.csv", messages(200, list(TOPICS)))
    for source, settings, message in [
        (inbox, {"metric": "pearson"}, "does not suit a binary task"),
        (inbox, {"data__positive_label": "eggs"}, "The classes are: 'ham', 'spam'"),
        (three, {"evaluate__threshold": 0.3}, "not multiclass"),
        (inbox, {"evaluate__threshold": {"spam": 0.3}}, "only the labels of a multi-label"),
        (inbox, {"model__checkpoint": "./absent"}, "not a folder"),
    ]:
        with pytest.raises(UserError, match=message):
            run(source, **settings)
    assert not (home / "store" / "train").exists()


@pytest.mark.slow
def test_another_positive_class_is_measured_anew_with_the_same_model(run, tmp_path):
    rows = [
        (text, "spam" if n % 4 == 0 else label) for n, (text, label) in enumerate(messages(200))
    ]
    path = write_csv(tmp_path / "rows.csv", rows)
    first = run(path)
    second = run(path, data__positive_label="ham")

    assert (second.positive_label, second.steps["train"]) == ("ham", "cached")
    assert second.metrics["test"]["recall"] != first.metrics["test"]["recall"]
    assert second.yardstick["test"]["recall"] != first.yardstick["test"]["recall"]


@pytest.mark.slow
def test_a_name_keeps_its_task(run, inbox):
    run(inbox)
    with pytest.raises(
        UserError, match="does classification of single texts, but this run would do multilabel"
    ):
        run(inbox, data__task="multilabel")


@pytest.mark.slow
def test_rows_that_move_from_training_to_a_held_out_split_are_announced(run, tmp_path, caplog):
    rows = [(text, label, n) for n, (text, label) in enumerate(messages(200))]
    path = write_csv(tmp_path / "rows.csv", rows, ["text", "label", "week"])
    run(path, train__epochs=1)
    assert "are now held out" not in caplog.text
    run(path, train__epochs=1, data__time="week")
    assert "that toy@1 was trained on are now held out" in caplog.text
