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
from finetide.models.transformer.hardware import Hardware, is_out_of_memory
from finetide.models.transformer.rows import Batch, Rows, split, take
from finetide.store.arrow import read_table
from finetide.system.files import read_json, write_json

MAX_GRADIENT_NORM = 1.0
# A CPU has no error for running out of memory, so there long texts are split up beforehand.
TOKENS_AT_ONCE = 2048
TOKEN_PAIRS_AT_ONCE = 512**2  # attention keeps a weight for each pair of tokens in a row

log = logging.getLogger(__name__)


class Learner:
    """A model that learns an objective by AdamW, in micro-batches that fit in memory."""

    def __init__(
        self, transformer: Transformer, objective: Objective, job: Job, hardware: Hardware
    ) -> None:
        self.transformer = transformer
        self.model = transformer.model
        self.objective = objective
        self.hardware = hardware
        self.best_weights: dict[str, Tensor] = {}  # of an earlier epoch, while that is the best

        settings = job.settings
        is_cpu = hardware.device.type == "cpu"
        self.micro_batch_size = settings.micro_batch_size or settings.batch_size
        self._limits_tokens = settings.recipe == "adaptive" and is_cpu

        self.parameters = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self._parameter_groups(job), fused=True)
        is_fp16 = hardware.precision == "fp16"
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=is_fp16)

        # Only a batch's own words are added to a gradient that is kept, as a new one of the
        # table's size each step makes the heap grow. Finding those words would make a GPU wait.
        self._kept_gradients: dict[Tensor, Tensor] = {}
        word_table = self.model.get_input_embeddings()
        if transformer.is_packed and is_cpu and word_table.weight.requires_grad:
            word_table.sparse = True
            self._kept_gradients[word_table.weight] = torch.empty_like(word_table.weight)

    def _parameter_groups(self, job: Job) -> list[dict[str, Any]]:
        """The parameters, grouped by weight decay and by their `factor` of the learning rate."""
        factors = self._rate_factors(job)
        groups = defaultdict(list)
        for parameter in self.parameters:
            is_matrix = parameter.dim() > 1  # biases and norms do not decay
            decay = job.settings.weight_decay if is_matrix else 0.0
            groups[decay, factors.get(parameter, 1.0)].append(parameter)
        return [
            {"params": parameters, "weight_decay": decay, "factor": factor}
            for (decay, factor), parameters in groups.items()
        ]

    def _rate_factors(self, job: Job) -> dict[Tensor, float]:
        """By parameter, how much faster it learns than the training's rate says."""
        factors = {}
        if job.adapts:
            named = self.model.named_parameters()
            trained = {name: weight for name, weight in named if weight.requires_grad}
            for name, factor in layer_factors(list(trained)).items():
                factors[trained[name]] = factor
        if isinstance(self.objective, Supervised):
            for parameter in heads.output_layer(self.model).parameters():
                factors[parameter] = output_factor(self.model.config.num_labels, job.adapts)
        return factors

    @property
    def scoring_batch_size(self) -> int:
        """The rows that are scored at once. An output for every word leaves no room for many."""
        if self.hardware.device.type != "cpu" and isinstance(self.objective, Supervised):
            return self.transformer.batch_size
        return 2 * self.micro_batch_size

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Learn from one batch. The loss returned is this process's part, still on the device."""
        loss = self.backward(batch)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["factor"]
        self.update()
        return loss

    def update(self) -> None:
        """Clip the gradient, and move the weights by it."""
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()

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
        """Add up the gradients of this process's micro-batches, and return their loss."""
        self.optimizer.zero_grad()
        for parameter, gradient in self._kept_gradients.items():
            parameter.grad = gradient.zero_()
        targets = max(self.objective.count_targets(batch), 1)
        total_loss = torch.zeros((), device=self.hardware.device)
        self.scaler.scale(total_loss)  # sets the scaler up, even if this process gets no rows

        share = take(batch, self.hardware.share)
        size = self.micro_batch_size
        if self._limits_tokens:
            lengths = share["attention_mask"].sum(1).tolist()
            size = min(size, _rows_that_fit(lengths))

        for micro_batch in split(share, size):
            with self.hardware.autocast():
                loss = self.objective.summed_loss(self.transformer, micro_batch) / targets
            self.scaler.scale(loss).backward()
            total_loss += loss.detach()
        return total_loss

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
        """Keep a copy of the present weights, on the CPU."""
        self.best_weights = {
            name: weight.detach().to("cpu", copy=True) for name, weight in self._weights().items()
        }

    def save(self, folder: Path) -> None:
        """Write all that `load` needs to go on as if nothing had happened."""
        moments = {}
        for index, state in self.optimizer.state_dict()["state"].items():
            for name, tensor in state.items():
                moments[f"{index}/{name}"] = tensor

        _write_tensors(self._weights(), folder / "weights.safetensors")
        _write_tensors(self.best_weights, folder / "best.safetensors")
        _write_tensors(moments, folder / "adam.safetensors")
        write_json(folder / "scaler.json", self.scaler.state_dict())

    def load(self, folder: Path) -> None:
        self.set_weights(_read_tensors(folder / "weights.safetensors"))
        self.best_weights = _read_tensors(folder / "best.safetensors")

        optimizer_state = self.optimizer.state_dict()
        for key, tensor in _read_tensors(folder / "adam.safetensors").items():
            index, name = key.split("/")
            optimizer_state["state"].setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(optimizer_state)

        scaler_state = read_json(folder / "scaler.json")
        if scaler_state:  # only fp16 has one
            self.scaler.load_state_dict(scaler_state)

    @torch.no_grad()
    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self._weights().items():
            weight.copy_(weights[name])

    def _weights(self) -> dict[str, Tensor]:
        return dict(self.model.named_parameters()) | dict(self.model.named_buffers())


def _write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path)


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Copies of the file's tensors, as the file will be deleted."""
    return {name: tensor.clone() for name, tensor in load_file(path).items()}


def _rows_that_fit(lengths: list[int]) -> int:
    """How many of these rows keep, on average, within the limits on tokens and on their pairs."""
    tokens = sum(lengths)
    pairs = sum(length**2 for length in lengths)
    micro_batches = max(tokens / TOKENS_AT_ONCE, pairs / TOKEN_PAIRS_AT_ONCE, 1)
    return max(int(len(lengths) / micro_batches), 1)


def assemble(job: Job, tokenizer: Any, start: Start, hardware: Hardware) -> tuple[Learner, Batches]:
    """A job's learner before its first step, and the batches that it will learn from."""
    rows = Rows(read_table(job.data / "train"), tokenizer)
    transformer, objective = start(job, tokenizer, rows, hardware)
    freeze(transformer.model, job.adapts)
    if job.settings.precision == "auto":
        hardware = hardware.for_width(transformer.model.config.hidden_size)

    chosen_rows = np.load(job.rows) if job.rows else None
    batches = Batches(rows, job.settings, objective.prepare, chosen_rows)
    if not batches:
        raise UserError(
            f"train.drop_last leaves no batch: there are {len(batches.chosen)} training rows and "
            f"train.batch_size is {job.settings.batch_size}. Lower it, or turn drop_last off."
        )
    return Learner(transformer, objective, job, hardware), batches
