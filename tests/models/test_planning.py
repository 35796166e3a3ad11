"""The whole behaviour of the function that decides what is trained."""

import csv
import json
import random
from pathlib import Path

import pytest

from finetide.config import load_config
from finetide.config.sections import TrainConfig
from finetide.errors import UserError
from finetide.models.encoders import catalog
from finetide.models.encoders.base import Base
from finetide.models.planning import make_plans
from finetide.spec import Spec
from support.toys import write_csv

NAMES = {
    checkpoint.name: name
    for name, checkpoint in vars(catalog).items()
    if isinstance(checkpoint, catalog.Checkpoint)
}
SPECS = {
    "texts": Spec("binary", ["text"], "label", ["a", "b"]),
    "pairs": Spec("binary", ["first", "second"], "label", ["a", "b"]),
    "values": Spec("regression", ["text"], "label", []),
    "unlabelled": Spec("mlm", ["text"], None, []),
}
QUICK = {"effort": "quick"}
THOROUGH = {"effort": "thorough"}
BLEND = {"train.recipe": "blend"}


def fetch(model):
    name = model.checkpoint
    pooling = {"sentences": "mean", "maxima": "max"}.get(name)
    return Base("", "", "", {}, name, pooling=pooling, has_learned_labels=name == "classifier")


def choice_for(rows, settings):
    spec = SPECS[rows.removeprefix("foreign ")]
    config = load_config("mrpc", settings)
    return make_plans(config, spec, lambda: not rows.startswith("foreign"), fetch)


def in_short(plan):
    names = (NAMES.get(encoder.checkpoint, encoder.checkpoint) for encoder in plan.encoders)
    return " ".join([plan.recipe, *names])


@pytest.mark.parametrize(
    ("rows", "settings", "plans", "cause"),
    [
        # Effort, and the kind of rows.
        ("texts", {}, "blend E5 MINILM", None),
        ("texts", QUICK, "ridge E5 MINILM", None),
        ("texts", THOROUGH, "blend E5 MPNET, adaptive E5", None),
        ("values", {}, "blend E5 MINILM", None),
        ("foreign texts", {}, "blend MULTILINGUAL", None),
        ("foreign texts", THOROUGH, "blend MULTILINGUAL, adaptive MULTILINGUAL", None),
        ("pairs", {}, "adaptive PAIRS", "two texts"),
        ("pairs", QUICK, "ridge PAIRS", None),
        ("pairs", THOROUGH, "adaptive DEEPER_PAIRS, adaptive PAIRS", "two texts"),
        ("foreign pairs", {}, "adaptive MULTILINGUAL", "two texts"),
        ("unlabelled", {}, "classic BERT", None),
        # A recipe is obeyed at any effort.
        ("texts", QUICK | {"train.recipe": "adaptive"}, "adaptive E5", None),
        ("texts", QUICK | {"train.recipe": "classic"}, "classic E5", None),
        ("texts", QUICK | BLEND, "blend E5 MINILM", None),
        ("texts", THOROUGH | {"train.recipe": "ridge"}, "ridge E5 MPNET", None),
        ("pairs", BLEND, "blend PAIRS", None),
        ("texts", {"train.recipe": "frozen"}, "ridge E5", None),
        # Settings that a blend obeys.
        ("texts", {"train.class_weights": "balanced"}, "blend E5 MINILM", None),
        ("texts", {"train.precision": "fp32"}, "blend E5 MINILM", None),
        ("texts", {"train.device": "cuda", "train.seed": 1}, "blend E5 MINILM", None),
        ("texts", {"tokenize.max_length": 64, "metric": "accuracy"}, "blend E5 MINILM", None),
        ("texts", QUICK | {"model.stock_only": True}, "ridge E5", None),
        ("texts", {"train.workers": 2, "train.micro_batch_size": 8}, "blend E5 MINILM", None),
        # Settings that only a fine-tuning has.
        ("texts", {"train.epochs": 2}, "adaptive E5", "train.epochs=2"),
        ("texts", THOROUGH | {"train.processes": 2}, "adaptive E5", "train.processes=2"),
        ("texts", {"tokenize.padding": "fixed"}, "adaptive E5", "tokenize.padding=fixed"),
        ("texts", {"model.stock_only": True}, "adaptive E5", "model.stock_only=true"),
        ("texts", {"retrain.mode": "warm"}, "adaptive E5", "retrain.mode=warm"),
        ("texts", {"model.init": "random"}, "adaptive BERT", "model.init=random"),
        # A model of the user's own.
        ("texts", {"model.checkpoint": "sentences"}, "blend sentences", None),
        ("texts", {"model.checkpoint": "bare"}, "adaptive bare", "no sentence encoder"),
        ("texts", {"model.revision": "main"}, "adaptive BERT", "no sentence encoder"),
        ("texts", {"model.checkpoint": "classifier"}, "adaptive classifier", "learned labels"),
        ("texts", {"model.checkpoint": "maxima"}, "adaptive maxima", "by max"),
        ("texts", QUICK | {"model.checkpoint": "bare"}, "ridge bare", None),
        ("texts", THOROUGH | {"model.checkpoint": "bare"}, "adaptive bare, blend bare", "no sent"),
    ],
)
def test_what_is_trained_and_why(rows, settings, plans, cause):
    choice = choice_for(rows, settings)
    assert ", ".join(map(in_short, choice.plans)) == plans
    assert cause in choice.reason if cause else "because" not in choice.reason


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        ("texts", QUICK | {"train.epochs": 2}, "effort=quick trains a ridge.*train.epochs=2"),
        ("texts", QUICK | {"train.precision": "bf16"}, "train.precision=bf16"),
        ("texts", QUICK | {"retrain.mode": "warm"}, "retrain.mode=warm"),
        ("texts", QUICK | {"model.init": "random"}, "model.init=random"),
        ("texts", QUICK | {"model.checkpoint": "classifier"}, "has learned labels"),
        ("texts", BLEND | {"model.checkpoint": "maxima"}, "pools its tokens by max"),
        ("texts", BLEND | {"train.learning_rate": 0.1}, "train.recipe=blend.*learning_rate=0.1"),
        ("texts", BLEND | {"model.stock_only": True}, "model.stock_only=true"),
        ("values", {"train.class_weights": "balanced"}, "these labels are values"),
        ("unlabelled", {"train.recipe": "ridge"}, "only the classic recipe"),
    ],
)
def test_what_is_refused(rows, settings, words):
    with pytest.raises(UserError, match=words):
        choice_for(rows, settings)


