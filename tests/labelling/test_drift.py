from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from finetide.evaluation.record import Abstention
from finetide.labelling import drift as drifting
from finetide.labelling.drift import drift
from finetide.labelling.scored import Scored
from finetide.spec import Spec
from support.toys import messages

RIDGE = Spec("binary", ["text"], "label", ["ham", "spam"], kind="ridge")


def scored(count, seed, new=0):
    """The words stay as they were. The features of so many rows gather in a new place."""
    rows = pa.table({"sentence1": [text for text, _ in messages(count, seed=seed)]})
    features = np.random.default_rng(seed).normal(0, 1, (count, 32))
    features[:new, 0] += 8
    return Scored(rows, np.tile([0.9, 0.1], (count, 1)), features)


def test_false_alarms_come_at_the_level_and_new_topics_are_found(monkeypatch):
    monkeypatch.setattr(drifting, "SHUFFLES", 49)
    monkeypatch.setattr(drifting, "LEVEL", 0.1)
    calm, moved = (
        np.mean(
            [
                drift(scored(60, n, new), scored(80, 1000 + n), RIDGE, None, 60).drifted
                for n in range(count)
            ]
        )
        for new, count in ((0, 150), (15, 20))
    )
    assert 0.02 < calm < 0.18 and moved > 0.9


def test_it_says_what_it_could_have_missed_and_more_texts_make_that_less():
    def missable(earlier):
        found = drift(scored(300, 1), scored(earlier, 2), RIDGE, None, 300)
        assert not found.drifted and f"against {earlier:,} earlier texts" in found.reason
        return int(found.reason.split("about ")[1].split("%")[0])

    assert missable(60) > 1.3 * missable(1000) > 0


def test_a_fine_tuned_models_features_are_not_compared_and_the_usual_share_is_the_reports():
    automation = Abstention(0.8, 0.62, 0.97, True, 0.95, 300, None)
    sides = scored(200, 1), scored(200, 1, new=200)  # as training leaves the rows that it saw
    assert drift(*sides, RIDGE, automation, 200).drifted
    found = drift(*sides, replace(RIDGE, kind=None), automation, 200)
    assert not found.drifted and found.signals["confident"].usual == pytest.approx(0.62)
