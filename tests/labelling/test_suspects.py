import numpy as np

from finetide.labelling.suspects import suspicion
from finetide.spec import Spec


def test_the_odds_against_a_label_rank_it():
    spec = Spec("multiclass", ["text"], "label", ["a", "b", "c"])
    scores = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0.001, 0.5, 0.499], [0.9, 0.1, 0]])
    found = suspicion(scores, np.array([0, 0, 0, 2]), spec)
    # The last is the only row of its class, which no other fold could have learned.
    assert found.ranked().tolist() == [2, 1, 0, 3] and found.suggested[:3].tolist() == [1, 1, 1]


def test_a_rare_label_is_not_doubted_for_being_rare():
    spec = Spec("multilabel", ["text"], "label", ["a", "b", "c"])
    truth = np.zeros((1000, 3))
    truth[:500, 0] = 1
    truth[:12, 1] = 1
    truth[12:14, 2] = 1
    scores = truth * [0.9, 0.05, 0] + 0.001
    scores[0, 1] = 0.0001
    scores[20, 0] = 0.05
    scores[999, 0] = 0.9
    found = suspicion(scores, truth, spec)
    assert np.flatnonzero(found.scores > 0.8).tolist() == [0, 20, 999]
    assert found.suggested[[0, 20, 999]].tolist() == [[1, 0, 0], [0, 0, 0], [1, 0, 0]]


def test_values():
    values = suspicion(
        np.array([1.1, 2.1, 2.9, 4]), np.array([1, 2, 3, 9]), Spec("regression", [], "", [])
    )
    assert (values.scores > 0.5).tolist() == [False, False, False, True]
