"""A model with its optimizer: where it starts, a step of learning, and what a checkpoint holds."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from finetide.arrow import read_table
from finetide.encoder import heads
from finetide.encoder.forward import BATCH_SIZE, Encoder, fastest
from finetide.encoder.hardware import Hardware, choose_hardware, is_out_of_memory
from finetide.encoder.loading import load_model, load_tokenizer
from finetide.encoder.rows import Batch, Rows, split, take
from finetide.errors import UserError
from finetide.files import read_json, write_json
from finetide.training.batches import Batches
from finetide.training.job import Job, Settings
from finetide.training.objectives import MaskedLanguage, Masker, Metric, Objective, Supervised
from finetide.training.recipes import output_rate_factors

MAX_GRADIENT_NORM = 1.0
log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self, encoder: Encoder, objective: Objective, settings: Settings, hardware: Hardware
    ) -> None:
        self.encoder, self.objective, self.hardware = encoder, objective, hardware
        self.model = encoder.model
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
        if encoder.is_packed and hardware.device.type == "cpu":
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


def assemble(
    job: Job, tokenizer: Any, metric: Metric, hardware: Hardware
) -> tuple[Learner, Batches]:
    rows = Rows(read_table(job.data / "train"), tokenizer)
    model, objective = starting_point(job, tokenizer, rows, metric)
    encoder, why_stock = fastest(model.to(hardware.device), tokenizer)
    if why_stock and hardware.rank == 0:
        log.info("Using the stock forward pass: %s.", why_stock)
    batches = Batches(
        rows, job.settings, objective.prepare, np.load(job.rows) if job.rows else None
    )
    if not batches:
        raise UserError(
            f"train.drop_last leaves no batch: there are {len(batches.chosen)} training rows and "
            f"train.batch_size is {job.settings.batch_size}. Lower it, or turn drop_last off."
        )
    return Learner(encoder, objective, job.settings, hardware), batches


def starting_point(job: Job, tokenizer: Any, rows: Rows, metric: Metric) -> tuple[Any, Objective]:
    """The model before its first step, the same each time, and what it is to learn."""
    torch.manual_seed(job.settings.seed)
    head = "masked language model" if job.spec.task == "mlm" else "classifier"
    model, missing = load_model(job.base, head, job.random_init, job.trust_remote_code)
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    if job.spec.task == "mlm":
        counts = np.load(job.token_counts) if job.token_counts else None
        return model, MaskedLanguage(Masker.of(tokenizer, counts, job.masking))

    untrained = heads.fit_head(model, job.spec, missing, job.grow_head)
    bias = heads.output_layer(model).bias
    if job.spec.task == "multilabel" and bias is not None:
        # Starting at each label's frequency saves the steps spent learning that most are absent.
        shares = torch.tensor(rows.labels().mean(0), dtype=torch.float32)
        bias.data[untrained] = shares.logit(eps=1e-4)[untrained]
    if job.spec.task == "regression" and bias is not None:
        values = rows.labels()
        mean, spread = float(values.mean()), float(values.std()) or 1.0
        if not untrained:
            heads.rescale_outputs(model, 1 / spread, -mean / spread)
        return model, Supervised("regression", metric, mean, spread)
    return model, Supervised(job.spec.task, metric)


def held_out_loss(job: Job, model: Path | None, device: str) -> float:
    """A masked language model's loss on validation, or with None that of the starting point."""
    hardware = choose_hardware(device, "fp32")
    job = replace(job, base=model, random_init=False) if model else job
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    rows = Rows(read_table(job.data / "validation"), tokenizer)
    network, objective = starting_point(job, tokenizer, rows, lambda logits, truth: 0.0)
    encoder, _ = fastest(network.to(hardware.device), tokenizer)
    return -objective.score(encoder, rows, hardware, BATCH_SIZE)
