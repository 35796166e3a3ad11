import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from finetide.models.ridge import kernel, least_squares
from finetide.models.ridge.examples import Examples
from finetide.models.ridge.least_squares import LeastSquares
from finetide.spec import Spec


def test_a_left_out_answer_is_that_of_a_fit_without_the_block(monkeypatch):
    monkeypatch.setattr(least_squares, "CHUNK_ROWS", 7)
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(40, 6)), rng.normal(size=(40, 2))
    blocks = rng.permutation([*range(20), *[20] * 3, *[21] * 5, *[22] * 12])
    solution = LeastSquares.fit(features.__getitem__, targets)
    [found] = solution.left_out(np.arange(40), blocks, [0.5])
    for block in (blocks == number for number in set(blocks)):
        refit = Ridge(0.5, fit_intercept=False).fit(features[~block], targets[~block])
        assert found[block] == pytest.approx(refit.predict(features[block]), abs=1e-5)


def examples_of(rows):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=rows)
    tokens = [np.r_[rng.integers(3, 30, 5), label if rng.random() < 0.5 else 3] for label in truth]
    vectors = [rng.normal(size=(rows, 8)) + 2 * np.eye(8)[truth]]
    spec = Spec("multiclass", ["text"], "label", list("abc"))
    return Examples(spec, tokens, vectors, truth, np.arange(rows))


def test_with_few_rows_it_is_exact_kernel_ridge():
    examples, rows = examples_of(60), np.arange(60)
    ridge = kernel.fit(examples, kernel.Settings(0.35, 0.3))
    parts = ridge.kernel.likeness(examples, rows)
    likeness = 0.35 * parts.by_words + 0.65 * parts.by_vectors + 1
    exact = KernelRidge(0.3, kernel="precomputed").fit(likeness, examples.targets.toarray())
    assert ridge.outputs(examples, rows) == pytest.approx(exact.predict(likeness), abs=0.01)


def test_a_left_out_row_gets_no_help_from_a_token_that_only_it_lets_in():
    """Each code is in three rows. A fit without one of them would not keep the code."""
    rng = np.random.default_rng(0)
    spec, rows = Spec("multiclass", ["text"], "label", list("abc")), np.arange(240)

    def accuracy(rows_a_code):
        codes = rows // rows_a_code
        tokens = [np.array([10 + code, 3]) for code in codes]
        examples = Examples(spec, tokens, [rng.normal(size=(240, 8))], codes % 3, rows)
        outputs = kernel.fit(examples, kernel.Settings(0.7, 0.3)).left_out(rows, rows)
        return np.mean(outputs.argmax(1) == examples.truth)

    assert accuracy(3) < 0.5 and accuracy(4) > 0.95


def test_rows_beyond_the_basis_are_learned_from(monkeypatch):
    monkeypatch.setattr(kernel, "BASIS_ROWS", 30)
    examples, unseen = examples_of(1500), np.arange(900, 1500)

    def error(rows):
        ridge = kernel.fit(examples.only(np.arange(rows)))
        assert len(ridge.cholesky) == 30
        return np.square(ridge.outputs(examples, unseen) - examples.targets[unseen]).mean()

    assert error(900) < 0.85 * error(30)
