import numpy as np
import pytest
from scipy import special

from finetide.inference.words import EXPLAINED_WORDS, weighty_words
from finetide.models.model import Model, Outputs
from finetide.spec import Spec

WEIGHTS = {"staff": 2.0, "lovely": 1.0, "waited": -1.5, "me": 0.1}


class WordCounter(Model):
    """A logistic model of the words, which counts the texts that it scores."""

    spec = Spec("multiclass", ["text"], "label", ["other", "staff"])
    scored = 0

    def outputs(self, texts, columns=None):
        self.scored += len(texts[0])
        logits = [sum(WEIGHTS.get(word, 0) for word in text.lower().split()) for text in texts[0]]
        scores = special.expit(np.outer(logits, [-1, 1]))
        return Outputs(scores, scores)


def explained(model, text):
    [words] = weighty_words(model, [[text]], np.array([[False, True]]))
    return {word["text"]: word["weight"] for word in words}


def test_the_words_are_those_whose_deletion_lowers_the_score_most():
    words = explained(WordCounter(), "The Staff were lovely but I waited and nobody told me")
    assert list(words) == ["Staff", "lovely", "me"]
    assert words["Staff"] == pytest.approx(special.expit(1.6) - special.expit(-0.4))


@pytest.mark.parametrize(("size", "most_scored"), [(38, 41), (150, 57), (8000, 74)])
def test_a_long_text_costs_a_bounded_number_of_predictions(size, most_scored):
    filler = [f"w{number}" for number in range(size)]
    read = min(size, EXPLAINED_WORDS)
    filler.insert(read // 3, "lovely")
    filler.insert(read - 5, "staff")
    model = WordCounter()
    assert list(explained(model, " ".join(filler))) == ["staff", "lovely"]
    assert model.scored <= most_scored
