"""MLflow's pyfunc for a classifier. A copy goes with each version, and needs no finetide."""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

MAX_TOKENS = 100_000
MARKUP_MODULE = "finetide_markup_1"  # a copy of data/markup.py, which lies beside this one's


class Classifier:
    """Reads texts as training did, and gives a blank row no answer."""

    def __init__(self, model: Any, spec: dict[str, Any]) -> None:
        self.model = model
        self.read = import_module(MARKUP_MODULE).visible_text if spec.get("visible_text") else str

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        # MLflow takes {"text": [...]} for one row that holds a list.
        texts = rows.explode(list(rows.columns), ignore_index=True).map(self.read)
        is_blank = texts.map(str.strip).eq("").all(axis="columns")
        answers = self.model.predict(texts, params)
        if is_blank.any():
            answers = answers.astype(object)
            answers.loc[is_blank] = None
        return answers

    def get_raw_model(self) -> Any:
        return self.model.get_raw_model()


class RidgeModel:
    """It answers in the form of MLflow's own wrapper for a transformers pipeline."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from onnxruntime import InferenceSession

        self.spec = spec
        self.session = InferenceSession(folder / "ridge.onnx", providers=["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return pd.DataFrame([self._answer(text) for text in rows["text"]])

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


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Classifier:
    folder = Path(path, "model")
    spec = json.loads((folder / "finetide.json").read_bytes())
    if spec.get("kind") == "ridge":
        return Classifier(RidgeModel(folder, spec), spec)
    import mlflow.transformers

    return Classifier(mlflow.transformers._load_pyfunc(path, model_config), spec)
