"""A model with its optimizer: one step of learning, and the state that a checkpoint holds."""

import logging
from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from finetide.errors import UserError
from finetide.files import read_json, write_json
from finetide.training.batches import Batch, split, take
from finetide.training.forward import Forward
from finetide.training.hardware import Hardware, is_out_of_memory
from finetide.training.job import Settings
from finetide.training.models import output_rate_factors
from finetide.training.objectives import Objective, Supervised

MAX_GRADIENT_NORM = 1.0
log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self, forward: Forward, objective: Objective, settings: Settings, hardware: Hardware
    ) -> None:
        self.forward, self.objective, self.hardware = forward, objective, hardware
        self.model = forward.model
        self.micro_batch_size = settings.micro_batch_size or settings.batch_size
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        boosts = output_rate_factors(self.model) if isinstance(objective, Supervised) else {}
        kinds = defaultdict(list)
        for parameter in self.parameters:
            decay = settings.weight_decay if parameter.dim() > 1 else 0.0
            kinds[decay, boosts.get(parameter, 1.0)].append(parameter)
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
        if forward.is_packed and hardware.device.type == "cpu":
            table = self.model.get_input_embeddings()
            table.sparse = True
            self.kept_gradients[table.weight] = torch.empty_like(table.weight)

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Learn from one batch. The loss returned is this process's part, still on the device."""
        loss = self.backward(batch)
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["factor"]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss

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
        for part in split(take(batch, self.hardware.share), self.micro_batch_size):
            with self.hardware.autocast():
                loss = self.objective.summed_loss(self.forward, part) / targets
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
