"""MLflow's pyfunc for a classifier. A copy goes with each version, and needs no finetide."""

import json
import os
import re
import threading
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

MAX_TOKENS = 100_000
TEXT_INPUTS = ("text", "text_pair")
PATH_SEPARATOR = " > "
VERSION_FILE = "version.txt"  # the registry adds it, once the version has a number
# Copies of data/markup.py and data/cell_values.py, which lie beside this one's.
MARKUP_MODULE = "finetide_markup_1"
CELLS_MODULE = "finetide_cell_values_1"


def input_name(column: str) -> str:
    """A column beside the text keeps its name, unless the texts have that."""
    return f"{column}_column" if column in TEXT_INPUTS else column


class Classifier:
    """Reads texts as training did, gives a blank row no answer, and says which version answered."""

    def __init__(self, model: Any, spec: dict[str, Any], version: int | None = None) -> None:
        self.model = model
        self.version = version
        self.is_multilabel = spec.get("task") == "multilabel"
        self.read = import_module(MARKUP_MODULE).visible_text if spec.get("visible_text") else str

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        # MLflow takes {"text": [...]} for one row that holds a list.
        rows = rows.explode(list(rows.columns), ignore_index=True)
        sides = [name for name in TEXT_INPUTS if name in rows]
        rows[sides] = rows[sides].fillna("").map(self.read)

        is_blank = rows[sides].map(str.strip).eq("").any(axis="columns")
        answers = self.model.predict(rows, params)
        if is_blank.any():
            answers = answers.astype(object)
            answers.loc[is_blank] = None
            if "confident" in answers:
                answers.loc[is_blank, "confident"] = False
        return self._with_version(answers)

    def _with_version(self, answers: pd.DataFrame) -> pd.DataFrame:
        if not self.is_multilabel:
            return answers.assign(version=self.version)
        # Callers take each of a row's cells for a label with its score, so it gets no further one.
        return answers.map(lambda cell: cell | {"version": self.version}, na_action="ignore")

    def get_raw_model(self) -> Any:
        return self.model.get_raw_model()


class Pipeline(ABC):
    """Answers as MLflow's wrapper for a transformers pipeline does, with finetide's thresholds."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.familiarity = {}
        if "max_distance" in spec:
            with np.load(folder / "familiarity.npz") as arrays:
                self.familiarity = dict(arrays)

    @abstractmethod
    def outputs(self, texts: list[str], row: dict[str, Any]) -> tuple[Any, Any]:
        """One row's logits and features."""

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        answers = []
        for row in rows.to_dict("records"):
            texts = [row[name] for name in TEXT_INPUTS[: len(self.spec["text"])]]
            logits, features = self.outputs(texts, row)
            answers.append(self._answer(logits, self._is_familiar(texts, features)))

        table = pd.DataFrame(answers)
        if "confident_label" in table:  # as objects, or pandas would make NaN of None
            paths = [answer["confident_label"] for answer in answers]
            table["confident_label"] = pd.Series(paths, dtype=object)
        return table

    def _answer(self, logits: Any, is_familiar: bool) -> Any:
        task = self.spec["task"]
        if task == "regression":
            return {"label": self.spec["label"] or "value", "score": float(logits[0])}

        whole = np.logaddexp(logits, 0) if task == "multilabel" else np.logaddexp.reduce(logits)
        scores = dict(zip(self.spec["labels"], np.exp(logits - whole).tolist(), strict=True))
        if task == "multilabel":
            likeliest_first = sorted(scores, key=scores.__getitem__, reverse=True)
            return [{"label": label, "score": scores[label]} for label in likeliest_first]

        label = self._label(scores)
        answer: dict[str, Any] = {"label": label, "score": scores[label]}
        if self.spec.get("levels"):
            answer["levels"] = _levels(label, scores)
        if "min_confidence" in self.spec:
            answer["confident"] = is_familiar and scores[label] > self.spec["min_confidence"]
        if "min_path_confidence" in self.spec:
            answer["confident_label"] = self._sure_path(answer) if is_familiar else None
        return answer

    def _label(self, scores: dict[str, float]) -> str:
        """The likeliest, unless a threshold decides between two."""
        if self.spec["threshold"] is None or len(scores) != 2:
            return max(scores, key=scores.__getitem__)
        positive = _positive_label(self.spec)
        [negative] = scores.keys() - {positive}
        return positive if scores[positive] >= self.spec["threshold"] else negative

    def _sure_path(self, answer: dict[str, Any]) -> str | None:
        """The whole path of a confident answer, or else the levels above its last that are sure."""
        if answer["confident"]:
            return str(answer["label"])
        needed = self.spec["min_path_confidence"]
        sure = [level["label"] for level in answer["levels"][:-1] if level["score"] > needed]
        return PATH_SEPARATOR.join(sure) or None

    def _is_familiar(self, texts: list[str], features: Any) -> bool:
        """Whether a row has a line for each usual joined column, and is near the training rows."""
        if len(texts[0].strip().splitlines()) < len(self.spec.get("usual_columns", ())):
            return False
        if not self.familiarity:
            return True
        offsets = features @ self.familiarity["whitening"] - self.familiarity["centres"]
        return bool(np.linalg.norm(offsets, axis=1).min() <= self.spec["max_distance"])


