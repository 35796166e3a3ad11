"""How often bert-base-cased scores the grammatical sentence of a BLiMP pair higher."""

import json
import sys
from pathlib import Path

import harness  # noqa: F401  (turns telemetry off)
from finetide.models.finetuning.mlm.scoring import pseudo_log_likelihoods
from finetide.models.transformer.forward import load_transformer
from finetide.registry.locate import fetch_folder, locate
from finetide.registry.versions import Registry

MODEL = "google-bert/bert-base-cased"


def main() -> None:
    pairs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    registry = Registry()
    folder = fetch_folder(registry, locate(registry, MODEL))
    model = load_transformer(folder, "masked language model")
    for within_word in (False, True):
        good, bad = (
            pseudo_log_likelihoods(model, [pair[column] for pair in pairs], within_word)
            for column in ("sentence_good", "sentence_bad")
        )
        right = sum(
            first["score"] > second["score"] for first, second in zip(good, bad, strict=True)
        )
        print(f"within_word={within_word}: {right / len(pairs):.3f}", flush=True)


if __name__ == "__main__":
    main()
