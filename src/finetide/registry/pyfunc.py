"""MLflow's pyfunc for a ridge model. A copy goes with each version, and needs no finetide."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

MAX_TOKENS = 100_000


class RidgeModel:
    """It answers in the form of MLflow's own wrapper for a transformers pipeline."""

    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from onnxruntime import InferenceSession

        self.spec = json.loads((folder / "finetide.json").read_bytes())
        self.session = InferenceSession(folder / "ridge.onnx", providers=["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return pd.DataFrame([self._answer(text) for text in rows["text"].explode()])

    def _answer(self, text: str) -> Any:
        ids = np.array([self.tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        task, [[logits]] = self.spec["task"], self.session.run(["logits"], inputs)
        if task == "regression":
            return {"label": self.spec["label"] or "value", "score": float(logits[0])}
        whole = np.logaddexp(logits, 0) if task == "multilabel" else np.logaddexp.reduce(logits)
        scores = np.exp(logits - whole)
        ranked = [
            {"label": self.spec["labels"][at], "score": float(scores[at])}
            for at in np.argsort(-scores, kind="stable")
        ]
        return ranked if task == "multilabel" else ranked[0]


def _load_pyfunc(path: str) -> RidgeModel:
    return RidgeModel(Path(path))