def _positive_label(spec: dict[str, Any]) -> str:
    """As `Spec.positive_index` has it."""
    first, second = spec["labels"]
    is_negation = re.fullmatch(rf"(?i)(not?|non|un)[ _-]?{re.escape(first)}", second)
    return str(spec["positive_label"] or (first if is_negation else second))


def _levels(label: str, scores: dict[str, float]) -> list[dict[str, Any]]:
    """Each level of a path, with the sum over all paths that are the same down to it."""
    by_path = {tuple(other.split(PATH_SEPARATOR)): score for other, score in scores.items()}
    path = tuple(label.split(PATH_SEPARATOR))
    levels = []
    for depth, name in enumerate(path, 1):
        total = sum(score for other, score in by_path.items() if other[:depth] == path[:depth])
        levels.append({"label": name, "score": min(total, 1.0)})
    return levels


class OnnxPipeline(Pipeline):
    """A ridge's graph."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from onnxruntime import InferenceSession

        super().__init__(folder, spec)
        self.session = InferenceSession(folder / "ridge.onnx", providers=["CPUExecutionProvider"])
        self.tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
        # The graph cuts a single text for its encoders. Only a tokenizer can cut a pair.
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        is_pair = len(spec["text"]) == 2
        self.tokenizer.enable_truncation(settings["model_max_length"] if is_pair else MAX_TOKENS)
        self.cells: Any = import_module(CELLS_MODULE) if spec.get("columns") else None

    def outputs(self, texts: list[str], row: dict[str, Any]) -> tuple[Any, Any]:
        tokens = self.tokenizer.encode(*texts)
        given = {
            "input_ids": np.array([tokens.ids], np.int64),
            "attention_mask": np.array([tokens.attention_mask], np.int64),
            "token_type_ids": np.array([tokens.type_ids], np.int64),
            "columns": np.array([self._column_values(row)], np.float64),
        }
        inputs = {wanted.name: given[wanted.name] for wanted in self.session.get_inputs()}
        [logits], [features] = self.session.run(["logits", "features"], inputs)
        return logits, features

    def _column_values(self, row: dict[str, Any]) -> list[float]:
        values = []
        for name, kind in self.spec.get("columns", {}).items():
            cell = row[input_name(name)]
            if kind == "category":
                values.append(self.cells.code_of(cell))
                continue
            decimal_mark = "," if name in self.spec.get("decimal_commas", ()) else "."
            number = self.cells.number_in(cell, decimal_mark)
            if number is None:
                raise ValueError(f"The column {name!r} takes a number or null, not {cell!r:.60}.")
            values.append(number)
        return values


class TorchPipeline(Pipeline):
    """A stock checkpoint, run so that it gives every score, and the features."""

    def __init__(self, folder: Path, spec: dict[str, Any], pipeline: Any) -> None:
        from torch.nn import Linear

        super().__init__(folder, spec)
        self.pipeline = pipeline
        layers = [layer for layer in pipeline.model.modules() if isinstance(layer, Linear)]
        heads = [layer for layer in layers if layer.out_features == len(spec["labels"])]
        self.output_layer = heads[-1]
        self.lock = threading.Lock()  # a hook would see the passes of other threads too

    def outputs(self, texts: list[str], row: dict[str, Any]) -> tuple[Any, Any]:
        import torch

        inputs = self.pipeline.tokenizer(*texts, truncation=True, return_tensors="pt")
        seen = []  # the features are what the output layer reads
        hook = self.output_layer.register_forward_pre_hook
        with self.lock, torch.no_grad(), hook(lambda _, given: seen.append(given[0][0])):
            [logits] = self.pipeline.model(**inputs.to(self.pipeline.device)).logits
        # A decoder's output layer reads every token, and offers no one vector for a row.
        features = seen[0] if seen[0].dim() == 1 else torch.zeros(1)
        return logits.float().cpu().numpy(), features.float().cpu().numpy()

    def get_raw_model(self) -> Any:
        return self.pipeline


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Classifier:
    folder = Path(path, "model")
    spec = json.loads((folder / "finetide.json").read_bytes())
    version_file = Path(path, VERSION_FILE)
    version = int(version_file.read_text()) if version_file.exists() else None
    if (folder / "ridge.onnx").exists():
        return Classifier(OnnxPipeline(folder, spec), spec, version)
    import mlflow.transformers

    model = mlflow.transformers._load_pyfunc(path, model_config)
    has_threshold = spec["threshold"] is not None or "min_confidence" in spec
    if spec.get("levels") or (has_threshold and spec["task"] in ("binary", "multiclass")):
        model = TorchPipeline(folder, spec, model.get_raw_model())
    return Classifier(model, spec, version)
