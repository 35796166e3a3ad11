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
from finetide.models.transformer.rows import Batch, send

MAX_GRAPHS = 64  # of one micro-batch each; any further shape runs without a graph
# For each parameter's gradient. Half precision leaves a few percent between two right ones.
TOLERANCES = {"fp32": 0.01, "bf16": 0.2, "fp16": 0.1}

log = logging.getLogger(__name__)
Work = Callable[[Inputs], Tensor]


class Stepper:
    """Takes a training's steps in the fastest way that is shown to be right."""

    def __init__(self, learner: Learner, settings: Settings, first: Batch) -> None:
        self._learner, self._fixed = learner, None
        self._graphs: dict[Shape, Work] = {}
        self._recorder = Recorder()
        self.how = "eager"
        if not (attentions := attentions_for(learner, settings)):
            return
        for attention in attentions:
            try:
                step = _checked(learner, settings.batch_size, attention, first)
                step.take_over_optimizer()
            except Exception as error:
                problem = _first_line(error)
                log.debug("CUDA graphs failed with %s.", attention.__name__, exc_info=True)
            else:
                self._fixed, self.how = step, f"graphs, {attention.__name__.replace('_', ' ')}"
                return
        self._go_on_eagerly(problem)

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        if step := self._fixed:
            try:
                inputs = step.pack(batch)
                step.set_rate(rate)
                return (self._graphs.get(inputs.shape) or self._record(step, inputs))(inputs)
            except Exception as error:  # all that can fail comes before any weight is changed
                problem = _first_line(error)
            step.give_back_optimizer()
            self._go_on_eagerly(problem)  # outside the handler, which holds on to the activations
        return self._learner.step(batch, rate)

    def _record(self, step: FixedStep, inputs: Inputs) -> Work:
        device = self._learner.hardware.device
        if len(self._graphs) >= max(MAX_GRAPHS // step.parts, 4):
            return partial(_unrecorded, step)
        self._graphs[inputs.shape] = self._recorder.record(step, _sent(inputs, device))
        return self._graphs[inputs.shape]

    def _go_on_eagerly(self, problem: str) -> None:
        self._fixed, self._graphs, self.how = None, {}, f"eager: {problem}"
        self._learner.optimizer.zero_grad()
        gc.collect()  # a traceback holds on to the activations
        torch.cuda.empty_cache()
        log.warning("Training goes on without CUDA graphs, and so more slowly: %s", problem)


def attentions_for(learner: Learner, settings: Settings) -> list[Attention]:
    """The kinds that are worth a try, the fastest first."""
    hardware = learner.hardware
    if not settings.cuda_graphs or hardware.device.type != "cuda":
        return []
    if hardware.processes > 1 or not learner.encoder.is_packed:
        return []
    has_flash = hardware.precision != "fp32" and torch.cuda.get_device_capability()[0] >= 8
    kinds: list[Attention] = [fixed.flash_attention, fixed.padded_attention]
    return kinds if has_flash else kinds[1:]


class Recorder:
    """All that needs a GPU."""

    def __init__(self) -> None:
        self._pool: Any = None  # graphs never run at once, so they share their memory

    def warm_up(self, work: Work, inputs: Inputs) -> None:
        """Libraries set themselves up on first use, which cannot be recorded."""
        with _on_side_stream():
            work(inputs)

    def record(self, work: Work, inputs: Inputs) -> Work:
        """Recording does not do the work. `inputs` are kept, for later ones to be copied into."""
        graph, seed = torch.cuda.CUDAGraph(), torch.cuda.initial_seed()
        if not self._pool:
            self._pool = torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()  # a pool cannot use what eager steps left, nor free it
        with _on_side_stream():
            graph.capture_begin(self._pool)
            try:
                loss = work(inputs)
            finally:
                self._end(graph)
        torch.cuda.manual_seed(seed)  # a step's dropout is the same whether or not it was recorded

        def replay(given: Inputs) -> Tensor:
            for kept, new in zip(inputs.tensors, given.tensors, strict=True):
                kept.copy_(new.pin_memory(), non_blocking=True)
            graph.replay()
            return loss.clone()

        return replay

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # torch then goes on recording into the pool, never frees it, and draws no numbers.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
                torch._C._cuda_releasePool(torch.cuda.current_device(), self._pool)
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


def _unrecorded(step: FixedStep, inputs: Inputs) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that the optimizer is set up for recording
        return step(_sent(inputs, step.learner.hardware.device))


def _checked(learner: Learner, batch_size: int, attention: Attention, batch: Batch) -> FixedStep:
    """A graph's loss and gradient must be the eager ones. Weights and optimizer are untouched."""
    with _on_trial(learner):
        expected = _outcome(learner, learner.backward(batch))  # it may halve the micro-batch
        step, recorder = FixedStep(learner, batch_size, attention), Recorder()
        # Recorded with all rows weighing nothing, so a replay that ignores its inputs fails.
        blank = _sent(inputs := step.pack(batch), learner.hardware.device)
        blank.weights.zero_()
        recorder.warm_up(step.backward, blank)
        actual = _outcome(learner, recorder.record(step.backward, blank)(inputs))
    # One by one: in the whole gradient, small ones such as attention's would not be missed.
    misses = torch.stack([(actual[name] - theirs).norm() for name, theirs in expected.items()])
    sizes = torch.stack([theirs.norm() for theirs in expected.values()])
    errors = (misses / sizes.clamp(min=1e-12)).nan_to_num(torch.inf).cpu()
    if (worst := float(errors.max())) > TOLERANCES[learner.hardware.precision]:
        what = list(expected)[int(errors.argmax())]
        raise ArithmeticError(f"a graph's {what} is off from the eager one by {worst:.0%}")
    return step


@contextmanager
def _on_trial(learner: Learner) -> Iterator[None]:
    """No dropout, a low loss scale, and an output layer that is not zero, to pass a gradient on."""
    model, scaler, was_training = learner.model, learner.scaler, learner.model.training
    layer = heads.output_layer(model) if isinstance(learner.objective, Supervised) else None
    kept = layer.weight.detach().clone() if layer else None
    try:
        model.eval()
        # Training begins with a scale so high that it may overflow, and then lowers it.
        learner.scaler = torch.amp.GradScaler(model.device.type, 256, enabled=scaler.is_enabled())
        if layer:
            layer.weight.data.normal_(std=0.02)
        yield
    finally:
        if layer and kept is not None:
            layer.weight.data.copy_(kept)
        learner.scaler = scaler
        learner.optimizer.zero_grad()
        model.train(was_training)


def _outcome(learner: Learner, loss: Tensor) -> dict[str, Tensor]:
    """Softmax cancels a key's bias, so that one's gradient is only rounding noise."""
    gradients = {
        f"gradient of {name}": torch.zeros_like(one) if one.grad is None else one.grad
        for name, one in learner.model.named_parameters()
        if one.requires_grad and not name.endswith("key.bias")
    }
    return {name: one.clone() for name, one in {"loss": loss, **gradients}.items()}


def _sent(inputs: Inputs, device: torch.device) -> Inputs:
    return Inputs(inputs.shape, *(send(tensor, device).clone() for tensor in inputs.tensors))


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
