import pytest

from finetide.encoder.heads import fit_head
from finetide.encoder.loading import load_model
from finetide.spec import Spec
from support.toys import save_toy


@pytest.mark.parametrize(
    ("labels", "grow", "kept"),
    [
        (["ham", "spam"], False, {0: 1, 1: 0}),
        (["no", "yes"], False, {}),
        (["ham", "news", "spam"], False, {}),
        (["ham", "news", "spam"], True, {0: 1, 2: 0}),
    ],
)
def test_a_trained_head_is_matched_by_name_or_replaced(tmp_path, labels, grow, kept):
    save_toy(tmp_path, head="AutoModelForSequenceClassification", id2label={0: "SPAM", 1: "HAM"})
    model, missing = load_model(tmp_path, "classifier")
    before = model.classifier.weight.clone()
    fit_head(model, Spec("multiclass", ["text"], "label", labels), missing, grow)
    after = model.classifier.weight
    assert {
        new: old for new in range(len(labels)) for old in (0, 1) if after[new].equal(before[old])
    } == kept
    assert list(model.config.id2label.values()) == labels
