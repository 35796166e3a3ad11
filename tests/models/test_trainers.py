"""What every trainer must do, for every kind of task and every family of encoder."""

import json
import random
import shutil

import numpy as np
import pytest
import transformers

from finetide.errors import UserError
from finetide.evaluation.predictions import row_numbers_of
from finetide.evaluation.scores import answers_of, are_right
from finetide.models.model import load
from finetide.models.trainer import TRAINERS
from finetide.steps import train as train_step
from support.toys import TOPICS, messages, save_toy, sentence, write_csv
from support.trainings import TOY_PREFIX, always_blending, as_sentence_encoder, fitted

FINE_TUNING = {"train__learning_rate": 5e-3, "train__epochs": 8}
WAYS = {
    "ridge": {"train__recipe": "ridge"},
    "ridge, stock only": {"train__recipe": "ridge", "model__stock_only": True},
    "blend": {"train__recipe": "blend"},
    "adaptive": {"train__recipe": "adaptive", **FINE_TUNING},
    "classic": {"train__recipe": "classic", **FINE_TUNING},
}
TASKS = ["binary", "multiclass", "multilabel", "regression", "pairs"]


def write_rows(task, path, count=300):
    rng = random.Random(0)
    topics = sorted(TOPICS)[: 2 if task in ("binary", "pairs") else 3]
    rows = []
    for _ in range(count):
        about = rng.sample(topics, rng.randint(1, 2) if task == "multilabel" else 1)
        row = {"text": sentence(rng, *about, *about), "label": about[0]}
        if task == "multilabel":
            row["label"] = about
        elif task == "regression":
            row["label"] = 5000.5 + 900 * topics.index(about[0])
        elif task == "pairs":  # only the second text tells
            row = {"first": sentence(rng), "second": row["text"], "label": about[0]}
        rows.append(row)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def trained_for(task, way, base, folder):
    settings = {"data__text": ["first", "second"]} if task == "pairs" else {"data__task": task}
    if task == "regression":
        settings["metric"] = "pearson"
    return fitted(write_rows(task, folder / "rows.jsonl"), base, **settings, **WAYS[way])


def skill(scores, truth, spec):
    """The share of right answers or labels, or for values the share of variance explained."""
    if spec.task == "regression":
        return 1 - np.square(scores - truth).mean() / truth.var()
    return (answers_of(scores, spec) == truth).mean()


def check_contract(trained, dataset, way, scratch):
    spec = dataset.spec
    truth = dataset.truth("train", "validation", "test")
    # A toy's weights are random, so a linear layer on its vectors can tell only so much.
    least_alone = {"regression": 0.2, "multiclass": 0.5}.get(spec.task, 0.6)
    least = least_alone if trained.plan.stock_only else 0.85

    [chosen] = [trial for trial in trained.result.trials if trial.chosen]
    assert chosen.recipe == WAYS[way]["train__recipe"]

    # Its predictions cover the validation rows and no test row, and only unseen rows measure.
    predictions = trained.result.predictions
    assert set(row_numbers_of(dataset, "validation")) <= set(predictions.rows)
    assert not set(row_numbers_of(dataset, "test")) & set(predictions.rows)
    assert bool(len(predictions.honest().rows)) == (predictions.method == "left-out")
    assert skill(predictions.scores, truth[predictions.rows], spec) > least

    # The saved model has learned the task, and gives the features that the trainer gave.
    model = trained.model()
    texts = dataset.texts("test")
    assert skill(model.scores(texts), dataset.truth("test"), spec) > least
    features = model.features(dataset.texts_at(predictions.rows[:20]))
    assert features == pytest.approx(predictions.features[:20], abs=2e-3)

    # Its folder holds a stock checkpoint that works alone.
    stock = scratch / "stock"
    shutil.copytree(trained.folder, stock, ignore=shutil.ignore_patterns("finetide.json"))
    assert skill(load(stock).scores(texts), dataset.truth("test"), spec) > least_alone


def test_every_trainer_is_tried():
    assert {way["train__recipe"] for way in WAYS.values()} == set(TRAINERS)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("way", WAYS)
def test_every_trainer_learns_every_task(way, task, toy, tmp_path, monkeypatch):
    always_blending(monkeypatch, steps=30)
    check_contract(*trained_for(task, way, toy, tmp_path), way, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "mpnet", "distilbert", "modernbert"])
