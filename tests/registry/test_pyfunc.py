"""MLflow's pyfunc answers as finetide does, with the version and what is confident."""

import pytest

from finetide.inference import Predictor
from support.toys import messages, write_csv

FIELDS = ("label", "score", "confident", "version")


@pytest.mark.parametrize("recipe", ["ridge", pytest.param("adaptive", marks=pytest.mark.slow)])
def test_it_applies_the_thresholds_and_names_the_version(
    run, registry, tmp_path, monkeypatch, recipe
):
    import mlflow

    classes = {"spam": "spam", "ham": "un-spam"}  # so the positive label is not the second
    rows = [(text, classes[topic]) for text, topic in messages(600)]
    settings = {"evaluate__threshold": 0.999, "evaluate__target_accuracy": 0.9}
    run(write_csv(tmp_path / "rows.csv", rows), train__recipe=recipe, **settings)

    texts = [text for text, _ in messages(20, seed=1)] + ["ba cash de lunch prize", "é", " "]
    answers = Predictor("toy@1").predict(texts)
    assert {answer["confident"] for answer in answers[:-1]} == {True, False}
    assert any(answer["score"] < 0.5 for answer in answers[:-1])  # the threshold decided

    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.uri)
    pyfunc = mlflow.pyfunc.load_model("models:/toy/1")
    served = pyfunc.predict([{"text": text} for text in texts]).to_dict("records")
    for theirs, ours in zip(served, answers, strict=True):
        assert theirs == pytest.approx({field: ours[field] for field in FIELDS}, abs=1e-4)
