"""The count step: how often each token occurs, which pretraining weighs its masks by."""

from pathlib import Path

import numpy as np

from finetide.candidate import COUNTS_FILE
from finetide.encoder.loading import load_tokenizer
from finetide.store.arrow import read_table
from finetide.store.store import Ref, Step, Store


def count(store: Store, selected: Ref, trust_remote_code: bool) -> Step:
    def build(folder: Path) -> None:
        source = store.folder(selected)
        size = len(load_tokenizer(source / "tokenizer", trust_remote_code))
        counts = np.zeros(size, dtype=np.int64)
        for batch in read_table(source / "train").to_batches():
            ids, real = (
                batch[name].flatten().to_numpy() for name in ("input_ids", "attention_mask")
            )
            counts += np.bincount(ids[real == 1], minlength=size)
        np.save(folder / COUNTS_FILE, counts)

    return Step("count", 1, build, {"rows": selected.digest("train", "tokenizer")})
