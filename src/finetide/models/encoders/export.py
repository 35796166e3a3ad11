"""Exporting an encoder of any architecture to ONNX, which is done once for each on a machine.

What is exported is a stock classifier without its output layer. The encoder's own weights are
inputs of the graph, so one export serves the base model and any tuning of it. It reads one row
at a time, and so computes no padding and needs no mask.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from finetide.errors import UserError
from finetide.models.conversion import keep_first_token, quietly
from finetide.models.encoders import architecture as files
from finetide.models.encoders.architecture import Architecture, EncoderOptions
from finetide.models.encoders.tokens import Tokens, padded
from finetide.models.transformer import heads
from finetide.models.transformer.forward import GPU_TOKENS
from finetide.models.transformer.hardware import choose_device
from finetide.models.transformer.loading import load_model, load_tokenizer
from finetide.system.files import write_json


class StatesAndVectors(nn.Module):
    """A stock classifier that gives its inner states in place of logits."""

    def __init__(self, folder: Path, options: EncoderOptions) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.model, _ = load_model(folder, "classifier", False, options.trust_remote_code)
        self.model.set_attn_implementation("eager")
        if self.model.config.is_encoder_decoder or heads.output_layer(self.model).bias is None:
            raise _not_an_encoder(self.model)
        heads.drop_mean_pooling(self.model)

        self.pooling = options.pooling
        self.layers = self.model.config.num_hidden_layers
        self.own_weights = {id(weights) for weights in heads.encoder_parameters(self.model)}
        heads.make_head_plain(self.model, by_mean=options.pooling == "mean")
        self.eval()

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        with ExitStack() as hooks:
            head_inputs = hooks.enter_context(heads.inputs_to(heads.output_layer(self.model)))
            mean_layer: Any = heads.mean_pooling_of(self.model)
            if mean_layer:  # after its attention, only the first token is needed
                rest = mean_layer.attention.output
                hooks.enter_context(rest.register_forward_pre_hook(keep_first_token))
            states = self.model(**inputs, output_hidden_states=True).hidden_states

        lower = states[files.lower_layers(self.layers)]
        last = states[self.layers]
        mask = inputs.get("attention_mask")
        vectors = [self._pooled(lower, mask), self._pooled(last, mask), head_inputs[0]]
        return lower, last, torch.stack(vectors, 1)

    def _pooled(self, states: Tensor, mask: Tensor | None) -> Tensor:
        if self.pooling == "first":
            return states[:, 0]
        if mask is None:
            return states.mean(1)
        shares = mask / mask.sum(1, keepdim=True)
        return (shares[:, None] @ states)[:, 0]

    @torch.no_grad()
    def vectors(self, inputs: dict[str, Tokens], device: str) -> np.ndarray[Any, Any]:
        """What the graph gives, but computed by torch, which can use a GPU. It rounds nothing."""
        self.to(choose_device(device))
        size = max(GPU_TOKENS // max(map(len, inputs["input_ids"])), 1)
        batches = []
        for start in range(0, len(inputs["input_ids"]), size):
            batch = {
                name: torch.tensor(padded(rows[start : start + size]), device=self.model.device)
                for name, rows in inputs.items()
            }
            batches.append(self(batch)[-1])
        return torch.cat(batches).cpu().numpy()


def export(folder: Path, options: EncoderOptions, target: Path) -> None:
    """Write the files of an `Architecture`."""
    module = StatesAndVectors(folder, options)
    model = module.model
    names = ["input_ids"]
    tokenizer = load_tokenizer(folder, options.trust_remote_code)
    if options.is_pair and "token_type_ids" in tokenizer.model_input_names:
        names.append("token_type_ids")

    weights = dict(model.named_parameters())
    own = [name for name, tensor in weights.items() if id(tensor) in module.own_weights]
    onnx.save(_weightless_graph(module, names, own), target / files.GRAPH_FILE)

    output_layer = heads.output_layer(model)
    output_name = next(name for name, layer in model.named_modules() if layer is output_layer)
    added = {
        name: tensor.detach().contiguous()
        for name, tensor in weights.items()
        if name not in own and not name.startswith(f"{output_name}.")
    }
    save_file(added, target / files.ADDED_WEIGHTS_FILE)
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(target)
    facts = {
        "inputs": names,
        "weights": own,
        "prefix": model.base_model_prefix,
        "output_layer": output_name,
        "layers": module.layers,
        "has_stack": heads.stack_of_layers(model.base_model) is not None,
        "width": output_layer.in_features,
    }
    write_json(target / files.FACTS_FILE, facts)
    _require_same(module, Architecture.load(target))


def _weightless_graph(module: StatesAndVectors, inputs: list[str], weights: list[str]) -> Any:
    example = {name: torch.tensor(row) for name, row in _probe(inputs, 5).items()}
    any_length = {1: torch.export.Dim.DYNAMIC}
    try:
        with quietly(), ExitStack() as hooks:
            _flatten_inputs(module, hooks)
            program: Any = torch.onnx.export(
                module,
                kwargs={"inputs": example},
                input_names=inputs,
                output_names=[files.LOWER_STATES, files.LAST_STATES, files.VECTORS],
                dynamic_shapes={"inputs": dict.fromkeys(inputs, any_length)},
                opset_version=files.OPSET,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise _not_an_encoder(module.model) from error

    # As inputs, the weights keep their names, and the optimizer can neither merge nor fold them.
    graph = program.model.graph
    for name in weights:
        if f"model.{name}" in graph.initializers:
            value = graph.initializers.pop(f"model.{name}")
            value.const_value = None
            value.name = name
            graph.inputs.append(value)
    with quietly():
        onnxscript.optimizer.optimize(program.model)
    for node in graph.all_nodes():
        node.metadata_props.clear()  # they quote this machine's paths
    return program.model_proto


def _flatten_inputs(module: nn.Module, hooks: ExitStack) -> None:
    """Give the dense layers and the norms a plain matrix.

    A dense layer is then a Gemm, which reads its weights as they are stored, with no copy. And
    ONNX Runtime does not fuse a norm with the sum before it, which would take four times as long.
    """
    shapes = []

    def flatten(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        shapes.append(arguments[0].shape[:-1])
        return arguments[0].flatten(0, -2)

    def restore(_: nn.Module, __: object, output: Tensor) -> Tensor:
        return output.reshape(*shapes.pop(), output.shape[-1])

    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.LayerNorm):
            hooks.enter_context(layer.register_forward_pre_hook(flatten))
            hooks.enter_context(layer.register_forward_hook(restore))


def _require_same(module: StatesAndVectors, architecture: Architecture) -> None:
    """Compare the graph with torch on other lengths than it was traced with."""
    weights = {name: tensor.detach().numpy() for name, tensor in module.model.named_parameters()}
    run = architecture.session_of_arrays(weights)
    for length in (2, 12):
        row = _probe(architecture.inputs, length)
        with torch.no_grad():
            *_, expected = module({name: torch.tensor(values) for name, values in row.items()})
        if not np.allclose(run(row), expected.numpy(), rtol=1e-3, atol=1e-3):
            raise _not_an_encoder(module.model)


def _probe(names: list[str], length: int) -> dict[str, np.ndarray[Any, Any]]:
    ids = np.arange(5, 5 + length)[None]
    inputs = {"input_ids": ids, "token_type_ids": np.zeros_like(ids)}
    return {name: inputs[name] for name in names}


def _not_an_encoder(model: Any) -> UserError:
    return UserError(
        f"A ridge or a blend needs an encoder that torch can convert to ONNX, which this "
        f"{model.config.model_type} model is not. Choose one such as BERT, RoBERTa, MPNet, "
        "DistilBERT or ModernBERT, or set train.recipe=adaptive."
    )