def test_every_family_works_with_every_trainer(family, tmp_path, monkeypatch):
    always_blending(monkeypatch, steps=30)
    plain = save_toy(tmp_path / "plain", family)
    base = as_sentence_encoder(plain, tmp_path / "base", prefix=TOY_PREFIX)
    for way in ("ridge", "blend", "adaptive"):
        (tmp_path / way).mkdir()
        trained, dataset = trained_for("binary", way, base, tmp_path / way)
        model = trained.model()
        answers = answers_of(model.scores(dataset.texts("test")), model.spec)
        assert are_right(dataset.truth("test"), answers).mean() > 0.85, way

        predictions = trained.result.predictions
        features = model.features(dataset.texts_at(predictions.rows[:20]))
        assert features == pytest.approx(predictions.features[:20], abs=2e-3), way
        assert len(transformers.pipeline("text-classification", trained.folder)("cash")) == 1


@pytest.mark.parametrize("way", ["ridge", "blend", "adaptive"])
def test_a_declared_prefix_is_read_in_training_and_by_stock_tools(
    way, toy_e5, tmp_path, monkeypatch
):
    always_blending(monkeypatch, steps=30)
    trained, dataset = trained_for("binary", way, toy_e5, tmp_path)
    check_contract(trained, dataset, way, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(trained.folder)
    assert tokenizer.decode(tokenizer("cash")["input_ids"]) == f"[CLS] {TOY_PREFIX}cash [SEP]"


def test_a_fine_tuning_is_not_redone_for_other_test_rows(toy, tmp_path):
    write_csv(tmp_path / "d/train.csv", messages(100))
    keys = set()
    for seed in (1, 2):
        write_csv(tmp_path / "d/test.csv", messages(30, seed=seed))
        keys.add(fitted(tmp_path / "d", toy, train__recipe="adaptive", train__epochs=1)[0].ref.key)
    assert len(keys) == 1


@pytest.fixture
def thorough(toy_catalog, monkeypatch):
    monkeypatch.setattr("finetide.models.ridge.blending.STEPS", 1)
    monkeypatch.setattr("finetide.models.finetuning.recipes.LEAST_STEPS", 1)
    return lambda source: fitted(source, "auto", effort="thorough", train__recipe=None)[0]


def test_thorough_keeps_its_first_plan_unless_another_leads_clearly(thorough, inbox, monkeypatch):
    trained = thorough(inbox)
    assert trained.plan.recipe == "blend" and trained.result.trials[-1].recipe == "adaptive"

    own = train_step.TrainedModel.predictions_for

    def ridge_errs(trained, dataset, split):
        predictions = own(trained, dataset, split)
        truth = np.eye(2)[dataset.truth(split)]
        predictions.scores[:] = truth if trained.plan.recipe == "adaptive" else truth[::-1]
        return predictions

    monkeypatch.setattr(train_step.TrainedModel, "predictions_for", ridge_errs)
    trained = thorough(inbox)
    assert [trial.recipe for trial in trained.result.trials if trial.chosen] == ["adaptive"]


def test_a_candidate_that_fails_is_left_out_unless_all_do(thorough, inbox, monkeypatch):
    def fail(*_):
        raise UserError("It broke.")

    monkeypatch.setattr("finetide.models.ridge.trainer.RidgeTrainer.fit", fail)
    trained = thorough(inbox)
    assert trained.plan.recipe == "adaptive" and trained.result.trials[-1].error == "It broke."

    monkeypatch.setattr("finetide.models.finetuning.trainer.FineTuningTrainer.fit", fail)
    with pytest.raises(UserError, match="It broke"):
        thorough(write_csv(inbox, messages(100)))


def test_without_test_rows_thorough_makes_no_choice(thorough, tmp_path):
    write_csv(tmp_path / "d/train.csv", messages(100))
    write_csv(tmp_path / "d/validation.csv", messages(30, seed=1))
    write_csv(tmp_path / "d/test.csv", [(text, "") for text, _ in messages(30, seed=2)])
    assert "adaptive" not in [trial.recipe for trial in thorough(tmp_path / "d").result.trials]
