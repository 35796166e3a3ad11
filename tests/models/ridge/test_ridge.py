import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from finetide.inference import Predictor
from finetide.models.ridge import trainer
from finetide.store.store import Store
from support.toys import FILLER, TOPICS, messages, save_toy, write_csv
from support.trainings import always_blending, fitted

TEXTS = [text for text, _ in messages(12, list(TOPICS), seed=5)]
NO_SETTINGS = {"model__checkpoint": "auto", "train__learning_rate": None, "train__epochs": None}


def test_a_blend_that_wins_by_its_loss_alone_is_explained(run, inbox, monkeypatch):
    always_blending(monkeypatch, steps=2)
    scores = iter([0.9, 0.8])
    monkeypatch.setattr(trainer, "metric_at_best", lambda *_: next(scores))
    assert "goes by how well their scores fit" in str(run(inbox, train__recipe="blend").advice)


@pytest.mark.parametrize(("blends_score", "chosen"), [(0.8, "ridge"), (0.95, "blend")])
def test_with_many_rows_a_blend_must_also_have_the_better_metric(
    blends_score, chosen, toy, inbox, monkeypatch
):
    def score(_, fitted):
        return 0.9 if fitted.tuned_logits is None else blends_score

    always_blending(monkeypatch, steps=2)
    monkeypatch.setattr(trainer, "METRIC_ROWS", 300)
    monkeypatch.setattr(trainer._Scoring, "score", score)
    trained, _ = fitted(inbox, toy, train__recipe="blend")
    assert [trial.recipe for trial in trained.result.trials if trial.chosen] == [chosen]
    assert (trained.folder / trainer.TUNED_LAYERS_FILE).exists() == (chosen == "blend")


def test_a_left_out_score_is_what_the_saved_model_would_give_without_the_row(toy, tmp_path):
    """A repeated text with a wrong label would vouch for itself, were its copies not left out."""
    rows = messages(200) + [
        (f"cash prize winner ba da fo gu ki lo{'!' * n}", "ham") for n in range(5)
    ]
    write_csv(tmp_path / "d/train.csv", rows)
    for split in ("validation", "test"):
        write_csv(tmp_path / f"d/{split}.csv", messages(20, seed=len(split)))
    result, dataset = fitted(tmp_path / "d", toy)
    table, texts = result.result.predictions, dataset.texts("train")[0]
    copies = [at for at, text in enumerate(texts) if text.startswith("cash prize winner ba da fo")]
    assert len(copies) == 5 and table.among(copies).scores[:, 0].max() < 0.2
    assert result.model().scores([[texts[copies[0]]]])[0, 0] > 0.5
    assert len(table.rows) == len(texts) + 20  # the validation rows were learned from


def test_a_description_teaches_a_class_that_has_almost_no_rows(toy, tmp_path):
    rows = messages(100) + [(" ".join(FILLER[n : n + 5]) + " vote", "c3") for n in range(0, 20, 5)]
    path, texts = write_csv(tmp_path / "rows.csv", rows), [["storm market league"]]
    plain, described = (
        fitted(path, toy, data__classes=classes)[0].model().scores(texts)[0, 0]
        for classes in ({}, {"c3": "storm, market or league"})
    )
    assert described > 0.8 and described > plain + 0.2


def test_only_new_texts_are_encoded(toy, tmp_path, monkeypatch, texts_read):
    first, _ = fitted(write_csv(tmp_path / "200.csv", messages(210)[:200]), toy)
    texts_read.clear()
    second, _ = fitted(write_csv(tmp_path / "210.csv", messages(210)), toy)
    assert len(texts_read) == second.result.log.examples - first.result.log.examples > 0

    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "other"))
    afresh = fitted(tmp_path / "210.csv", toy)[0].model().scores([TEXTS])
    assert second.model().scores([TEXTS]) == pytest.approx(afresh, abs=1e-3)


def test_a_ridge_answers_alike_from_the_stores_vectors(toy_catalog, inbox, texts_read):
    trained, dataset = fitted(inbox, "auto")
    model = trained.model()
    texts = [[*dataset.texts("train")[0][:80], "", "cash lunch " * 200]]
    texts_read.clear()
    outputs = model.outputs_with(Store(), texts)
    assert len(texts_read) == 2 * 2  # the two new texts, by each encoder
    assert outputs.scores == pytest.approx(model.scores(texts), abs=1e-4)
    assert outputs.features == pytest.approx(model.features(texts), abs=1e-4)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_balanced_classes_raise_a_rare_one(task, toy, tmp_path):
    rows = messages(150) + [(text, "news") for text, _ in messages(12, ["ham"], seed=4)]
    path = write_csv(tmp_path / "rows.csv", rows)
    plain, balanced = (
        fitted(path, toy, data__task=task, train__class_weights=weights)[0].model()
        for weights in ("none", "balanced")
    )
    news = plain.spec.labels.index("news")
    assert balanced.scores([TEXTS])[:, news].mean() > 1.2 * plain.scores([TEXTS])[:, news].mean()


