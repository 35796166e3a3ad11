import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from finetide.errors import UserError
from finetide.evaluation.predictions import Predictions
from finetide.inference import Predictor
from finetide.models import catalog
from finetide.models.model import load
from finetide.models.ridge import bert
from finetide.steps import ridge as steps
from support.ridges import fitted
from support.toys import FILLER, TOPICS, messages, save_toy, sentence, write_csv

TEXTS = [text for text, _ in messages(12, list(TOPICS), seed=5)]
NO_SETTINGS = {"model__checkpoint": "auto", "train__learning_rate": None, "train__epochs": None}


@pytest.fixture
def toy_catalog(toy, tmp_path, monkeypatch):
    second = save_toy(tmp_path / "second", hidden_size=16, num_hidden_layers=1)
    monkeypatch.setattr(catalog, "E5", catalog.Entry(str(toy), None))
    monkeypatch.setattr(catalog, "MINILM", catalog.Entry(str(second), None))
    monkeypatch.setattr(steps, "STEPS", 4)


def rows_for(task, count=150):
    rng = random.Random(0)
    topics = [
        rng.sample(sorted(TOPICS), rng.randint(1, 1 + (task == "multilabel"))) for _ in range(count)
    ]
    values = {"multiclass": lambda t: t[0], "regression": lambda t: 5000.5 + 900 * len(t[0])}
    return [{"text": sentence(rng, *t), "label": values.get(task, list)(t)} for t in topics]


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_the_graph_gives_the_encoders_own_means(toy):
    tokens = [np.array([2, *range(5, 5 + length), 3]) for length in (0, 7, 3, 30)]
    [found], model = (
        bert.encode(bert.Bert.at(toy), tokens),
        transformers.AutoModel.from_pretrained(toy),
    )
    for ids, means in zip(tokens, found, strict=True):
        states = model(torch.tensor(ids)[None], output_hidden_states=True).hidden_states[1:]
        assert means == pytest.approx(torch.cat(states).mean(1).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
@pytest.mark.parametrize("recipe", ["ridge", "blend"])
def test_each_task_is_learned_by_the_whole_model_and_by_its_stock_checkpoint(
    task, recipe, toy, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "STEPS", 60)
    monkeypatch.setattr(steps, "GAIN", np.inf)  # the toy's words alone are enough
    monkeypatch.setattr("finetide.models.ridge.assembly.Fitted.loss_on", lambda *_: 0)
    monkeypatch.setattr("finetide.models.ridge.top_layers.RATE", 5e-3)
    path = write_rows(tmp_path / "rows.jsonl", rows_for(task, 300))
    options = {"data__task": task, "metric": "pearson" if task == "regression" else None}
    result, dataset = fitted(path, toy, train__recipe=recipe, **options)
    assert [one.recipe for one in result.trials if one.chosen] == [recipe] and result.score > 0.9

    texts, truth = dataset.texts("test"), dataset.truth("test")
    stock = shutil.copytree(result.folder, tmp_path / "stock")
    (stock / "finetide.json").unlink()
    for model, least in ((load(result.folder), 0.9), (load(stock), 0.6)):
        scores = model.scores(texts)
        if task == "regression":
            assert 1 - np.square(scores - truth).mean() / truth.var() > least - 0.3
        else:
            assert (truth == (scores.argmax(1) if truth.ndim == 1 else scores > 0.5)).mean() > least


def test_a_blend_that_wins_by_its_loss_alone_is_explained(run, inbox, monkeypatch):
    monkeypatch.setattr(steps, "STEPS", 2)
    monkeypatch.setattr(steps, "GAIN", np.inf)
    monkeypatch.setattr("finetide.models.ridge.assembly.Fitted.loss_on", lambda *_: 0)
    scores = iter([0.9, 0.8, 0.8])
    monkeypatch.setattr(steps, "metric_at_best", lambda *_: next(scores))
    assert "goes by how well their scores fit" in str(run(inbox, train__recipe="blend").advice)


def test_a_left_out_score_is_what_the_saved_model_would_give_without_the_row(toy, tmp_path):
    """A repeated text with a wrong label would vouch for itself, were its copies not left out."""
    rows = messages(200) + [
        (f"cash prize winner ba da fo gu ki lo{'!' * n}", "ham") for n in range(5)
    ]
    write_csv(tmp_path / "d/train.csv", rows)
    for split in ("validation", "test"):
        write_csv(tmp_path / f"d/{split}.csv", messages(20, seed=len(split)))
    result, dataset = fitted(tmp_path / "d", toy)
    table, texts = Predictions.load(result.folder.parent), dataset.texts("train")[0]
    copies = [at for at, text in enumerate(texts) if text.startswith("cash prize winner ba da fo")]
    assert len(copies) == 5 and table.among(copies).scores[:, 0].max() < 0.2
    assert load(result.folder).scores([[texts[copies[0]]]])[0, 0] > 0.5
    assert len(table.rows) == len(texts) + 20  # the validation rows were learned from


def test_a_description_teaches_a_class_that_has_almost_no_rows(toy, tmp_path):
    rows = messages(100) + [(" ".join(FILLER[n : n + 5]) + " vote", "c3") for n in range(0, 20, 5)]
    path, texts = write_csv(tmp_path / "rows.csv", rows), [["storm market league"]]
    plain, described = (
        load(fitted(path, toy, data__classes=classes)[0].folder).scores(texts)[0, 0]
        for classes in ({}, {"c3": "storm, market or league"})
    )
    assert described > 0.8 and described > plain + 0.2


def test_only_new_texts_are_encoded(toy, tmp_path, monkeypatch):
    counts, encode = [], bert.encode
    monkeypatch.setattr(bert, "encode", lambda b, ids: counts.append(len(ids)) or encode(b, ids))
    first, second = (
        fitted(write_csv(tmp_path / f"{n}.csv", messages(210)[:n]), toy) for n in (200, 210)
    )
    assert counts[1] == second[0].training["examples"] - first[0].training["examples"] > 0

    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "other"))
    afresh = load(fitted(tmp_path / "210.csv", toy)[0].folder).scores([TEXTS])
    assert load(second[0].folder).scores([TEXTS]) == pytest.approx(afresh, abs=1e-3)


