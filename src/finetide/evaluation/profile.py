"""The shape of a model's training data, kept so that a later report can show how it moved."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from finetide.arrow import read_table
from finetide.spec import Spec

PERCENTILES = (10, 50, 90, 99)


def profile_of(validated: Path) -> dict[str, Any]:
    spec, rows = Spec.load(validated), read_table(validated / "train.arrow")
    texts = [rows[name] for name in rows.column_names if name.startswith("sentence")]
    lengths = sum(pc.utf8_length(text).to_numpy() for text in texts)
    profile = {"label_shares": {}, "characters": _percentiles(lengths), "values": {}}
    if spec.labels:
        labels = rows["label"] if spec.is_single_label else pc.list_flatten(rows["label"])
        shares = np.bincount(labels.to_numpy(), minlength=len(spec.labels)) / len(rows)
        profile["label_shares"] = dict(zip(spec.labels, shares.tolist(), strict=True))
    elif spec.task == "regression":
        profile["values"] = _percentiles(rows["label"].to_numpy())
    return profile


def _percentiles(values: Any) -> dict[str, float]:
    return {str(level): float(np.percentile(values, level)) for level in PERCENTILES}
