"""A model as transformers saved it, run by torch."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from finetide.data.dataset import Texts
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array, scores_of
from finetide.models.model import Model, Outputs
from finetide.models.transformer.forward import (
    BATCH_SIZE,
    Transformer,
    load_transformer,
    pooled_states,
)
from finetide.models.transformer.heads import inputs_to, output_layer
from finetide.models.transformer.memory import reusing_memory
from finetide.models.transformer.threads import sharing_cores
from finetide.spec import PROBLEM_TYPES, SPEC_FILE, Spec

CHUNK_ROWS = 2048  # sorted by length together, then given back in order


@dataclass
class TorchModel(Model):
    encoder: Transformer
    spec: Spec
    familiarity: OutlierScore | None = None
    runtime: str = "torch"

    def outputs(self, texts: Texts) -> Outputs:
        with sharing_cores(), reusing_memory() if len(texts[0]) > 4 * BATCH_SIZE else nullcontext():
            starts = range(0, len(texts[0]), CHUNK_ROWS)
            chunks = [self._chunk([side[at : at + CHUNK_ROWS] for side in texts]) for at in starts]
        scores, features = map(np.concatenate, zip(*chunks, strict=True))
        distances = self.familiarity.distances(features) if self.familiarity else None
        return Outputs(scores, features, distances)

    def tokens(self, row: Sequence[str]) -> tuple[int, int]:
        encoder = self.encoder
        return len(encoder.tokenizer(*row, verbose=False)["input_ids"]), encoder.max_length

    def save(self, folder: Path) -> None:
        """As training leaves a model, so that stock tools cut texts and name classes alike."""
        encoder, config, spec = self.encoder, self.encoder.model.config, self.spec
        if spec.labels:
            config.id2label = dict(enumerate(spec.labels))
            config.label2id = {label: index for index, label in enumerate(spec.labels)}
        config.problem_type = PROBLEM_TYPES.get(spec.task)
        encoder.tokenizer.model_max_length = encoder.max_length
        for part in (encoder.model, encoder.tokenizer):
            part.save_pretrained(folder)
        spec.save(folder)
        if self.familiarity:
            self.familiarity.save(folder)

    def _chunk(self, texts: Texts) -> tuple[Array, Array]:
        encoder = self.encoder
        if self.spec.task == "mlm":
            return np.empty((len(texts[0]), 0)), pooled_states(encoder, texts)
        rows = encoder.rows(*texts)
        with inputs_to(output_layer(encoder.model)) as seen:
            logits = encoder.all_logits(rows, batches := rows.by_length(encoder.batch_size))
        features = torch.cat(list(map(features_in, seen))).cpu().numpy()
        return scores_of(logits, self.spec), features[np.concatenate(batches).argsort()]


def load(folder: Path, device: str = "auto", trust_remote_code: bool = False) -> TorchModel:
    spec = Spec.load(folder) if (folder / SPEC_FILE).exists() else None
    head = "encoder" if spec and spec.task == "mlm" else "classifier"
    encoder = load_transformer(folder, head, device, trust_remote_code)
    spec = spec or _assumed_spec(encoder.model.config)
    return TorchModel(encoder, spec, OutlierScore.of(spec, folder))


def features_in(given: torch.Tensor) -> torch.Tensor:
    """A decoder's output layer reads every token, and offers no one vector for a row."""
    return given if given.dim() == 2 else given.new_zeros(given.shape[0], 1)


def _assumed_spec(config: Any) -> Spec:
    """What transformers' pipeline assumes of a model from elsewhere."""
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if config.problem_type == "regression":
        return Spec("regression", [], None, [])
    is_multilabel = config.problem_type == "multi_label_classification" or len(labels) == 1
    return Spec("multilabel" if is_multilabel else "multiclass", [], None, labels)