def test_a_plan_holds_every_training_setting_that_was_given():
    settings = {"epochs": 5, "batch_size": 3, "warmup": 0.3, "keep": "last", "workers": 1}
    [plan] = choice_for("texts", {f"train.{key}": value for key, value in settings.items()}).plans
    assert plan.settings == TrainConfig(recipe="adaptive", **settings)


def test_classic_is_the_published_recipe_unless_it_is_changed():
    [plan] = choice_for("pairs", {"train.recipe": "classic"}).plans
    assert (plan.settings.epochs, plan.max_length) == (3, 128)
    [plan] = choice_for("pairs", {"train.recipe": "classic", "tokenize.max_length": None}).plans
    assert plan.max_length is None


def test_a_name_keeps_reading_other_languages_until_they_are_rare_or_it_is_asked(
    run, inbox, toy, toy_catalog, monkeypatch
):
    monkeypatch.setattr(catalog, "MULTILINGUAL", catalog.Checkpoint(str(toy), None))

    def is_multilingual(share, **settings):
        monkeypatch.setattr("finetide.steps.choose_model._foreign_share", lambda *_: share)
        result = run(inbox, model__checkpoint="auto", effort="quick", **settings)
        return result.candidates[0].checkpoint == str(toy)

    assert is_multilingual(0.09) and is_multilingual(0.05)
    assert not is_multilingual(0.05, model__search=True)


def test_the_manual_lists_each_model_at_its_revision():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    for name in NAMES.values():
        checkpoint = getattr(catalog, name)
        assert f"`{checkpoint.name}`" in manual and (checkpoint.revision or "")[:7] in manual


@pytest.mark.slow
def test_with_no_flags_few_labels_beat_tf_idf(cli, registry, public_data, tmp_path):
    for split in ("train", "test"):
        with (public_data / f"banking77/{split}.csv").open(newline="") as file:
            rows = list(csv.reader(file))[1:]
        intents = sorted({intent for _, intent in rows})[::5]
        rows = [row for row in rows if row[1] in intents]
        write_csv(tmp_path / f"few/{split}.csv", random.Random(0).sample(rows, 300))
    for effort in ("quick", "standard"):
        _, output, notices = cli("run", tmp_path / "few", f"--effort={effort}", "--json")
        result = json.loads(output)
        ours, theirs = (result[key]["test"]["accuracy"] for key in ("metrics", "yardstick"))
        assert ours > max(theirs, 0.93) and "suits English single texts" in notices
        assert result["estimate"]["low"] - 0.03 < ours and result["estimate"]["rows"] > 550
