"""Fine-tuning only an encoder's top layers, on the lower layers' states, which are computed once.

Each fold's model starts from the same weights, so the mean of theirs is one ordinary model
(Wortsman and others, "Model soups", 2022).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from finetide.evaluation.scores import Array
from finetide.models.encoders.architecture import lower_layers
from finetide.models.encoders.encoder import Encoder
from finetide.models.finetuning.objectives import Supervised
from finetide.models.finetuning.recipes import LAYER_DECAY, schedule
from finetide.models.ridge.graph import Tuned
from finetide.models.transformer import POOLED_SIZE, heads, packed
from finetide.models.transformer.attention import Dropout, GroupedAttention
from finetide.models.transformer.cpu import sharing_cores
from finetide.models.transformer.hardware import choose_hardware
from finetide.models.transformer.loading import load_model
from finetide.spec import Spec

ROWS_AT_ONCE = 16  # in memory at once
LEARNING_RATE = 2e-4
HEAD_FACTOR = 20  # the head starts from nothing, and learns so many times as fast
WARMUP = 0.1
CENTRE_ROWS = 200


class TopLayers(nn.Module):
    """An encoder's top layers, and a head. It takes each row's lower states, shortest first."""

    centre: Tensor

    def __init__(self, model: Any, stack: nn.ModuleList, pooling: str, outputs: int) -> None:
        super().__init__()
        self.model = model
        self.stack = stack
        self.pooling = pooling
        self.is_packed = can_pack(model)
        self.classifier = nn.Linear(model.config.hidden_size, outputs)
        for weights in self.classifier.parameters():
            nn.init.zeros_(weights)
        self.register_buffer("centre", torch.zeros(model.config.hidden_size))

    def forward(self, states: list[Tensor]) -> Tensor:
        normed = nn.functional.layer_norm(self.pooled(states) - self.centre, self.centre.shape)
        logits: Tensor = self.classifier(torch.tanh(POOLED_SIZE * normed))
        return logits.float()

    def pooled(self, states: list[Tensor]) -> Tensor:
        lengths = [len(row) for row in states]
        mask = torch.arange(lengths[-1]) < torch.tensor(lengths)[:, None]
        hidden = self._packed(states, mask) if self.is_packed else self._stock(states, mask)
        rows = hidden.float().split(lengths)
        return torch.stack([row[0] if self.pooling == "first" else row.mean(0) for row in rows])

    def _packed(self, states: list[Tensor], mask: Tensor) -> Tensor:
        dropout = Dropout()
        attention = GroupedAttention(mask, dropout)
        hidden = torch.cat(states)
        for layer in self.stack:
            hidden = packed.layer_output(layer, attention, hidden, dropout)
        return hidden

    def _stock(self, states: list[Tensor], mask: Tensor) -> Tensor:
        """The model's own pass, with the lower states in place of what its embeddings give."""
        lower = pad_sequence(states, batch_first=True)
        mask = mask.to(lower.device)

        def replace_input(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            return (lower, *arguments[1:])

        with self.stack[0].register_forward_pre_hook(replace_input):
            output = self.model(input_ids=mask.long(), attention_mask=mask.long())
        hidden: Tensor = output.last_hidden_state[mask]
        return hidden


class Tuner:
    """Tunes the top layers on some of its rows, each time from the pretrained weights."""

    def __init__(
        self,
        encoder: Encoder,
        lower_states: list[Array],
        truth: Array,
        spec: Spec,
        precision: str,
    ) -> None:
        self.hardware = choose_hardware(encoder.device, precision)
        model, _ = load_model(encoder.folder, "encoder", False, encoder.options.trust_remote_code)
        heads.drop_mean_pooling(model)
        model.to(self.hardware.device).eval().requires_grad_(False)
        if precision == "auto":
            self.hardware = self.hardware.for_width(model.config.hidden_size)

        self.spec = spec
        self.rows_at_once = min(encoder.rows_at_once, ROWS_AT_ONCE)
        self.truth = torch.tensor(truth, device=self.hardware.device)
        self.states = [torch.from_numpy(row).to(self.hardware.device) for row in lower_states]
        self.lengths = np.array([len(row) for row in lower_states])
        prefix = encoder.architecture.prefix
        names = {weights: f"{prefix}.{name}" for name, weights in model.named_parameters()}

        stack = heads.stack_of_layers(model)
        assert stack
        del stack[: lower_layers(len(stack))]
        stack.requires_grad_(True)
        self.layers = {names[weights]: weights for weights in stack.parameters()}

        self.top = TopLayers(model, stack, encoder.options.pooling, len(spec.output_names))
        self.top.to(self.hardware.device).eval()
        sample = np.arange(0, len(truth), len(truth) // CENTRE_ROWS + 1)
        self.top.centre = self._outputs(self.top.pooled, sample).mean(0)
        self.pretrained = {name: weights.detach().clone() for name, weights in self.layers.items()}

    @sharing_cores()
    def tune(
        self,
        rows: Array,
        steps: int,
        batch_size: int,
        seed: list[int],
        after_step: Callable[[int], None],
    ) -> Tuned:
        torch.manual_seed(sum(seed))
        self._start_over(rows)
        optimizer = torch.optim.AdamW(self._parameter_groups(), fused=True)
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: schedule(n, steps, WARMUP))
        scaler = torch.GradScaler(
            self.hardware.device.type, enabled=self.hardware.precision == "fp16"
        )
        losses = Supervised(self.spec.task, lambda *_: 0).losses

        self.top.train()
        batches = _shuffled_batches(rows, steps, batch_size, np.random.default_rng(seed))
        for step, batch in enumerate(batches, 1):
            for part in self._by_length(batch, self.rows_at_once):
                with self.hardware.autocast():
                    logits = self.top([self.states[row] for row in part])
                scaler.scale(losses(logits, self.truth[part]).sum() / len(batch)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.top.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            rates.step()
            optimizer.zero_grad()
            after_step(step)
        self.top.eval()

        layers = {name: _copy(weights) for name, weights in self.layers.items()}
        classifier = self.top.classifier
        return Tuned(
            layers, _copy(self.top.centre), _copy(classifier.weight), _copy(classifier.bias)
        )

    def logits(self, rows: Array) -> Array:
        """By the latest tuning."""
        with self.hardware.autocast():
            return _copy(self._outputs(self.top, rows))

    @torch.no_grad()
    def _start_over(self, rows: Array) -> None:
        for name, weights in self.layers.items():
            weights.copy_(self.pretrained[name])
        for weights in self.top.classifier.parameters():
            weights.zero_()
        if self.spec.task == "multilabel":  # saves the steps spent learning that most are absent
            self.top.classifier.bias.copy_(self.truth[rows].mean(0).logit(eps=1e-4))

    def _parameter_groups(self) -> list[dict[str, Any]]:
        groups = [{"params": self.top.classifier.parameters(), "lr": LEARNING_RATE * HEAD_FACTOR}]
        for depth, layer in enumerate(reversed(self.top.stack)):
            groups.append({"params": layer.parameters(), "lr": LEARNING_RATE * LAYER_DECAY**depth})
        return groups

    def _by_length(self, rows: Array, size: int) -> list[Array]:
        in_order = rows[self.lengths[rows].argsort(kind="stable")]
        return np.array_split(in_order, -(-len(rows) // size))

    @torch.no_grad()
    def _outputs(self, function: Callable[[list[Tensor]], Tensor], rows: Array) -> Tensor:
        """For rows in rising order."""
        batches = self._by_length(rows, self.rows_at_once)
        outputs = [function([self.states[row] for row in batch]) for batch in batches]
        return torch.cat(outputs)[np.concatenate(batches).argsort()]


def can_pack(model: Any) -> bool:
    """Whether the pass without padding serves, which is the faster one on a CPU."""
    return model.config.model_type in packed.FAMILIES and model.device.type == "cpu"


def _shuffled_batches(rows: Array, steps: int, size: int, rng: np.random.Generator) -> Array:
    epochs = [rng.permutation(rows) for _ in range(-(-steps * size // len(rows)))]
    return np.concatenate(epochs)[: steps * size].reshape(steps, size)


def _copy(tensor: Tensor) -> Array:
    return np.array(tensor.detach().cpu().numpy())
