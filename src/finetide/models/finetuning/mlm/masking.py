"""The objective of pretraining: which tokens are hidden, and the loss of filling them in."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetide.models.finetuning.job import Job, Masking
from finetide.models.finetuning.objectives import Array, Objective
from finetide.models.finetuning.start import loaded, on_device
from finetide.models.transformer.forward import BATCH_SIZE, Transformer
from finetide.models.transformer.hardware import Hardware, choose_hardware
from finetide.models.transformer.heads import drop_mean_pooling
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Batch, Rows, send, split
from finetide.store.arrow import read_table

NO_TARGET = -100  # the label of a token that is not learned from, as in transformers
TARGET_GRAIN = 32  # a step of fixed shapes has room for a multiple of so many targets
HELD_OUT_ROWS = 32  # that are masked together; another number would give other masks


@dataclass(frozen=True)
class Masker:
    """Draws a batch's targets, and hides them.

    A drawn token becomes the mask token, becomes a random one, or stays (Devlin et al., "BERT",
    2019). Rare tokens are drawn more often, by the weight max(count, 1) ** -smoothing (after
    Lample and Conneau, "Cross-lingual Language Model Pretraining", 2019).
    """

    rules: Masking
    weights: NDArray[np.float64]  # by token id; 0 for the special tokens
    ordinary_ids: NDArray[np.int64]
    mask_id: int

    @classmethod
    def for_tokenizer(
        cls, tokenizer: Any, counts: NDArray[np.int64] | None, rules: Masking
    ) -> Self:
        """`counts` are by token id. Without them, all ordinary tokens weigh the same."""
        if counts is None:
            counts = np.ones(len(tokenizer), dtype=np.int64)
        weights = np.maximum(counts, 1) ** -float(rules.smoothing)

        added = tokenizer.added_tokens_decoder
        added_special_ids = [token_id for token_id, token in added.items() if token.special]
        weights[[*tokenizer.all_special_ids, *added_special_ids]] = 0
        return cls(rules, weights, np.flatnonzero(weights), tokenizer.mask_token_id)

    def __call__(self, ids: Tensor, lengths: Tensor, rng: np.random.Generator) -> Batch:
        """Inputs and labels for right-padded sequences, which are left as they are."""
        is_real = torch.arange(ids.shape[1]) < lengths[:, None]
        flat_ids = ids.numpy().ravel()
        drawn = self._draw(flat_ids, is_real.numpy().ravel(), rng)

        labels = np.full_like(flat_ids, NO_TARGET)
        labels[drawn] = flat_ids[drawn]

        fates = rng.random(len(drawn))
        masked = drawn[fates < self.rules.mask_share]
        swapped = drawn[fates >= 1 - self.rules.random_share]
        inputs = flat_ids.copy()
        inputs[masked] = self.mask_id
        inputs[swapped] = rng.choice(self.ordinary_ids, len(swapped))

        return {
            "input_ids": torch.from_numpy(inputs).view(ids.shape),
            "attention_mask": is_real.long(),
            "labels": torch.from_numpy(labels).view(ids.shape),
        }

    def _draw(self, ids: Array, is_real: Array, rng: np.random.Generator) -> Array:
        """The positions of ceil(proportion * real tokens) targets, by weight and none twice.

        Each candidate gets the time E / weight, with E exponential, and the earliest are taken
        (Efraimidis and Spirakis, "Weighted random sampling with a reservoir", 2006).
        """
        candidates = np.flatnonzero(is_real & (self.weights[ids] > 0))
        # As a fraction, because 0.07 * 100 is a little over 7 in floating point.
        count = math.ceil(Fraction(str(self.rules.proportion)) * int(is_real.sum()))
        times = rng.exponential(size=len(candidates)) / self.weights[ids[candidates]]
        return candidates[np.argsort(times)[:count]]


@dataclass(frozen=True)
class MaskedLanguage:
    """Masked language modelling. The targets are the tokens that the masker draws."""

    masker: Masker

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        lengths = batch["attention_mask"].sum(1)
        return self.masker(batch["input_ids"], lengths, rng)

    def count_targets(self, batch: Batch) -> int:
        return int((batch["labels"] != NO_TARGET).sum())

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each target's -log softmax(z)[y], for its logits z and the token y that was there."""
        return cross_entropy(logits, labels, reduction="none")

    def summed_loss(self, transformer: Transformer, batch: Batch) -> Tensor:
        is_target = batch["labels"] != NO_TARGET
        logits = transformer.token_logits(batch, is_target)
        labels = send(batch["labels"][is_target], logits.device)
        return self.losses(logits, labels).sum()

    @torch.no_grad()
    def score(
        self, transformer: Transformer, rows: Rows, hardware: Hardware, batch_size: int
    ) -> float:
        """Minus the loss, under masks that are the same for every model, seed and batch size."""
        numbered_batches = list(enumerate(rows.by_length(HELD_OUT_ROWS)))
        sums = torch.zeros(2)  # of the losses and of the targets, to be totalled in one call
        for number, indexes in numbered_batches[hardware.share]:
            batch = self.prepare(rows.batch(indexes), np.random.default_rng(number))
            parts = split(batch, batch_size)
            sums[0] += sum(float(self.summed_loss(transformer, part)) for part in parts)
            sums[1] += self.count_targets(batch)

        loss, targets = hardware.total(sums).tolist()
        return float(-loss / max(targets, 1))

    def packed_targets(self, labels: Array, is_real: Array) -> tuple[Array, Array]:
        packed_labels = labels[is_real]
        targets = np.flatnonzero(packed_labels != NO_TARGET)
        return targets, packed_labels[targets]

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        usual = self.masker.rules.proportion * tokens
        return TARGET_GRAIN * math.ceil(max(usual, most) / TARGET_GRAIN)


def start(
    job: Job, tokenizer: Any, rows: Rows, hardware: Hardware
) -> tuple[Transformer, Objective]:
    """Where pretraining starts: the base model with its masked-token head, and the objective."""
    model, _ = loaded(job, "masked language model", tokenizer)
    drop_mean_pooling(model)
    counts = np.load(job.token_counts) if job.token_counts else None
    masker = Masker.for_tokenizer(tokenizer, counts, job.masking)
    return on_device(model, tokenizer, hardware), MaskedLanguage(masker)


def held_out_loss(job: Job, model: Path | None, device: str) -> float:
    """The loss on the validation rows: of this model, or of the job's starting point if None."""
    if model:
        job = replace(job, base=model, random_init=False)
    hardware = choose_hardware(device, "fp32")
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    rows = Rows(read_table(job.data / "validation"), tokenizer)
    transformer, objective = start(job, tokenizer, rows, hardware)
    return -objective.score(transformer, rows, hardware, BATCH_SIZE)
