"""A model with its optimizer: one step of learning, and the state that a checkpoint holds."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from finetide.errors import UserError
from finetide.models.finetuning.batches import Batches
from finetide.models.finetuning.job import Job
from finetide.models.finetuning.objectives import Objective, Supervised
from finetide.models.finetuning.recipes import layer_factors, output_factor
from finetide.models.finetuning.start import Start, freeze
from finetide.models.transformer import heads
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.hardware import Hardware
from finetide.models.transformer.memory import is_out_of_memory
from finetide.models.transformer.rows import Batch, Rows, split, take
from finetide.store.arrow import read_table
from finetide.system.files import read_json, write_json

MAX_GRADIENT_NORM = 1.0
TOKENS_AT_ONCE = 2048
TOKEN_PAIRS_AT_ONCE = 512**2  # attention keeps a weight for each pair of tokens in a row
log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self, encoder: Transformer, objective: Objective, job: Job, hardware: Hardware
    ) -> None:
        self.encoder, self.objective, self.hardware = encoder, objective, hardware
        self.model, settings = encoder.model, job.settings
        self.micro_batch_size = settings.micro_batch_size or settings.batch_size
        # A CPU has no error for running out of memory, so long texts are split up beforehand.
        self.limits_tokens = settings.recipe == "adaptive" and hardware.device.type == "cpu"
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        factors = {named[n]: f for n, f in layer_factors(list(named)).items()} if job.adapts else {}
        if isinstance(objective, Supervised):
            factor = output_factor(self.model.config.num_labels, job.adapts)
            factors |= dict.fromkeys(heads.output_layer(self.model).parameters(), factor)
        kinds = defaultdict(list)
        for parameter in self.parameters:
            decay = settings.weight_decay if parameter.dim() > 1 else 0.0
            kinds[decay, factors.get(parameter, 1.0)].append(parameter)
        groups = [
            {"params": parameters, "weight_decay": decay, "factor": factor}
            for (decay, factor), parameters in kinds.items()
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self.scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.precision == "fp16"
        )
        self.best: dict[str, Tensor] = {}
        # Only a batch's own words are added to a gradient that is kept, as a new one of the
        # table's size each step makes the heap grow. Finding those words would make a GPU wait.
        self.kept_gradients: dict[Tensor, Tensor] = {}
        table = self.model.get_input_embeddings()
        if encoder.is_packed and hardware.device.type == "cpu" and table.weight.requires_grad:
            table.sparse = True
            self.kept_gradients[table.weight] = torch.empty_like(table.weight)

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Learn from one batch. The loss returned is this process's part, still on the device."""
        loss = self.backward(batch)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["factor"]
        self.update()
        return loss

    def update(self) -> None:
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    @property
    def scoring_batch_size(self) -> int:
        """A masked language model has an output for every word, so its batches stay small."""
        is_roomy = self.hardware.device.type != "cpu" and isinstance(self.objective, Supervised)
        return self.encoder.batch_size if is_roomy else 2 * self.micro_batch_size

    def backward(self, batch: Batch) -> Tensor:
        """Compute the gradient of the whole batch's mean loss, however the batch is split."""
        while True:
            try:
                loss = self._accumulate(batch)
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            self._halve_micro_batch()  # outside the handler, which holds on to the activations
        self.hardware.sum_gradients(self.parameters)
        return loss

    def _accumulate(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        for parameter, gradient in self.kept_gradients.items():
            parameter.grad = gradient.zero_()
        targets = max(self.objective.targets_in(batch), 1)
        total = torch.zeros((), device=self.hardware.device)
        self.scaler.scale(total)  # sets the scaler up, even if this process gets no rows
        mine, size = take(batch, self.hardware.share), self.micro_batch_size
        if self.limits_tokens:
            size = min(size, _rows_that_fit(mine["attention_mask"].sum(1).tolist()))
        for part in split(mine, size):
            with self.hardware.autocast():
                loss = self.objective.summed_loss(self.encoder, part) / targets
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _halve_micro_batch(self) -> None:
        if self.micro_batch_size == 1:
            raise UserError(
                "Even one row at a time does not fit in memory. "
                "Lower tokenize.max_length, or choose a smaller model."
            )
        self.micro_batch_size //= 2
        torch.cuda.empty_cache()
        log.warning("Out of memory: going on with %d rows at a time.", self.micro_batch_size)

    def remember_best(self) -> None:
        self.best = {name: w.detach().to("cpu", copy=True) for name, w in self._weights().items()}

    def save(self, folder: Path) -> None:
        moments = {
            f"{index}/{name}": tensor
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        for name, tensors in (("weights", self._weights()), ("best", self.best), ("adam", moments)):
            contiguous = {key: tensor.detach().contiguous() for key, tensor in tensors.items()}
            save_file(contiguous, folder / f"{name}.safetensors")
        write_json(folder / "scaler.json", self.scaler.state_dict())

    def load(self, folder: Path) -> None:
        def read(name: str) -> dict[str, Tensor]:  # copied, as the folder will be deleted
            return {k: v.clone() for k, v in load_file(folder / f"{name}.safetensors").items()}

        self.set_weights(read("weights"))
        self.best = read("best")
        optimizer = self.optimizer.state_dict()
        for key, tensor in read("adam").items():
            index, name = key.split("/")
            optimizer["state"].setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(optimizer)
        if scaler := read_json(folder / "scaler.json"):
            self.scaler.load_state_dict(scaler)

    @torch.no_grad()
    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self._weights().items():
            weight.copy_(weights[name])

    def _weights(self) -> dict[str, Tensor]:
        return dict(self.model.named_parameters()) | dict(self.model.named_buffers())


def _rows_that_fit(lengths: list[int]) -> int:
    pairs = sum(length**2 for length in lengths)
    loads = max(sum(lengths) / TOKENS_AT_ONCE, pairs / TOKEN_PAIRS_AT_ONCE, 1)
    return max(int(len(lengths) / loads), 1)


def assemble(job: Job, tokenizer: Any, start: Start, hardware: Hardware) -> tuple[Learner, Batches]:
    rows = Rows(read_table(job.data / "train"), tokenizer)
    encoder, objective = start(job, tokenizer, rows, hardware)
    freeze(encoder.model, job.adapts)
    if job.settings.precision == "auto":
        hardware = hardware.for_width(encoder.model.config.hidden_size)
    batches = Batches(
        rows, job.settings, objective.prepare, np.load(job.rows) if job.rows else None
    )
    if not batches:
        raise UserError(
            f"train.drop_last leaves no batch: there are {len(batches.chosen)} training rows and "
            f"train.batch_size is {job.settings.batch_size}. Lower it, or turn drop_last off."
        )
    return Learner(encoder, objective, job, hardware), batches
