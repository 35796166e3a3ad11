"""A model as transformers saved it, run by torch."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from finetide.data.beside import Columns
from finetide.data.dataset import Texts
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import scores_of
from finetide.models.model import Model, Outputs
from finetide.models.transformer.cpu import reusing_memory, sharing_cores
from finetide.models.transformer.forward import (
    BATCH_SIZE,
    Transformer,
    load_transformer,
    pooled_states,
)
from finetide.models.transformer.heads import inputs_to, output_layer
from finetide.models.transformer.rows import Rows
from finetide.spec import PROBLEM_TYPES, SPEC_FILE, Spec

CHUNK_ROWS = 2048  # sorted by length together, then given back in order
FEW_ROWS = 4 * BATCH_SIZE  # for so few, holding on to freed memory costs more than it saves


@dataclass
class TorchModel(Model):
    transformer: Transformer
    spec: Spec
    outlier_score: OutlierScore | None = None
    runtime: str = "torch"

    def outputs(self, texts: Texts, columns: Columns | None = None) -> Outputs:
        count = len(texts[0])
        chunks = []
        with reusing_memory() if count > FEW_ROWS else nullcontext():
            for start in range(0, count, CHUNK_ROWS):
                chunks.append(self._chunk([side[start : start + CHUNK_ROWS] for side in texts]))

        scores = np.concatenate([chunk.scores for chunk in chunks])
        features = np.concatenate([chunk.features for chunk in chunks])
        distances = self.outlier_score.distances(features) if self.outlier_score else None
        return Outputs(scores, features, distances)

    @sharing_cores()
    def outputs_of_tokens(self, rows: Rows) -> Outputs:
        batches = rows.by_length(self.transformer.batch_size)
        with inputs_to(output_layer(self.transformer.model)) as seen:
            logits = self.transformer.all_logits(rows, batches)
        features = torch.cat(list(map(features_in, seen))).cpu().numpy()
        return Outputs(scores_of(logits, self.spec), features[np.concatenate(batches).argsort()])

    def tokens(self, row: Sequence[str]) -> tuple[int, int]:
        ids = self.transformer.tokenizer(*row, verbose=False)["input_ids"]
        return len(ids), self.transformer.max_length

    def save(self, folder: Path) -> None:
        """As training leaves a model, so that stock tools cut texts and name classes alike."""
        model = self.transformer.model
        tokenizer = self.transformer.tokenizer
        if self.spec.labels:
            model.config.id2label = dict(enumerate(self.spec.labels))
            model.config.label2id = {label: index for index, label in enumerate(self.spec.labels)}
        model.config.problem_type = PROBLEM_TYPES.get(self.spec.task)
        tokenizer.model_max_length = self.transformer.max_length

        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        self.spec.save(folder)
        if self.outlier_score:
            self.outlier_score.save(folder)

    def _chunk(self, texts: Texts) -> Outputs:
        if self.spec.task != "mlm":
            return self.outputs_of_tokens(self.transformer.rows(*texts))
        with sharing_cores():
            return Outputs(np.empty((len(texts[0]), 0)), pooled_states(self.transformer, texts))


def load(folder: Path, device: str = "auto", trust_remote_code: bool = False) -> TorchModel:
    spec = Spec.load(folder) if (folder / SPEC_FILE).exists() else None
    head = "encoder" if spec and spec.task == "mlm" else "classifier"
    transformer = load_transformer(folder, head, device, trust_remote_code)
    spec = spec or _assumed_spec(transformer.model.config)
    return TorchModel(transformer, spec, OutlierScore.of(spec, folder))


def features_in(inputs: torch.Tensor) -> torch.Tensor:
    """A decoder's output layer reads every token, and offers no one vector for a row."""
    return inputs if inputs.dim() == 2 else inputs.new_zeros(inputs.shape[0], 1)


def _assumed_spec(config: Any) -> Spec:
    """What transformers' pipeline assumes of a model from elsewhere."""
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if config.problem_type == "regression":
        return Spec("regression", [], None, [])
    is_multilabel = config.problem_type == "multi_label_classification" or len(labels) == 1
    return Spec("multilabel" if is_multilabel else "multiclass", [], None, labels)
