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
from finetide.models.transformer.cpu import asked_threads
from finetide.system.environment import set_defaults
from finetide.system.resources import usable_cores

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# In bf16, torch compiles a kernel for each shape of batch. It would keep a thousand, or 700 MB.
FEW_KERNELS = {"LRU_CACHE_CAPACITY": "32", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32"}
BF16_WIDTH = 256  # on a CPU, a narrower model would spend its time casting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """Where one of a training's processes computes, and in what precision."""

    device: torch.device
    precision: str
    rank: int = 0
    processes: int = 1

    @property
    def is_leader(self) -> bool:
        """Whether this is the one process that reports and saves."""
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's part of any rows. The parts cover every row once."""
        return slice(self.rank, None, self.processes)

    def for_width(self, width: int) -> "Hardware":
        """What the precision `auto` means for a model with this hidden size."""
        has_bf16 = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
        if self.device.type == "cpu" and has_bf16 and width >= BF16_WIDTH:
            return replace(self, precision="bf16")
        return self

    def autocast(self, *, cached: bool = True) -> Any:
        """A context that computes in this precision. `cached` keeps the weights' casts."""
        is_mixed = self.precision != "fp32"
        dtype = DTYPES[self.precision] if is_mixed else None
        return torch.autocast(self.device.type, dtype, enabled=is_mixed, cache_enabled=cached)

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
        """Give every process the sum of all processes' gradients.

        That is done once a step, not during the backward pass as in DistributedDataParallel. So a
        process can have no rows, or run out of memory and retry, without the others knowing.
        """
        if self.processes == 1:
            return
        gradients = [gradient_or_zeros(parameter).flatten() for parameter in parameters]
        summed = self.total(torch.cat(gradients))
        parts = summed.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)


def gradient_or_zeros(parameter: Tensor) -> Tensor:
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


def choose_hardware(
    device: str = "auto", precision: str = "auto", *, shared: bool = False
) -> Hardware:
    """Resolve the user's settings. `shared` joins the others, if torchrun started this process."""
    chosen = choose_device(device)
    is_cuda = chosen.type == "cuda"
    rank = 0
    processes = 1
    if shared and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        from accelerate import PartialState

        state = PartialState(cpu=not is_cuda)
        rank = state.process_index
        processes = state.num_processes
        chosen = state.device if is_cuda else torch.device("cpu")

    # Streams, graphs and seeds are those of the current device.
    if chosen.type == "cuda" and chosen.index is not None:
        torch.cuda.set_device(chosen)
    return Hardware(chosen, _choose_precision(precision, chosen), rank, processes)


def _choose_precision(precision: str, device: torch.device) -> str:
    if device.type != "cuda":
        set_defaults(FEW_KERNELS)
        return "fp32" if precision == "auto" else precision

    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "auto":
        return "bf16" if has_bf16 else "fp16"
    if precision == "bf16" and not has_bf16:
        raise UserError("This GPU has no bf16. Set train.precision to fp16 or auto.")
    return precision


def choose_device(name: str = "auto") -> torch.device:
    """The device of this name, which must work, or for `auto` the fastest that does."""
    _limit_threads()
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
    count = counts[device.type]
    if (device.index or 0) < count:
        return device

    gpu_problem = unusable_gpu() if device.type == "cuda" else None
    cause, remedy = gpu_problem or (
        f"torch {torch.__version__} finds {count} such devices here.",
        "Check the driver and the torch build.",
    )
    raise UserError(f"train.device is {name}. {cause} {remedy} Or set train.device=auto.")


def _limit_threads() -> None:
    """torch counts the machine's cores, also under a container's quota."""
    if asked_threads():
        return
    cores = usable_cores()
    if torch.get_num_threads() > cores:
        torch.set_num_threads(cores)


@functools.cache
def _cuda_works() -> bool:
    """torch finds any NVIDIA GPU, also one that its build has no kernels for."""
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device=device).sum())
    except RuntimeError as error:
        return is_out_of_memory(error)  # then it is only busy


def unusable_gpu() -> tuple[str, str] | None:
    """The cause and the remedy, if the machine has an NVIDIA GPU that torch cannot use."""
    if _cuda_works() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.check_output(query, text=True, timeout=20, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return None

    first_gpu = listing.strip().partition("\n")[0]
    name, _, driver = first_gpu.rpartition(", ")
    opening = f"The GPU ({name}, driver {driver}) is not used: torch {torch.__version__}"
    if not torch.version.cuda:
        return f"{opening} is built for CPUs alone.", "Install a CUDA build of torch."
    if torch.cuda.is_available():
        remedy = "For a V100 or a GTX 10 card, install torch's build for CUDA 12.6 (cu126)."
        return f"{opening} has no kernels for it.", remedy
    remedy = "Update the driver, or install a torch build for the CUDA version `nvidia-smi` shows."
    return f"{opening} needs a driver for CUDA {torch.version.cuda}.", remedy


@functools.cache
def _warn_of_unusable_gpu() -> None:
    problem = unusable_gpu()
    if problem:
        log.warning("%s %s Until then the CPU does the work.", *problem)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, so that a smaller batch is worth a try."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    # On a CPU or Apple's GPU, torch raises a plain RuntimeError, and only its words tell.
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
