"""Models that learn from more than a text and a class: columns, paths and a machine's labels."""

import random

import numpy as np
import pytest

from finetide.data.beside import column_values
from finetide.errors import UserError
from finetide.evaluation.scores import scores_of
from finetide.models import conversion
from finetide.models.encoders.tokens import Windows, cut
from finetide.models.model import export_onnx
from finetide.models.ridge import kernel
from finetide.models.ridge.examples import Calibration, Examples, MachineLabels
from finetide.models.ridge.least_squares import LeastSquares, left_out_by_kernel
from finetide.models.ridge.left_out import CalibratedRegression
from finetide.models.ridge.machine_labels import best_ridge
from finetide.spec import Spec
from finetide.store.store import Store
from support.toys import TOPICS, messages, sentence, write_csv
from support.trainings import always_blending, fitted

COLUMNS = ["amount", "channel", "noise"]
HEADER = ["text", *COLUMNS, "label", "llm"]


def write_payments(path, checked=400):
    """The text tells the top level, and only the amount and the channel together tell the leaf."""
    rng = random.Random(0)
    rows = []
    for number in range(400):
        topic = rng.choice(sorted(TOPICS)[:2])
        amount = rng.choice([rng.randint(1, 50), rng.randint(5000, 9000)])
        channel = rng.choice(["mail", "phone", ""])
        label = f"{topic} > {'urgent' if amount > 50 and channel != 'mail' else 'other'}"
        by_person = label if number < checked else ""
        rows.append([sentence(rng, topic, topic), amount, channel, rng.random(), by_person, label])
    return write_csv(path, rows, HEADER)


def with_columns(source, toy, **settings):
    return fitted(
        source, toy, data__text="text", data__label="label", data__columns=COLUMNS, **settings
    )


@pytest.mark.parametrize("recipe", ["ridge", "blend"])
def test_the_saved_model_uses_columns_paths_and_machine_labels(recipe, toy, tmp_path, monkeypatch):
    always_blending(monkeypatch, steps=4)
    source = write_payments(tmp_path / "rows.csv", checked=200)
    trained, dataset = with_columns(source, toy, train__recipe=recipe, data__machine_label="llm")
    weights = trained.result.log.column_weights
    assert weights["amount"] and weights["channel"] and not weights["noise"]

    model = trained.model()
    texts = dataset.texts("test")
    columns = dataset.columns("test")
    scores = model.scores(texts, columns)
    assert (scores.argmax(1) == dataset.truth("test")).mean() > 0.85
    assert model.outputs_with(Store(), texts, columns).scores == pytest.approx(scores, abs=1e-4)
    whole_rows = [erase([set()])[0] for erase in model.erasers(texts, columns)]
    assert np.array(whole_rows) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(ValueError, match="amount, channel, noise"):
        model.scores(texts)

    odd = {"amount": [None, 1e300], "channel": ["pigeon", None], "noise": [None, -5]}
    assert np.isfinite(model.scores([texts[0][:2]], column_values(odd, model.spec))).all()

    if recipe == "ridge":
        exported = tmp_path / "onnx"
        exported.mkdir()
        assert export_onnx(trained.folder, exported).scores(texts, columns) == pytest.approx(
            scores, abs=1e-4
        )
        assert conversion.quantize(exported).scores(texts, columns) == pytest.approx(
            scores, abs=0.1
        )


def test_the_graph_gives_what_the_fitted_ridges_give(toy, tmp_path, monkeypatch):
    from finetide.models.ridge import trainer

    written = []
    write = trainer._write_graph
    monkeypatch.setattr(
        trainer, "_write_graph", lambda *given: (written.append(given[1]), write(*given))
    )
    source = write_payments(tmp_path / "rows.csv", checked=100)
    trained, dataset = with_columns(source, toy, data__machine_label="llm")

    [best] = written
    outputs = best.regression.outputs(best.examples, np.arange(len(dataset.table("train"))))
    expected = scores_of(best.calibration.logits(outputs), dataset.spec)
    found = trained.model().scores(dataset.texts("train"), dataset.columns("train"))
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("setting", [{"train__recipe": "adaptive"}, {"model__stock_only": True}])
def test_a_stock_checkpoint_is_refused_columns(setting, toy, tmp_path):
    with pytest.raises(UserError, match="no input for columns"):
        with_columns(write_payments(tmp_path / "rows.csv"), toy, **setting)


def test_both_ways_of_leaving_out_agree():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 8))
    targets = rng.normal(size=(30, 2))
    blocks = rng.integers(12, size=25)
    [expected] = LeastSquares.fit(features.__getitem__, targets).left_out(
        np.arange(25), blocks, [0.5]
    )
    found = left_out_by_kernel(features @ features.T, targets, blocks, 0.5)
    assert found == pytest.approx(expected, abs=1e-5)


