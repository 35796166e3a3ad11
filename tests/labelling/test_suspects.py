import numpy as np

from finetide.labelling.suspects import folds_by_hash, suspicion
from finetide.spec import Spec


def test_the_odds_against_a_label_rank_it():
    spec = Spec("multiclass", ["text"], "label", ["a", "b", "c"])
    scores = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0.001, 0.5, 0.499], [0.9, 0.1, 0]])
    found = suspicion(scores, np.array([0, 0, 0, 2]), spec)
    # The last is the only row of its class, which no other fold could have learned.
    assert found.ranked().tolist() == [2, 1, 0, 3] and found.suggested[:3].tolist() == [1, 1, 1]


def test_several_labels_and_values():
    spec = Spec("multilabel", ["text"], "label", ["a", "b", "c"])
    found = suspicion(np.array([[0.01, 0.4, 0.8]]), np.array([[1.0, 1.0, 0.0]]), spec)
    assert (found.scores.tolist(), found.suggested.tolist()) == ([0.99], [[0, 1, 1]])
    values = suspicion(
        np.array([1.1, 2.1, 2.9, 4]), np.array([1, 2, 3, 9]), Spec("regression", [], "", [])
    )
    assert (values.scores > 0.5).tolist() == [False, False, False, True]


def test_equal_texts_share_a_fold():
    folds = folds_by_hash(np.array([50, 10, 50, 20, 30, 40], np.uint64))
    assert folds[0] == folds[2] and len(set(folds)) == 5
