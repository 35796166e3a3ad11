"""An encoder's last hidden states."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from finetide.errors import UserError
from finetide.models.hub import POOLING_FILE
from finetide.models.transformer.forward import BATCH_SIZE, Transformer
from finetide.models.transformer.heads import drop_mean_pooling
from finetide.models.transformer.threads import sharing_cores
from finetide.system.files import read_json

MODULES_FILE = "modules.json"  # a sentence encoder's parts, and their folders
POOLINGS = {"cls": "first", "cls_token": "first", "mean": "mean", "mean_tokens": "mean"}


def declared_pooling(folder: Path) -> str:
    """What a sentence encoder was trained with. Any other model is read at its first token."""
    file = folder / POOLING_FILE
    if (folder / MODULES_FILE).exists():
        for module in read_json(folder / MODULES_FILE):
            if module["type"].endswith(".Pooling"):
                file = folder / module["path"] / "config.json"
                if not file.exists():
                    raise UserError(
                        f"The model lacks its {module['path']}/config.json, which says how it "
                        "sums a text up. Download it again, or give --pooling."
                    )
    if not file.exists():
        return "first"

    modes = _modes_in(read_json(file))
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise UserError(
            f"The model pools its tokens by {' and '.join(modes) or 'no known mode'}, which "
            "`embed` does not do. Give --pooling all, and pool its vectors yourself."
        )
    return POOLINGS[modes[0]]


def _modes_in(settings: dict[str, Any]) -> list[str]:
    """sentence-transformers has written them by name, and as one switch for each."""
    if named := settings.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    prefix = "pooling_mode_"
    return [key.removeprefix(prefix) for key, on in settings.items() if on and prefix in key]


@torch.no_grad()
@sharing_cores()
def embed(encoder: Transformer, columns: list[list[str]], pooling: str) -> pa.Table:
    """A vector for each row (`first` token or `mean`), or one for each of its tokens (`all`)."""
    if pooling == "all":  # after that layer, a row's tokens are all alike
        drop_mean_pooling(encoder.model)
    rows = encoder.rows(*columns)
    states = {}
    for indexes in rows.by_length(BATCH_SIZE):
        by_row = [one.cpu() for one in encoder.states_by_row(rows.batch(indexes), pooling)]
        for index, tokens in zip(indexes.tolist(), by_row, strict=True):
            states[index] = tokens if pooling == "all" else tokens.mean(0, keepdim=True)
    ordered = [states[index].numpy() for index in range(len(rows))]
    vectors = pa.FixedSizeListArray.from_arrays(
        np.concatenate(ordered).ravel(), ordered[0].shape[1]
    )
    if pooling != "all":
        return pa.table({"embedding": vectors})
    offsets = np.cumsum([0, *map(len, ordered)], dtype=np.int32)
    by_token = pa.ListArray.from_arrays(offsets, vectors)
    return pa.table({"input_ids": rows.table["input_ids"], "embedding": by_token})
