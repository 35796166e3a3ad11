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
        is_blank = texts.map(str.strip).eq("").any(axis="columns")
        answers = self.model.predict(texts, params)
        if is_blank.any():
            answers = answers.astype(object)
            answers.loc[is_blank] = None
        return answers

    def get_raw_model(self) -> Any:
        return self.model.get_raw_model()


class OnnxPipeline:
    """A ridge's graph, which answers as MLflow's wrapper for a transformers pipeline does."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from onnxruntime import InferenceSession

        self.spec = spec
        self.session = InferenceSession(folder / "ridge.onnx", providers=["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        # The graph cuts a single text for its encoders. Only a tokenizer can cut a pair.
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        is_pair = len(spec["text"]) == 2
        self.tokenizer.enable_truncation(settings["model_max_length"] if is_pair else MAX_TOKENS)

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        texts = rows[["text", "text_pair"][: len(self.spec["text"])]].itertuples(index=False)
        return pd.DataFrame([self._answer(self._logits(*row)) for row in texts])

    def _logits(self, text: str, pair: str | None = None) -> Any:
        row = self.tokenizer.encode(text, pair)
        columns = {
            "input_ids": row.ids,
            "attention_mask": row.attention_mask,
            "token_type_ids": row.type_ids,
        }
        names = [wanted.name for wanted in self.session.get_inputs()]
        inputs = {name: np.array([columns[name]], np.int64) for name in names}
        [[logits]] = self.session.run(["logits"], inputs)
        return logits

    def _answer(self, logits: Any) -> Any:
        task = self.spec["task"]
        if task == "regression":
            return {"label": self.spec["label"] or "value", "score": float(logits[0])}
        whole = np.logaddexp(logits, 0) if task == "multilabel" else np.logaddexp.reduce(logits)
        scores = np.exp(logits - whole)
        ranked = [
            {"label": self.spec["labels"][index], "score": float(scores[index])}
            for index in np.argsort(-scores, kind="stable")
        ]
        return ranked if task == "multilabel" else ranked[0]


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Classifier:
    folder = Path(path, "model")
    spec = json.loads((folder / "finetide.json").read_bytes())
    if (folder / "ridge.onnx").exists():
        return Classifier(OnnxPipeline(folder, spec), spec)
    import mlflow.transformers

    return Classifier(mlflow.transformers._load_pyfunc(path, model_config), spec)
