"""Replaying a training's steps as CUDA graphs, and going on eagerly if anything speaks against it.

At a small batch a GPU waits for Python, which launches some thousand kernels a step. A graph
replays them in one call.
"""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from finetide.models.finetuning.fixed_step import Attention, FixedStep, Inputs, Shape
from finetide.models.finetuning.job import Settings
from finetide.models.finetuning.learner import Learner
from finetide.models.finetuning.objectives import Supervised
from finetide.models.transformer import fixed, heads
from finetide.models.transformer.hardware import gradient_or_zeros
from finetide.models.transformer.rows import Batch, send

# Each graph takes memory, so a shape beyond these runs without one. A step of several
# micro-batches counts as that many graphs, but a few shapes are always allowed.
MAX_GRAPHS = 64
MIN_SHAPES = 4
# For each parameter's gradient. Half precision leaves a few percent between two right ones.
TOLERANCES = {"fp32": 0.01, "bf16": 0.2, "fp16": 0.1}
# A training begins with a loss scale so high that it may overflow, and then lowers it.
TRIAL_LOSS_SCALE = 256

Work = Callable[[Inputs], Tensor]  # from a batch to its loss

log = logging.getLogger(__name__)


class Stepper:
    """Takes a training's steps in the fastest way that is shown to be right. `how` names it."""

    def __init__(self, learner: Learner, settings: Settings, first_batch: Batch) -> None:
        self.how = "eager"
        self._learner = learner
        self._fixed_step: FixedStep | None = None
        self._replays: dict[Shape, Work] = {}
        self._recorder = Recorder()

        attentions = attentions_for(learner, settings)
        if not attentions:
            return
        for attention in attentions:
            try:
                step = _verified_step(learner, settings.batch_size, attention, first_batch)
                step.take_over_optimizer()
            except Exception as error:
                problem = _first_line(error)
                log.debug("CUDA graphs failed with %s.", attention.__name__, exc_info=True)
            else:
                self._fixed_step = step
                self.how = f"graphs, {attention.__name__.replace('_', ' ')}"
                return
        self._go_on_eagerly(problem)

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Learn from a batch at this learning rate, and return its loss."""
        step = self._fixed_step
        if step is not None:
            try:
                inputs = step.pack(batch)
                step.set_rate(rate)
                return self._replay_for(step, inputs)(inputs)
            except Exception as error:  # all that can fail comes before any weight is changed
                problem = _first_line(error)
            step.give_back_optimizer()
            self._go_on_eagerly(problem)  # outside the handler, which holds on to the activations
        return self._learner.step(batch, rate)

    def _replay_for(self, step: FixedStep, inputs: Inputs) -> Work:
        """The graph for these inputs' shape, which is recorded when the shape first occurs."""
        if inputs.shape not in self._replays:
            if len(self._replays) >= max(MAX_GRAPHS // step.micro_batches, MIN_SHAPES):
                return partial(_step_without_graph, step)
            device = self._learner.hardware.device
            self._replays[inputs.shape] = self._recorder.record(step, _copy_to(device, inputs))
        return self._replays[inputs.shape]

    def _go_on_eagerly(self, problem: str) -> None:
        self.how = f"eager: {problem}"
        self._fixed_step = None
        self._replays = {}
        self._learner.optimizer.zero_grad()
        gc.collect()  # a traceback holds on to the activations
        torch.cuda.empty_cache()
        log.warning("Training goes on without CUDA graphs, and so more slowly: %s", problem)


def attentions_for(learner: Learner, settings: Settings) -> list[Attention]:
    """The kinds of attention that are worth a try in a graph, the fastest first."""
    hardware = learner.hardware
    if not settings.cuda_graphs or hardware.device.type != "cuda":
        return []
    if hardware.processes > 1 or not learner.transformer.is_packed:
        return []

    is_half = hardware.precision != "fp32"
    if is_half and torch.cuda.get_device_capability()[0] >= 8:  # Ampere or later
        return [fixed.flash_attention, fixed.padded_attention]
    return [fixed.padded_attention]


class Recorder:
    """Records work as CUDA graphs. This is the only part that cannot run on a CPU."""

    def __init__(self) -> None:
        self._pool: Any = None  # graphs never run at once, so they share their memory

    def warm_up(self, work: Work, inputs: Inputs) -> None:
        """Libraries set themselves up on first use, which cannot be recorded."""
        with _on_side_stream():
            work(inputs)

    def record(self, work: Work, inputs: Inputs) -> Work:
        """A replay of `work`, for any inputs of this shape. Recording does not do the work.

        The graph reads the very tensors of `inputs`, so a replay copies new values into them.
        """
        graph = torch.cuda.CUDAGraph()
        seed = torch.cuda.initial_seed()
        if not self._pool:
            self._pool = torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()  # a pool cannot use what eager steps left, nor free it

        with _on_side_stream():
            graph.capture_begin(self._pool)
            try:
                loss = work(inputs)
            finally:
                self._end_capture(graph)
        torch.cuda.manual_seed(seed)  # a step's dropout is the same whether or not it was recorded

        def replay(new_inputs: Inputs) -> Tensor:
            for recorded, new in zip(inputs.tensors, new_inputs.tensors, strict=True):
                recorded.copy_(new.pin_memory(), non_blocking=True)
            graph.replay()
            return loss.clone()  # the next replay overwrites it

        return replay

    def _end_capture(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # torch would go on recording into the pool, and never free it.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
                torch._C._cuda_releasePool(torch.cuda.current_device(), self._pool)
            # It also draws no random numbers until some capture has ended well.
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                torch.zeros(1, device="cuda")
            raise


@contextmanager
def _on_side_stream() -> Iterator[None]:
    """The default stream cannot be recorded."""
    side = _side_stream(torch.cuda.current_device())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        yield
    torch.cuda.current_stream().wait_stream(side)


@cache
def _side_stream(device: int) -> Any:
    return torch.cuda.Stream(device)


def _step_without_graph(step: FixedStep, inputs: Inputs) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that the optimizer is set up for recording
        return step(_copy_to(step.learner.hardware.device, inputs))


def _verified_step(
    learner: Learner, batch_size: int, attention: Attention, batch: Batch
) -> FixedStep:
    """A step whose graph has given the eager loss and gradients on this batch.

    The weights and the optimizer are left as they were.
    """
    with _trial_conditions(learner):
        expected = _loss_and_gradients(learner, learner.backward(batch))
        step = FixedStep(learner, batch_size, attention)  # now, as that may halve the micro-batch
        recorder = Recorder()
        inputs = step.pack(batch)

        # Recorded with all rows weighing nothing, so a replay that ignores its inputs fails.
        blank = _copy_to(learner.hardware.device, inputs)
        blank.weights.zero_()
        recorder.warm_up(step.backward, blank)
        loss = recorder.record(step.backward, blank)(inputs)
        actual = _loss_and_gradients(learner, loss)

    _require_close(actual, expected, TOLERANCES[learner.hardware.precision])
    return step


def _require_close(
    actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float
) -> None:
    """Compare tensor by tensor: in the whole gradient, a small one would not be missed."""
    names = list(expected)
    distances = torch.stack([(actual[name] - expected[name]).norm() for name in names])
    sizes = torch.stack([expected[name].norm() for name in names])
    relative_errors = (distances / sizes.clamp(min=1e-12)).nan_to_num(torch.inf).cpu()

    worst = float(relative_errors.max())
    if worst > tolerance:
        name = names[int(relative_errors.argmax())]
        raise ArithmeticError(f"a graph's {name} is off from the eager one by {worst:.0%}")


@contextmanager
def _trial_conditions(learner: Learner) -> Iterator[None]:
    """No dropout, a low loss scale, and an output layer that is not zero, to pass a gradient on."""
    model = learner.model
    scaler = learner.scaler
    was_training = model.training
    output_layer = heads.output_layer(model) if isinstance(learner.objective, Supervised) else None
    output_weight = output_layer.weight.detach().clone() if output_layer else None
    try:
        model.eval()
        learner.scaler = torch.amp.GradScaler(
            model.device.type, init_scale=TRIAL_LOSS_SCALE, enabled=scaler.is_enabled()
        )
        if output_layer:
            output_layer.weight.data.normal_(std=0.02)
        yield
    finally:
        if output_layer and output_weight is not None:
            output_layer.weight.data.copy_(output_weight)
        learner.scaler = scaler
        learner.optimizer.zero_grad()
        model.train(was_training)


def _loss_and_gradients(learner: Learner, loss: Tensor) -> dict[str, Tensor]:
    """Copies of what the last backward pass gave, each under a name that suits a message."""
    tensors = {"loss": loss}
    for name, parameter in learner.model.named_parameters():
        # Softmax cancels a key's bias, so that one's gradient is only rounding noise.
        if parameter.requires_grad and not name.endswith("key.bias"):
            tensors[f"gradient of {name}"] = gradient_or_zeros(parameter)
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _copy_to(device: torch.device, inputs: Inputs) -> Inputs:
    copies = [send(tensor, device).clone() for tensor in inputs.tensors]
    return Inputs(inputs.shape, *copies)


def _first_line(error: Exception) -> str:
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0][:200]
