import random
from collections import Counter

import numpy as np
import pyarrow as pa

from finetide.data.review_format import AT_RANDOM, UNDECIDED, UNFAMILIAR
from finetide.labelling.next_rows import choose_next
from finetide.labelling.scored import Reference, ScoredRows
from finetide.spec import Spec
from support.toys import FILLER

rng = np.random.default_rng(0)
words = random.Random(0)


def scored(count, centre, score, texts=None):
    texts = texts or [" ".join(words.choices(FILLER, k=12)) for _ in range(count)]
    features = rng.normal(0, 0.1, (count, 4)) + centre
    return pa.table({"sentence1": texts}), np.tile([score, 1 - score], (count, 1)), features


def joined(*parts):
    tables, scores, features = zip(*parts, strict=True)
    return ScoredRows(pa.concat_tables(tables), np.concatenate(scores), np.concatenate(features))


def test_undecided_rows_of_each_topic_with_some_strange_and_some_random():
    trained = joined(scored(200, 0, 0.99))
    known = Reference.of(
        Spec("binary", ["text"], "label", ["a", "b"]), trained, joined(scored(200, 0, 0.99))
    )
    labelled = trained.rows["sentence1"].to_pylist()
    pool = joined(
        scored(50, 0, 0.5, [f"Where is my order number {n}?" for n in range(50)]),
        scored(50, 0, 0.5, [f"{text.upper()}!" for text in labelled[:50]]),
        scored(100, [0.2, 0, 0, 0], 0.52),
        scored(100, [0, 0.2, 0, 0], 0.55),  # less urgent, but another topic
        scored(100, 5, 0.99),
        scored(600, 0, 0.99),
    )
    picks = choose_next(pool, known, trained.rows, 40)
    assert Counter(pick.reason for pick in picks) == {UNDECIDED: 32, UNFAMILIAR: 4, AT_RANDOM: 4}
    blocks = {
        reason: Counter(p.index // 100 for p in picks if p.reason == reason)
        for reason in (UNDECIDED, UNFAMILIAR)
    }
    assert blocks[UNFAMILIAR] == {3: 4} and min(blocks[UNDECIDED][n] for n in (1, 2)) > 5
    assert sum(pick.index < 50 for pick in picks) <= 1
    assert not any(50 <= pick.index < 100 for pick in picks)
    assert (
        picks[0].score > 0.95
        and len(choose_next(pool.take(np.arange(100)), known, trained.rows, 40)) == 1
    )


def test_a_text_too_short_to_be_like_any_other_is_listed_once():
    trained = joined(scored(20, 0, 0.99))
    known = Reference.of(Spec("binary", ["text"], "label", ["a", "b"]), trained, trained)
    picks = choose_next(joined(scored(3, 0, 0.5, ["?", "!", "😀"])), known, trained.rows, 50)
    assert sorted(pick.index for pick in picks) == [0, 1, 2]


def picked(pool_rows, labelled):
    trained = joined(scored(20, 0, 0.99))
    known = Reference.of(Spec("binary", ["text"], "label", ["a", "b"]), trained, trained)
    _, scores, features = scored(len(pool_rows), 0, 0.5)
    picks = choose_next(ScoredRows(pool_rows, scores, features), known, labelled, 100)
    return sorted(pick.index for pick in picks)


def test_a_pair_repeats_another_only_if_both_its_texts_do():
    passage = " ".join(words.choices(FILLER, k=80))
    labelled = pa.table({"sentence1": [passage], "sentence2": ["Who wrote it?"]})
    pool = pa.table(
        {
            "sentence1": [f"{passage} indeed", passage, "Who wrote it?"],
            "sentence2": ["who wrote it", "When was that?", passage],
        }
    )
    assert picked(pool, labelled) == [1, 2]


def test_texts_under_one_long_header_are_not_all_repeats():
    header = " ".join(words.choices(FILLER, k=300))
    texts = [f"{header} {' '.join(words.choices(FILLER, k=12))}" for _ in range(60)]
    rows = pa.table({"sentence1": texts})
    assert picked(rows[:50], labelled=rows[50:]) == list(range(50))
