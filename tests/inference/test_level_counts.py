import numpy as np
import pytest
from scipy import special

from finetide.inference import counting
from finetide.inference.counts_page import write_page
from finetide.inference.level_counts import LevelQuantifier
from finetide.spec import Spec

PATHS = ["card > lost", "card > other", "card", "loan > rate", "loan > other", "<b>fraud"]
SPEC = Spec("multiclass", ["text"], "label", PATHS, levels=["product", "issue"])
PARENTS = np.array([0, 0, 0, 1, 1, 2])


def drawn(rng, rows, shares):
    """Scores that tell the products well apart, and the issues poorly."""
    truth = rng.choice(len(PATHS), rows, p=shares)
    by_product = 2.5 * (np.eye(3)[PARENTS[truth]] * 2.5 + rng.normal(size=(rows, 3)))
    by_issue = 1.5 * (np.eye(6)[truth] * 1.5 + rng.normal(size=(rows, 6)))
    return truth, special.softmax(by_product[:, PARENTS] + by_issue, axis=1)


def test_each_level_holds_its_true_counts_and_children_add_up_to_their_parent():
    rng = np.random.default_rng(0)
    held = []
    for _ in range(40):
        quantifier = LevelQuantifier.fit(*drawn(rng, 400, [1 / 6] * 6), SPEC)
        truth, scores = drawn(rng, 1000, rng.dirichlet([8] * 6))
        products, issues = quantifier.counts(scores)

        sums = np.bincount(PARENTS, issues.ranges.estimate)
        assert sums == pytest.approx(products.ranges.estimate, abs=0.2)
        assert np.bincount(PARENTS, issues.predicted).tolist() == products.predicted.tolist()
        for level, labels in ((products, PARENTS[truth]), (issues, truth)):
            true_counts = np.bincount(labels)
            held += list((level.ranges.low <= true_counts) & (true_counts <= level.ranges.high))
    assert np.mean(held) > 0.87


def test_files_go_level_by_level_and_say_whose_labels_correct_them(tmp_path):
    rng = np.random.default_rng(0)
    quantifier = LevelQuantifier.fit(*drawn(rng, 400, [1 / 6] * 6), SPEC)
    _, scores = drawn(rng, 500, [0.1, 0.1, 0.1, 0.4, 0.2, 0.1])
    groups = [({"team": "a"}, np.arange(200)), ({"team": "b"}, np.arange(200, 500))]
    counts = counting.count(
        "toy@1", quantifier, scores, groups, measures_agreement=True, empty_rows=0, cut_rows=0
    )
    first = [(line.level, line.label) for line in counts.overall[:4]]
    assert first == [
        ("product", "loan"),
        ("product", "card"),
        ("product", "<b>fraud"),
        ("issue", "loan > rate"),
    ]

    counting.write_table(counts, tmp_path / "counts.csv")
    header, line, *_ = (tmp_path / "counts.csv").read_text("utf-8-sig").splitlines()
    assert header.startswith("team,level,label,") and line.startswith("(all),product,loan,500,")

    write_page(counts, "new.csv", tmp_path / "counts.html")
    page = (tmp_path / "counts.html").read_text()
    assert "<h3>product</h3>" in page and "<h3>issue</h3>" in page and "<b>fraud" not in page
    assert "a machine had labelled" in page
    assert page.count('class="name"') == 9 + 9 * 2  # `card` is on both levels, and kept apart


def test_a_level_with_one_label_is_left_out():
    spec = Spec("binary", ["text"], "label", ["card > lost", "card > new"], levels=["a", "b"])
    truth = np.arange(40) % 2
    scores = np.eye(2)[truth] * 0.8 + 0.1
    [level] = LevelQuantifier.fit(truth, scores, spec).counts(scores)
    assert level.name == "b" and level.ranges.estimate == pytest.approx([20, 20], abs=0.5)
