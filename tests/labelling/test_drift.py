import numpy as np
import pyarrow as pa
import pytest

from finetide.evaluation.record import Abstention
from finetide.labelling import drift as drifting
from finetide.labelling.drift import drift
from finetide.labelling.scored import ScoredRows
from finetide.spec import Spec
from support.toys import messages

SPEC = Spec("binary", ["text"], "label", ["ham", "spam"])


def check(recent, earlier, abstention=None, frozen_features=True):
    return drift(recent, earlier, SPEC, abstention, len(recent), frozen_features=frozen_features)


def scored(count, seed, new=0):
    """The words stay as they were. The features of so many rows gather in a new place."""
    rows = pa.table({"sentence1": [text for text, _ in messages(count, seed=seed)]})
    features = np.random.default_rng(seed).normal(0, 1, (count, 32))
    features[:new, 0] += 8
    return ScoredRows(rows, np.tile([0.9, 0.1], (count, 1)), features)


def test_false_alarms_come_at_the_level_and_new_topics_are_found(monkeypatch):
    monkeypatch.setattr(drifting, "SHUFFLES", 49)
    monkeypatch.setattr(drifting, "FALSE_ALARM_RATE", 0.1)

    def share_drifted(checks, new):
        sides = [(scored(60, seed, new), scored(80, 1000 + seed)) for seed in range(checks)]
        return np.mean([check(recent, earlier).drifted for recent, earlier in sides])

    assert 0.02 < share_drifted(150, new=0) < 0.18
    assert share_drifted(20, new=15) > 0.9


def test_it_says_what_it_could_have_missed_and_more_texts_make_that_less():
    def missable(earlier):
        found = check(scored(300, 1), scored(earlier, 2))
        assert not found.drifted and f"against {earlier:,} earlier texts" in found.reason
        return int(found.reason.split("about ")[1].split("%")[0])

    assert missable(60) > 1.3 * missable(1000) > 0


def test_trained_features_are_not_compared_and_the_usual_share_is_the_reports():
    abstention = Abstention(0.8, 0.62, 0.97, True, 0.95, 300, None)
    recent = scored(200, 1)
    earlier = scored(200, 1, new=200)  # as training leaves the rows that it saw
    assert check(recent, earlier, abstention).drifted

    result = check(recent, earlier, abstention, frozen_features=False)
    assert not result.drifted
    assert result.signals["confident"].usual == pytest.approx(0.62)
