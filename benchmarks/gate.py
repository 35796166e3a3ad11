"""Weeks of real fine-tunings of the small BERT, replayed through the gate's rules.

The data grows by 10% a week from 300 rows, for 24 weeks. Each week brings a model on the new data,
and every third week also a damaged one, with a third of its training labels random. The test rows
are a tenth as many as the rows, drawn many times from a pool whose whole gives the true accuracy.
Needs FINETIDE_TEST_DATA.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from finetide.config.sections import GateConfig
from finetide.encoder.loading import load_tokenizer
from finetide.evaluation.metrics import metric_of_logits
from finetide.inference.model import load
from finetide.promotion import rules
from finetide.spec import Spec
from finetide.store.arrow import write_table
from finetide.training.job import Job, Settings
from finetide.training.loop import train
from finetide.training.recipes import suitable_epochs
from finetide.training.start import supervised
from harness import MODELS
from sets import banking77, sentiments

SIZES = [round(300 * 1.1**week) for week in range(24)]
POOL, DRAWS = 1800, 40


def rows_of(name: str) -> list[tuple[str, str]]:
    if name != "intents":
        return sentiments()
    rows = banking77("train")
    intents = sorted({intent for _, intent in rows})[:42]
    return [(text, intent) for text, intent in rows if intent in intents]


def fine_tuned(texts: list[str], truth: np.ndarray, spec: Spec, pool: list[str]) -> np.ndarray:
    """The pool's scores from a model trained as a run trains it, on 8 of the 10 parts of a week."""
    tokenizer, known = load_tokenizer(MODELS["small"]), round(0.8 * len(texts))
    table = pa.table({**tokenizer(texts, truncation=True, max_length=64), "labels": truth})
    tokens = sum(map(len, table["input_ids"][:known].to_pylist()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "tokenizer")
        parts = {"train": table[:known], "validation": table[known : round(0.9 * len(texts))]}
        for split, part in parts.items():
            (folder / split).mkdir()
            write_table(part, folder / split / "data.arrow")
        settings = Settings(suitable_epochs("adaptive", known, tokens, 16), recipe="adaptive")
        train(
            Job(MODELS["small"], folder, spec, settings),
            folder,
            supervised(lambda logits, labels: metric_of_logits("macro_f1", labels, logits, spec)),
        )
        return load(folder / "model").scores([pool])


def weeks_of(name: str, seed: int) -> dict[str, np.ndarray]:
    rows, rng = rows_of(name), np.random.default_rng(seed)
    texts, labels = zip(*(rows[at] for at in rng.permutation(len(rows))), strict=True)
    names, truth = np.unique(labels, return_inverse=True)
    spec, pool = Spec("multiclass", ["text"], "label", list(names)), list(texts[-POOL:])
    good, damaged = [], []
    for week, size in enumerate(SIZES):
        good.append(fine_tuned(list(texts[:size]), truth[:size], spec, pool))
        if week % 3 == 2:
            is_random = rng.random(size) < 1 / 3
            wrong = np.where(is_random, rng.integers(len(names), size=size), truth[:size])
            damaged.append(fine_tuned(list(texts[:size]), wrong, spec, pool))
    return {"truth": truth[-POOL:], "good": np.array(good), "damaged": np.array(damaged)}


def replay(weeks: dict[str, np.ndarray], rule: str, order: np.ndarray) -> tuple[float, ...]:
    """The champion's mean lag in points, and the shares of good and damaged models promoted.

    Damaged ones are judged twice: as relabelled old rows give them away, and as if nothing did.
    """
    truth, config = weeks["truth"], GateConfig(on_inconclusive=rule)
    spec = Spec("multiclass", ["text"], "label", list(map(str, range(weeks["good"].shape[2]))))

    def wins(challenger: np.ndarray, rows: np.ndarray, relabelled: float = 0) -> bool:
        ours, theirs = (rules.Scored.of(spec, scores[rows]) for scores in (challenger, champion))
        comparison = replace(rules.compare(truth[rows], ours, theirs, True), relabelled=relabelled)
        return rules.against_champion(comparison, "macro_f1", config, 1, resamples=300).promote

    champion, lags, good, damaged = weeks["good"][0], [], [], []
    changed = (1 - 1 / len(spec.labels)) / 3  # a random label may be the right one
    for week, newest in list(enumerate(weeks["good"]))[1:]:
        rows = order[: SIZES[week] // 10]
        good.append(wins(newest, rows))
        champion = newest if good[-1] else champion
        lags.append(np.mean(newest.argmax(1) == truth) - np.mean(champion.argmax(1) == truth))
        if week % 3 == 2:  # counted, and then taken back, so that the lag is the rule's own
            damaged.append([wins(weeks["damaged"][week // 3], rows, seen) for seen in (changed, 0)])
    return 100 * np.mean(lags), np.mean(good), *np.mean(damaged, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the scores for another time")
    options = parser.parse_args()
    for name in ("intents", "sentiment"):
        histories = []
        for seed in options.seeds:
            path = options.keep and options.keep / f"{name}-{seed}.npz"
            histories.append(
                dict(np.load(path)) if path and path.exists() else weeks_of(name, seed)
            )
            if path:
                np.savez(path, **histories[-1])
        first, last = (
            np.mean([w["good"][week].argmax(1) == w["truth"] for w in histories])
            for week in (0, -1)
        )
        print(f"{name}: accuracy from {first:.3f} to {last:.3f}")
        orders = [np.random.default_rng(draw).permutation(POOL) for draw in range(DRAWS)]
        for rule in ("auto", "keep", "promote"):
            results = [replay(weeks, rule, order) for weeks in histories for order in orders]
            lag, good, damaged, unseen = np.mean(results, axis=0)
            print(f"  {rule}: lag {lag:.2f}; promoted {good:.0%} of good,", end=" ")
            print(f"{damaged:.1%} of damaged, {unseen:.1%} if no relabelling shows", flush=True)


if __name__ == "__main__":
    main()
