import numpy as np
import pyarrow as pa
import pytest

from finetide.labelling.drift import drift
from finetide.labelling.scored import Known, Scored
from finetide.spec import Spec
from support.toys import messages


def scored(count, seed, centre=0):
    rows = pa.table({"sentence1": [text for text, _ in messages(count, seed=seed)]})
    features = np.random.default_rng(seed).normal(centre, 1, (count, 4))
    return Scored(rows, np.tile([0.9, 0.1], (count, 1)), features)


@pytest.mark.parametrize("held_out, is_rough", [(60, True), (600, False)])
def test_either_verdict_says_so_when_it_rests_on_few_held_out_rows(held_out, is_rough):
    spec = Spec("binary", ["text"], "label", ["ham", "spam"])
    known = Known.of(spec, scored(200, 0), scored(held_out, 1))
    calm, moved = (
        drift(recent, known, known.held_out.rows, len(recent))
        for recent in (scored(200, 3), scored(200, 2, centre=9))
    )
    assert (calm.drifted, moved.drifted) == (False, True)
    for found in (calm, moved):
        assert (f"only {held_out} held-out rows" in found.reason) == is_rough
