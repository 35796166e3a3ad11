"""Predicting MRPC pairs with MiniLM: finetide against transformers' pipeline at batch 32.

The clock covers tokenizing, the model and building the answers, and not loading.
"""

import time

from harness import MODELS, compare, mrpc_pairs, race

ROWS = 512


def run_finetide() -> float:
    from finetide.inference import Predictor

    predictor = Predictor(MODELS["minilm"])
    firsts, seconds, _ = zip(*mrpc_pairs()[:ROWS], strict=True)
    started = time.perf_counter()
    predictor.predict(firsts, seconds)
    return time.perf_counter() - started


def run_pipeline() -> float:
    from transformers import pipeline

    classify = pipeline("text-classification", MODELS["minilm"], batch_size=32)
    pairs = [{"text": first, "text_pair": second} for first, second, _ in mrpc_pairs()[:ROWS]]
    started = time.perf_counter()
    classify(pairs, truncation=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    compare(race({"finetide": run_finetide, "pipeline": run_pipeline}, rounds=2), ROWS)
