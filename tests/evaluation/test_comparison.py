"""A champion of categories against a challenger of paths."""

import numpy as np

from finetide.evaluation.comparison import ScoredAnswers, compare
from finetide.spec import Spec


def test_paths_that_have_gained_a_level_are_compared_at_the_champions():
    categories = Spec("multiclass", ["text"], "label", ["card", "loan", "tax"])
    paths = ["card > lost", "card > other", "loan > late", "tax"]
    with_levels = Spec("multiclass", ["text"], "label", paths, levels=["product", "issue"])
    champion = ScoredAnswers.from_scores(categories, np.eye(3)[[0, 0, 1, 2]])
    challenger = ScoredAnswers.from_scores(with_levels, np.eye(4)[[1, 1, 0, 3]])

    comparison = compare(np.arange(4), challenger, champion)
    assert comparison.evidence.spec.labels == categories.labels
    assert comparison.evidence.figures("accuracy") == (0.75, 1)
    assert comparison.new.names == paths[:3]
