"""A classifier as transformers saved it, run by torch."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from finetide.data.dataset import Texts
from finetide.encoder.forward import BATCH_SIZE, Encoder, load_encoder
from finetide.encoder.heads import output_layer
from finetide.encoder.memory import reusing_memory
from finetide.evaluation.familiarity import Familiarity, groups_of, rows_to_fit
from finetide.evaluation.metrics import Array, Judged, scores_of
from finetide.spec import SPEC_FILE, Spec

CHUNK_ROWS = 2048  # sorted by length together, then given back in order


@dataclass(frozen=True)
class TorchModel:
    encoder: Encoder
    spec: Spec
    familiarity: Familiarity | None = None

    @classmethod
    def load(cls, folder: Path, device: str = "auto", trust_remote_code: bool = False) -> Self:
        encoder = load_encoder(folder, "classifier", device, trust_remote_code)
        if not (folder / SPEC_FILE).exists():
            return cls(encoder, _assumed_spec(encoder.model.config))
        spec = Spec.load(folder)
        return cls(encoder, spec, None if spec.max_distance is None else Familiarity.load(folder))

    def judge(self, texts: Texts) -> Judged:
        scores, distances = [], []
        for chunk, features in self._chunks(texts):
            scores.append(chunk)
            distances += [self.familiarity.distances(features)] if self.familiarity else []
        return np.concatenate(scores), np.concatenate(distances) if distances else None

    def scores_and_features(self, texts: Texts) -> tuple[Array, Array]:
        """The features are what the output layer reads."""
        scores, features = zip(*self._chunks(texts), strict=True)
        return np.concatenate(scores), np.concatenate(features)

    def fit_familiarity(self, texts: Texts, truth: Array) -> Familiarity:
        chosen = rows_to_fit(groups := groups_of(truth, self.spec))
        _, features = self.scores_and_features([[side[n] for n in chosen] for side in texts])
        return Familiarity.fit(features, groups[chosen])

    def _chunks(self, texts: Texts) -> Iterator[tuple[Array, Array]]:
        encoder, layer = self.encoder, output_layer(self.encoder.model)
        seen: list[torch.Tensor] = []
        with (
            reusing_memory() if len(texts[0]) > 4 * BATCH_SIZE else nullcontext(),
            layer.register_forward_pre_hook(lambda _, given: seen.append(features_in(given[0]))),
        ):
            for start in range(0, len(texts[0]), CHUNK_ROWS):
                rows = encoder.rows(*(column[start : start + CHUNK_ROWS] for column in texts))
                logits = encoder.all_logits(rows, batches := rows.by_length(encoder.batch_size))
                features = torch.cat(seen).cpu().numpy()[np.concatenate(batches).argsort()]
                seen.clear()
                yield scores_of(logits, self.spec), features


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