def test_the_words_beyond_the_encoders_limit_are_read(toy, tmp_path):
    greeting = " ".join(FILLER * 4)  # 160 tokens, where the toy takes 130
    rows = [(f"{greeting} {text}", label) for text, label in messages(120)]
    result, _ = fitted(write_csv(tmp_path / "rows.csv", rows), toy)
    endings = [f"{greeting} {ending}" for ending in ("lunch garden family", "cash prize offer")]
    assert result.model().scores([endings]).argmax(1).tolist() == [0, 1]


def test_with_time_the_figure_knows_nothing_of_later_rows(run, tmp_path):
    """The labels swap half way. Rows from after that would tell a left-out row of the swap."""
    swapped = {"ham": "spam", "spam": "ham"}
    rows = [(text, swapped[y] if n >= 120 else y, n) for n, (text, y) in enumerate(messages(300))]
    path = write_csv(tmp_path / "rows.csv", rows, ("text", "label", "day"))
    estimate = run(
        path, effort="quick", data__time="day", data__text="text", data__label="label"
    ).estimate
    assert estimate.method == "later" and 130 < estimate.rows < 170 and estimate.value < 0.6


def test_with_no_settings_a_blend_is_champion_and_every_tool_gives_its_scores(
    run, cli, toy_catalog, registry, tmp_path, monkeypatch
):
    import mlflow

    always_blending(monkeypatch, steps=4)
    path = write_csv(tmp_path / "rows.csv", messages(200, list(TOPICS)))
    result = run(path, evaluate__target_accuracy=0.95, **NO_SETTINGS)
    assert result.model.champion and [trial.chosen for trial in result.candidates] == [False, True]
    assert result.estimate.rows > 190 and result.estimate.low < result.estimate.value <= 1
    assert result.automation.certified and result.automation.rows > 150
    assert set(run(path, evaluate__target_accuracy=0.95, **NO_SETTINGS).steps.values()) == {
        "cached"
    }
    expected = Predictor("toy").predict(TEXTS)

    for form in ("transformers", "onnx"):
        status, output, _ = cli("models", "export", "toy", tmp_path / form, f"--format={form}")
        assert status == 0 and ("only its stock checkpoint" in output) == (form != "onnx")
        for ours, theirs in zip(Predictor(tmp_path / form).predict(TEXTS), expected, strict=True):
            assert ours == theirs | {
                key: pytest.approx(theirs[key], abs=1e-4) for key in ("score", "scores")
            }
    assert len(transformers.pipeline("text-classification", tmp_path / "transformers")(TEXTS)) == 12

    packaged = str(Path(result.model.path).parent)
    answers = mlflow.pyfunc.load_model(packaged).predict([{"text": text} for text in TEXTS])
    assert answers[["label", "score"]].to_dict("records") == [
        {"label": one["label"], "score": pytest.approx(one["score"], abs=1e-4)} for one in expected
    ]
    assert mlflow.transformers.load_model(packaged)("cash prize")[0]["label"] in TOPICS
    seen = json.loads(cli("evaluate", "toy", path, "--json")[1])
    assert seen["rows_trained_on"] == result.rows["train"] + result.rows["validation"]


@pytest.mark.slow
def test_a_ridge_is_made_and_answers_without_torch_and_in_int8(registry, toy, cli, inbox, tmp_path):
    settings = {
        "name": "toy",
        "effort": "quick",
        "model.checkpoint": str(toy),
        "evaluate.target_accuracy": 0.95,
    }
    fitted(inbox, toy)  # torch converts an encoder, once for a machine
    code = (
        "import sys; from finetide.inference.serving.follower import *;"
        "import finetide.inference.serving.server;"
        "from finetide.flows.pipeline import *; from finetide.config import load_config;"
        f"run(Context(), load_config({str(inbox)!r}, {settings}));"
        "f = Follower(Registry(), 'toy'); f.look(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert cli("models", "export", "toy", tmp_path / "small", "--format=onnx", "--int8")[0] == 0
    assert Predictor(tmp_path / "small").predict("cash prize")[0]["label"] == "spam"


@pytest.mark.slow
def test_an_encoder_of_one_layer_gives_a_ridge_for_a_blend(inbox, tmp_path):
    flat = save_toy(tmp_path / "flat", num_hidden_layers=1)
    trained, _ = fitted(inbox, flat, train__recipe="blend")
    assert [trial.recipe for trial in trained.result.trials] == ["ridge"]


@pytest.mark.slow
def test_a_small_class_that_is_renamed_replaces_the_champion_and_a_typo_does_not(
    run, tmp_path, caplog
):
    rows = messages(160) + [(text, "news") for text, _ in messages(22, ["news"])]
    rows += [(text, "spma") for text, _ in messages(3, ["spam"], seed=9)]
    path, settings = write_csv(tmp_path / "rows.csv", rows), {"gate__on_inconclusive": "keep"}

    def is_promoted(**label_map):
        return run(path, effort="quick", data__label_map=label_map, **settings).model.champion

    assert is_promoted() and not is_promoted(spma="spam")
    assert is_promoted(spma="spam", news="reports")
    assert "are now held out" not in caplog.text