def clusters(truth, seed, labels, signal=1.5, **spec):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(len(truth), 16)) + signal * np.eye(16)[truth]
    tokens = [np.array([1, 2])] * len(truth)
    spec = Spec("multiclass", ["text"], "label", labels, **spec)
    return Examples(spec, tokens, [vectors], truth, np.arange(len(truth)))


def accuracy(examples, new):
    rows = np.arange(len(examples.blocks))
    ridge = CalibratedRegression.calibrated(examples, best_ridge(examples), rows)
    outputs = ridge.regression.outputs(new, np.arange(len(new.truth)))
    return (ridge.calibration.logits(outputs).argmax(1) == new.truth).mean()


@pytest.mark.parametrize(
    ("says", "least_gain"), [([0, 1, 2, 3], 0.03), ([1, 2, 3, 0], 0.02), ([0, 0, 0, 0], -0.01)]
)
def test_a_machine_helps_even_with_a_habit_and_a_useless_one_does_no_harm(says, least_gain):
    gains = []
    for seed in range(4):
        truth = np.arange(400) % 4
        true = clusters(truth, seed, list("abcd"))
        new = clusters(np.arange(1000) % 4, seed + 100, list("abcd"))
        answers = np.array(says)[truth]
        is_only_label = np.arange(400) >= 40
        machine = MachineLabels(answers, is_only_label, np.zeros(400, bool))
        labels = np.where(is_only_label, answers, truth)
        taught = Examples(
            true.spec, true.tokens, true.vectors, labels, true.blocks, machine=machine
        )
        gains.append(accuracy(taught, new) - accuracy(true.only(np.arange(40)), new))
    assert np.mean(gains) > least_gain


def test_a_leaf_gains_from_its_siblings_rows():
    """The vectors tell only the parent, so a flat ridge spreads that evidence over its leaves."""
    labels = [f"{parent} > {leaf}" for parent in "abc" for leaf in range(8)]
    truth = np.arange(120) % 24
    by_parent = clusters(truth // 8, 0, labels, signal=2.5)
    rows = np.arange(120)

    losses = []
    for levels in (None, ["top", "leaf"]):
        spec = Spec("multiclass", ["text"], "label", labels, levels=levels)
        examples = Examples(spec, by_parent.tokens, by_parent.vectors, truth, rows)
        outputs = kernel.fit(examples).left_out(rows, rows)
        losses.append(Calibration.fit(examples, rows, outputs).loss)
    assert losses[1] < 0.9 * losses[0]


def test_a_leaf_of_one_row_does_not_take_its_siblings_rows():
    """The outputs tell the parent well and the leaf poorly, as with a desk's sub-categories."""
    labels = ["a > 0", "a > 1", "a > 2", "b > 0", "b > 1", "a > rare"]
    truth = np.append(np.arange(1000) % 5, 5)
    rows = np.arange(len(truth))
    spec = Spec("multiclass", ["text"], "label", labels, levels=["top", "leaf"])
    examples = Examples(spec, [], [], truth, rows, class_balance=0.5)

    by_parent = examples.kinships[0][truth]
    by_parent[:, 5] = 0
    outputs = by_parent / by_parent.sum(1, keepdims=True)
    outputs += 0.1 * np.eye(6)[truth]
    outputs[:, :5] += np.random.default_rng(0).normal(0, 0.15, (len(rows), 5))
    answers = Calibration.fit(examples, rows, outputs).logits(outputs).argmax(1)
    assert np.mean(answers == 5) < 0.05


@pytest.mark.parametrize("tokens", [2, 191, 192, 193, 5000])
def test_windows_open_and_close_a_text_and_are_evenly_spaced(tokens):
    places = Windows.over_whole_text(192).places(tokens)
    assert len(places) == len(set(places)) == min(tokens, 192)
    assert places[0] == 0 and places[-1] == tokens - 1
    assert places.mean() == pytest.approx((tokens - 1) / 2, abs=1)

    ids = np.arange(tokens)
    assert list(ids[Windows(192, 1).places(tokens)]) == list(cut(ids, 192))


def test_the_encoders_read_all_parts_of_a_long_text(toy_catalog, tmp_path):
    rng = random.Random(0)
    first, second = sorted(TOPICS)[:2]
    trained, _ = fitted(write_csv(tmp_path / "rows.csv", messages(80)), "auto")
    model = trained.model()

    def about(topic, sentences):
        return " ".join(sentence(rng, topic, topic, topic) for _ in range(sentences))

    opening = about(first, 40)
    texts = [[f"{opening} {about(topic, 200)}" for topic in (first, second)] + ["cash"]]
    outputs = model.outputs(texts)
    assert not np.allclose(outputs.features[0], outputs.features[1], atol=0.01)
    assert model.outputs_with(Store(), texts).features == pytest.approx(outputs.features, abs=1e-4)
    whole_rows = [erase([set()])[0] for erase in model.erasers(texts)]
    assert np.array(whole_rows) == pytest.approx(outputs.scores, abs=1e-3)
