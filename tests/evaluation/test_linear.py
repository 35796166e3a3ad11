import json
import random

import numpy as np
import pytest
import transformers
from sklearn.linear_model import LogisticRegression

from finetide.evaluation.linear import fit_linear
from finetide.evaluation.scores import scores_of
from finetide.inference import Predictor
from finetide.spec import Spec
from support.toys import TOPICS, messages, sentence


@pytest.mark.parametrize("present", [[0, 2], [0, 1, 3]])
def test_the_layer_gives_scikit_learns_scores_and_none_to_a_class_without_rows(present):
    rng, spec = np.random.default_rng(0), Spec("multiclass", ["text"], "label", list("abcd"))
    truth = rng.choice(present, 60)
    features = rng.normal(size=(60, 5)) + truth[:, None]
    scores = scores_of(fit_linear(features, truth, spec, 1, False).logits(features), spec)
    expected = LogisticRegression().fit(features, truth).predict_proba(features)
    assert scores[:, present] == pytest.approx(expected, abs=0.01)


def test_a_quick_model_is_an_ordinary_checkpoint_with_the_base_encoder(run, inbox, toy):
    result = run(inbox, effort="quick", model__stock_only=True)
    [trial] = result.candidates
    assert trial.recipe == "ridge" and result.metrics["test"]["accuracy"] > 0.85
    stock = transformers.pipeline("text-classification", result.model.path)
    texts = [text for text, _ in messages(20, seed=1)]
    assert stock(texts, batch_size=8) == [
        {"label": answer["label"], "score": pytest.approx(answer["score"], abs=1e-4)}
        for answer in Predictor("toy").predict(texts)
    ]
    for name, weight in transformers.AutoModel.from_pretrained(toy).encoder.state_dict().items():
        assert weight.equal(stock.model.bert.encoder.state_dict()[name])


@pytest.mark.parametrize("task", ["multilabel", "regression", "pairs"])
def test_a_stock_ridge_and_tf_idf_learn_every_kind_of_task(run, tmp_path, task):
    rng = random.Random(0)
    topics = [rng.sample(sorted(TOPICS), rng.randint(1, 2)) for _ in range(500)]
    rows = [{"text": sentence(rng, *names), "label": names} for names in topics]
    for row in rows if task != "multilabel" else ():
        row["label"] = 0.5 + 100 * ("spam" in row["label"])
        if task == "pairs":
            row |= {"text_pair": row["text"] if row["label"] > 1 else sentence(rng)}
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = run(
        path,
        effort="quick",
        model__stock_only=True,
        data__task=None if task == "multilabel" else "regression",
        metric=None if task == "multilabel" else "pearson",
    )
    assert result.yardstick["test"][result.metric] > 0.9
    assert result.metrics["test"][result.metric] > result.baseline["test"][result.metric] + 0.3
    assert (result.thresholds or {}).keys() == (TOPICS.keys() if task == "multilabel" else set())