def test_the_words_beyond_the_encoders_limit_are_read(toy, tmp_path):
    greeting = " ".join(FILLER * 4)  # 160 tokens, where the toy takes 130
    rows = [(f"{greeting} {text}", label) for text, label in messages(120)]
    result, _ = fitted(write_csv(tmp_path / "rows.csv", rows), toy)
    endings = [f"{greeting} {ending}" for ending in ("lunch garden family", "cash prize offer")]
    assert load(result.folder).scores([endings]).argmax(1).tolist() == [0, 1]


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
    run, cli, toy_catalog, registry, tmp_path
):
    import mlflow

    path = write_csv(tmp_path / "rows.csv", messages(200, list(TOPICS)))
    result = run(path, evaluate__target_accuracy=0.95, **NO_SETTINGS)
    assert result.model.champion and registry.record(registry.get("toy")).spec.kind == "ridge"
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
    assert answers.to_dict("records") == [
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


def test_a_recipe_that_cannot_be_is_refused_and_quick_falls_back(run, inbox, tmp_path):
    other = save_toy(tmp_path / "other", "distilbert")
    with pytest.raises(UserError, match="needs a plain BERT"):
        run(inbox, model__checkpoint=str(other), train__recipe="blend")
    with pytest.raises(UserError, match="more than a stock checkpoint"):
        run(inbox, model__stock_only=True, train__recipe="ridge")
    assert run(inbox, model__checkpoint=str(other), effort="quick").candidates[0].recipe == "frozen"


def test_an_encoder_of_one_layer_gives_a_ridge_for_a_blend(inbox, tmp_path):
    flat = save_toy(tmp_path / "flat", num_hidden_layers=1)
    assert [one.recipe for one in fitted(inbox, flat, train__recipe="blend")[0].trials] == ["ridge"]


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
