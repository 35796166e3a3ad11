"""Fine-tuning only a BERT's top layers, on the lower layers' states, which are computed once.

Each fold's model starts from the same weights, so the mean of theirs is one ordinary model.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from finetide.models.finetuning.objectives import Supervised
from finetide.models.finetuning.recipes import LAYER_DECAY, POOLED_SIZE, schedule
from finetide.models.transformer import packed
from finetide.models.transformer.attention import Dropout, GroupedAttention
from finetide.models.transformer.hardware import choose_hardware
from finetide.models.transformer.loading import load_model
from finetide.models.transformer.rows import pad

Array = NDArray[Any]
BATCH, RATE, HEAD_FACTOR, WARMUP = 16, 2e-4, 20, 0.1


class Top(nn.Module):
    """The top layers, and a head that a stock checkpoint can hold. Rows come shortest first."""

    centre: Tensor

    def __init__(self, layers: nn.ModuleList, width: int, outputs: int) -> None:
        super().__init__()
        self.layers, self.classifier = layers, nn.Linear(width, outputs)
        self.register_buffer("centre", torch.zeros(width))
        for weights in self.classifier.parameters():
            nn.init.zeros_(weights)

    def pooled(self, states: list[Tensor]) -> Tensor:
        lengths = [len(one) for one in states]
        mask, dropout = torch.arange(lengths[-1]) < torch.tensor(lengths)[:, None], Dropout()
        hidden, attention = torch.cat(states), GroupedAttention(mask, dropout)
        for layer in self.layers:
            hidden = packed.layer_output(layer, attention, hidden, dropout)
        return torch.stack([row.mean(0) for row in hidden.float().split(lengths)])

    def forward(self, states: list[Tensor]) -> Tensor:
        normed = nn.functional.layer_norm(self.pooled(states) - self.centre, self.centre.shape)
        logits: Tensor = self.classifier(torch.tanh(POOLED_SIZE * normed))
        return logits.float()


def tune_folds(
    checkpoint: Path,
    layers: range,
    tokens: Sequence[Array],
    truth: Array,
    folds: Array,
    shape: tuple[str, int],
    steps: int,
    seed: int,
    after_step: Callable[[], None],
) -> Iterator[tuple[dict[str, Array], Array]]:
    """For each fold, the weights that were learned without it, and their logits for its rows.

    `shape` is the task and the number of outputs. A row whose fold is -1 is never left out.
    """
    encoder = load_model(checkpoint, "encoder")[0].eval()
    width, lengths = encoder.config.hidden_size, np.array([*map(len, tokens)])
    start = Top(encoder.encoder.layer[layers.start : layers.stop], width, shape[1]).eval()
    del encoder.encoder.layer[layers.start :]
    autocast = choose_hardware("cpu").for_width(width).autocast
    losses, labels = Supervised(shape[0], lambda *_: 0).losses, torch.tensor(truth)

    def in_batches(rows: Array) -> list[Array]:
        return np.array_split(rows[lengths[rows].argsort(kind="stable")], -(-len(rows) // BATCH))

    @torch.no_grad()
    def outputs(function: Callable[[list[Tensor]], Tensor], rows: Array) -> Tensor:
        found = [function([states[n] for n in batch]) for batch in in_batches(rows)]
        return torch.cat(found)[np.concatenate(in_batches(rows)).argsort()]

    states: dict[int, Tensor] = {}
    for batch in in_batches(everything := np.arange(len(tokens))):
        mask = pad([np.ones(lengths[n]) for n in batch], 0)
        given = {"input_ids": pad([tokens[n] for n in batch], 0), "attention_mask": mask}
        with torch.no_grad(), autocast():
            hidden = packed.encode(encoder, given, mask.bool()).float()
        states |= zip(batch.tolist(), hidden.split(lengths[batch].tolist()), strict=True)
    start.centre = outputs(start.pooled, everything[:: len(tokens) // 200 + 1]).mean(0)

    for fold in range(folds.max() + 1):
        torch.manual_seed(seed + fold)
        rng, model = np.random.default_rng([seed, fold]), copy.deepcopy(start).train()
        parts = [(one, LAYER_DECAY**depth) for depth, one in enumerate(reversed(model.layers))]
        parts.append((model.classifier, HEAD_FACTOR))
        groups = [{"params": part.parameters(), "lr": RATE * factor} for part, factor in parts]
        optimizer = torch.optim.AdamW(groups, fused=True)
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: schedule(n, steps, WARMUP))
        if shape[0] == "multilabel":  # saves the steps spent learning that most labels are absent
            model.classifier.bias.data = labels[folds != fold].mean(0).logit(eps=1e-4)
        for batch in _batches(np.flatnonzero(folds != fold), steps, rng):
            rows = batch[lengths[batch].argsort(kind="stable")]
            with autocast():
                losses(model([states[n] for n in rows]), labels[rows]).mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            rates.step()
            optimizer.zero_grad()
            after_step()
        with autocast():
            logits = outputs(model.eval(), np.flatnonzero(folds == fold)).numpy()
        yield {name: value.numpy() for name, value in model.state_dict().items()}, logits


def _batches(rows: Array, steps: int, rng: np.random.Generator) -> Array:
    epochs = [rng.permutation(rows) for _ in range(-(-steps * BATCH // len(rows)))]
    return np.concatenate(epochs)[: steps * BATCH].reshape(steps, BATCH)
