"""The objective of pretraining: which tokens are hidden, and the loss of filling them in."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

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

NO_TARGET = -100


@dataclass(frozen=True)
class Masker:
    rules: Masking
    weights: NDArray[np.float64]  # by token id; 0 for the special tokens
    ordinary_ids: NDArray[np.int64]
    mask_id: int

    @classmethod
    def of(cls, tokenizer: Any, counts: NDArray[np.int64] | None, rules: Masking) -> "Masker":
        counts = np.ones(len(tokenizer), dtype=np.int64) if counts is None else counts
        weights = np.maximum(counts, 1) ** -float(rules.smoothing)
        added = tokenizer.added_tokens_decoder
        weights[[*tokenizer.all_special_ids, *(id for id in added if added[id].special)]] = 0
        return cls(rules, weights, np.flatnonzero(weights), tokenizer.mask_token_id)

    def __call__(self, ids: Tensor, lengths: Tensor, rng: np.random.Generator) -> Batch:
        """Inputs and targets for right-padded sequences, which are left as they are."""
        real = torch.arange(ids.shape[1]) < lengths[:, None]
        original = ids.numpy().ravel()
        candidates = np.flatnonzero(real.numpy().ravel() & (self.weights[original] > 0))
        # As a fraction, because 0.07 * 100 is a little over 7 in floating point.
        count = math.ceil(Fraction(str(self.rules.proportion)) * int(real.sum()))
        # The first to finish in a race at these rates are a weighted draw without replacement.
        times = rng.exponential(size=len(candidates)) / self.weights[original[candidates]]
        drawn = candidates[np.argsort(times)[:count]]

        inputs, targets = original.copy(), np.full_like(original, NO_TARGET)
        targets[drawn] = original[drawn]
        fates = rng.random(len(drawn))
        inputs[drawn[fates < self.rules.mask_share]] = self.mask_id
        swapped = drawn[fates >= 1 - self.rules.random_share]
        inputs[swapped] = rng.choice(self.ordinary_ids, len(swapped))
        return {
            "input_ids": torch.from_numpy(inputs).view(ids.shape),
            "attention_mask": real.long(),
            "labels": torch.from_numpy(targets).view(ids.shape),
        }


@dataclass(frozen=True)
class MaskedLanguage:
    masker: Masker

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        return self.masker(batch["input_ids"], batch["attention_mask"].sum(1), rng)

    def targets_in(self, batch: Batch) -> int:
        return int((batch["labels"] != NO_TARGET).sum())

    def targets(self, labels: Array, real: Array) -> tuple[Array, Array]:
        picks = np.flatnonzero(labels[real] != NO_TARGET)
        return picks, labels[real][picks]

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        return 32 * math.ceil(max(self.masker.rules.proportion * tokens, most) / 32)

    def summed_loss(self, encoder: Transformer, batch: Batch) -> Tensor:
        wanted = batch["labels"] != NO_TARGET
        logits = encoder.token_logits(batch, wanted)
        targets = send(batch["labels"][wanted], logits.device)
        return self.losses(logits, targets).sum()

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """By masked token."""
        return cross_entropy(logits, labels, reduction="none")

    @torch.no_grad()
    def score(self, encoder: Transformer, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        """Minus the loss, under masks that are the same for every model, seed and batch size."""
        sums = torch.zeros(2)
        for number, indexes in list(enumerate(rows.by_length(32)))[hardware.share]:
            batch = self.prepare(rows.batch(indexes), np.random.default_rng(number))
            sums[0] += sum(
                float(self.summed_loss(encoder, part)) for part in split(batch, batch_size)
            )
            sums[1] += self.targets_in(batch)
        loss, targets = hardware.total(sums).tolist()
        return float(-loss / max(targets, 1))


def start(
    job: Job, tokenizer: Any, rows: Rows, hardware: Hardware
) -> tuple[Transformer, Objective]:
    model, _ = loaded(job, "masked language model", tokenizer)
    drop_mean_pooling(model)
    counts = np.load(job.token_counts) if job.token_counts else None
    objective = MaskedLanguage(Masker.of(tokenizer, counts, job.masking))
    return on_device(model, tokenizer, hardware), objective


def held_out_loss(job: Job, model: Path | None, device: str) -> float:
    """A model's loss on validation, or with None that of the starting point."""
    hardware = choose_hardware(device, "fp32")
    job = replace(job, base=model, random_init=False) if model else job
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    rows = Rows(read_table(job.data / "validation"), tokenizer)
    encoder, objective = start(job, tokenizer, rows, hardware)
    return -objective.score(encoder, rows, hardware, BATCH_SIZE)
