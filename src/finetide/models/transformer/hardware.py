"""The device, the precision, and the other processes that share a training."""

import functools
import logging
import os
import subprocess
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from finetide.errors import UserError
from finetide.models.transformer.memory import is_out_of_memory
from finetide.models.transformer.openmp import asked_threads
from finetide.system.resources import usable_cores

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BF16_WIDTH = 256
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    rank: int = 0
    processes: int = 1

    @property
    def share(self) -> slice:
        """This process's part of any rows. The parts cover every row once."""
        return slice(self.rank, None, self.processes)

    def for_width(self, width: int) -> "Hardware":
        """What `auto` means for a model this wide. A narrow one would spend its time casting."""
        has_bf16 = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
        gains = self.device.type == "cpu" and has_bf16 and width >= BF16_WIDTH
        return replace(self, precision="bf16") if gains else self

    def autocast(self, cached: bool = True) -> Any:
        is_mixed = self.precision != "fp32"
        return torch.autocast(
            self.device.type, DTYPES[self.precision] if is_mixed else None, is_mixed, cached
        )

    def total(self, values: Any) -> Tensor:
        """The sum over all processes."""
        tensor = torch.as_tensor(values)
        if self.processes > 1:
            tensor = tensor.to(self.device)
            torch.distributed.all_reduce(tensor)
        return tensor

    def wait_for_all(self) -> None:
        self.total(0).item()

    def sum_gradients(self, parameters: list[torch.nn.Parameter]) -> None:
        """Once a step, not during the backward pass as DistributedDataParallel does it.

        A process can then have no rows, or run out of memory and retry, without the others knowing.
        """
        if self.processes == 1:
            return
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        summed = self.total(torch.cat([gradient.flatten() for gradient in gradients]))
        parts = summed.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)


def choose_hardware(
    device: str = "auto", precision: str = "auto", shared: bool = False
) -> Hardware:
    """With `shared`, join the other processes if torchrun started this one."""
    chosen, rank, processes = choose_device(device), 0, 1
    if shared and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        from accelerate import PartialState

        state = PartialState(cpu=chosen.type != "cuda")
        rank, processes = state.process_index, state.num_processes
        chosen = state.device if chosen.type == "cuda" else torch.device("cpu")
    is_cuda = chosen.type == "cuda"
    if is_cuda and chosen.index is not None:  # streams, graphs and seeds are the current device's
        torch.cuda.set_device(chosen)
    has_bf16 = is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "auto":
        precision = "bf16" if has_bf16 else "fp16" if is_cuda else "fp32"
    elif precision == "bf16" and is_cuda and not has_bf16:
        raise UserError("This GPU has no bf16. Set train.precision to fp16 or auto.")
    return Hardware(chosen, precision, rank, processes)


def choose_device(name: str = "auto") -> torch.device:
    # torch counts the machine's cores, also under a container's quota.
    if not asked_threads() and torch.get_num_threads() > (cores := usable_cores()):
        torch.set_num_threads(cores)
    counts = {
        "cuda": torch.cuda.device_count() if name != "cpu" and _cuda_works() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in counts.items() if count)
        if name == "cpu":
            _warn_of_unusable_gpu()
    device = torch.device(name)
    if (device.index or 0) >= counts[device.type]:
        why = (device.type == "cuda" and unusable_gpu()) or (
            f"torch {torch.__version__} finds {counts[device.type]} such devices here.",
            "Check the driver and the torch build.",
        )
        raise UserError(f"train.device is {name}. {' '.join(why)} Or set train.device=auto.")
    return device


@functools.cache
def _cuda_works() -> bool:
    """torch finds any NVIDIA GPU, also one that its build has no kernels for."""
    try:
        place = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        return torch.cuda.is_available() and bool(torch.ones(1, device=place).sum())
    except RuntimeError as error:
        return is_out_of_memory(error)  # then it is only busy


def unusable_gpu() -> tuple[str, str] | None:
    """The cause and the remedy, if the machine has an NVIDIA GPU that torch cannot use."""
    if _cuda_works() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True, timeout=20, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return None
    name, _, driver = answer.strip().partition("\n")[0].rpartition(", ")
    found = f"The GPU ({name}, driver {driver}) is not used: torch {torch.__version__}"
    if not torch.version.cuda:
        return f"{found} is built for CPUs alone.", "Install a CUDA build of torch."
    if torch.cuda.is_available():
        remedy = "For a V100 or a GTX 10 card, install torch's build for CUDA 12.6 (cu126)."
        return f"{found} has no kernels for it.", remedy
    remedy = "Update the driver, or install a torch build for the CUDA version `nvidia-smi` shows."
    return f"{found} needs a driver for CUDA {torch.version.cuda}.", remedy


@functools.cache
def _warn_of_unusable_gpu() -> None:
    if problem := unusable_gpu():
        log.warning("%s %s Until then the CPU does the work.", *problem)
