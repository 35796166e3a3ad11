import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from finetide.inference import mask_at_indexes
from finetide.models.finetuning.job import Masking
from finetide.models.finetuning.mlm.masking import Masker
from finetide.models.transformer.rows import pad
from support.toys import VOCABULARY, toy_tokenizer

TOKENIZER = toy_tokenizer()
MASK = 4
FIRST_ORDINARY = 5
token_ids = st.integers(0, len(VOCABULARY) - 1)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(token_ids, min_size=1, max_size=30), min_size=1, max_size=6),
    st.integers(1, 100),
)
def test_the_rules_hold_for_any_batch(sequences, percent):
    ids = pad(sequences, 9)  # an ordinary id: only the lengths say what is padding
    lengths = torch.tensor(list(map(len, sequences)))
    before = ids.clone()
    batch = Masker.for_tokenizer(TOKENIZER, None, Masking(percent / 100))(
        ids, lengths, np.random.default_rng(0)
    )
    real = pad([[1] * len(sequence) for sequence in sequences], 0)
    candidates = real.bool() & (ids >= FIRST_ORDINARY)
    drawn = batch["labels"] != -100
    assert ids.equal(before) and batch["attention_mask"].equal(real)
    assert drawn.sum() == min(math.ceil(Fraction(percent, 100) * int(real.sum())), candidates.sum())
    assert not (drawn & ~candidates).any()
    assert batch["labels"][drawn].equal(ids[drawn])
    assert batch["input_ids"][~drawn].equal(ids[~drawn])
    assert (batch["input_ids"][drawn] >= MASK).all()


def test_the_count_is_not_raised_by_floating_point():
    masker = Masker.for_tokenizer(TOKENIZER, None, Masking(0.07))
    batch = masker(torch.full((1, 100), 9), torch.tensor([100]), np.random.default_rng(0))
    assert (batch["labels"] != -100).sum() == 7


@pytest.mark.parametrize(("masked", "swapped"), [(0.8, 0.1), (0.3, 0.7), (1, 0), (0, 0)])
def test_drawn_tokens_meet_each_fate_at_its_rate(masked, swapped):
    masker = Masker.for_tokenizer(TOKENIZER, None, Masking(1, 0.7, masked, swapped))
    ids = masker(torch.full((200, 200), 9), torch.full((200,), 200), np.random.default_rng(0))[
        "input_ids"
    ]
    ordinary = len(VOCABULARY) - FIRST_ORDINARY
    shares = np.bincount(ids.flatten(), minlength=len(VOCABULARY)) / ids.numel()
    expected = np.r_[[0] * MASK, masked, [swapped / ordinary] * ordinary]
    expected[9] += 1 - masked - swapped
    assert shares == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("smoothing", [0, 0.7])
def test_rare_tokens_are_drawn_by_their_weight_across_the_batch(smoothing):
    counts = np.zeros(len(VOCABULARY), dtype=np.int64)
    counts[5:8] = 0, 10, 100
    masker = Masker.for_tokenizer(TOKENIZER, counts, Masking(0.15, smoothing))
    rng = np.random.default_rng(0)
    ids = torch.tensor([[5], [6], [7]])
    lengths = torch.ones(3)
    drawn = sum(masker(ids, lengths, rng)["labels"][:, 0] != -100 for _ in range(4000)) / 4000
    weights = np.array([1, 10, 100]) ** -float(smoothing)
    assert drawn.tolist() == pytest.approx(weights / weights.sum(), abs=0.025)


def test_indexes_count_among_the_eligible_tokens_only():
    ids = torch.tensor([[2, 7, 8, 3], [2, 9, 3, 0]])
    assert mask_at_indexes(ids, ids > 4, [1, 2], MASK).tolist() == [[2, 7, 4, 3], [2, 4, 3, 0]]
    assert mask_at_indexes([2, 7], [False, True], [], MASK).tolist() == [2, 7]
    assert ids.tolist() == [[2, 7, 8, 3], [2, 9, 3, 0]]
    with pytest.raises(IndexError, match="3 eligible"):
        mask_at_indexes(ids, ids > 4, [3], MASK)
    with pytest.raises(ValueError, match="shape"):
        mask_at_indexes(ids, [True], [0], MASK)
