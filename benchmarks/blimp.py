"""How often bert-base-cased scores the grammatical sentence of a BLiMP pair higher."""

import json
import sys
from pathlib import Path

import harness  # noqa: F401  (turns telemetry off)
from finetide.encoder.forward import load_encoder
from finetide.mlm.scoring import pseudo_log_likelihoods
from finetide.registry.locate import folder_of

if __name__ == "__main__":
    pairs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    model = load_encoder(folder_of("google-bert/bert-base-cased"), "masked language model")
    for within_word in (False, True):
        good, bad = (
            pseudo_log_likelihoods(model, [pair[column] for pair in pairs], within_word)
            for column in ("sentence_good", "sentence_bad")
        )
        right = sum(
            first["score"] > second["score"] for first, second in zip(good, bad, strict=True)
        )
        print(f"within_word={within_word}: {right / len(pairs):.3f}", flush=True)
