"""Predicting with a fine-tuned model: finetide on torch and in ONNX form, against `pipeline`.

The texts are Banking77's test rows, or MRPC's pairs for a model that takes pairs. The clock covers
tokenizing, the model and building the answers, and not loading.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import compare, finetide, race
from sets import banking77, mrpc_pairs

ROWS = 512


def run_finetide(folder: Path, rows: list[tuple[str, ...]]) -> float:
    from finetide.inference import Predictor

    predictor = Predictor(folder)
    started = time.perf_counter()
    predictor.predict(*zip(*rows, strict=True))
    return time.perf_counter() - started


def run_pipeline(folder: Path, rows: list[tuple[str, ...]], by_length: bool) -> float:
    from transformers import pipeline

    classify = pipeline("text-classification", folder, batch_size=32)
    rows = sorted(rows, key=lambda row: sum(map(len, row))) if by_length else rows
    inputs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]
    started = time.perf_counter()
    classify(inputs, truncation=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", help="NAME or NAME@VERSION, trained by the adaptive or classic recipe"
    )
    model = parser.parse_args().model
    if len(finetide("models", "show", model)["spec"]["text"]) == 2:
        rows = [row[:2] for row in mrpc_pairs()[:ROWS]]
    else:
        rows = [row[:1] for row in banking77("test")[::6][:ROWS]]
    onnx = "--format=onnx"
    with tempfile.TemporaryDirectory() as scratch:
        contenders = {}
        for name, flags in {"finetide": [], "ONNX": [onnx], "ONNX int8": [onnx, "--int8"]}.items():
            written = finetide("models", "export", model, Path(scratch, name), *flags)
            print(f"{name}: {written['bytes'] / 1e6:.0f} MB {written['quantization'] or ''}")
            contenders[name] = partial(run_finetide, Path(scratch, name), rows)
        for name, by_length in (("pipeline", False), ("pipeline, rows sorted by length", True)):
            contenders[name] = partial(run_pipeline, Path(scratch, "finetide"), rows, by_length)
        compare(race(contenders, rounds=2), len(rows))


if __name__ == "__main__":
    main()
