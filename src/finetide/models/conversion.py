"""Converting a classifier to ONNX, in fp32 or int8, and checking that it is the same model."""

import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.models import onnx_model
from finetide.models.onnx_model import ONNX_FILE, ROW_BY_ROW, OnnxModel
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.transformer.heads import inputs_to, output_layer
from finetide.models.transformer.torch_model import TorchModel, features_in
from finetide.system.environment import NO_TELEMETRY, set_defaults

TOLERANCE = 1e-4


class _Graph(torch.nn.Module):
    """The stock model, and the distance from the training rows beside its logits."""

    def __init__(self, source: TorchModel) -> None:
        super().__init__()
        self.model, known = source.encoder.model, source.familiarity
        self.is_packed = source.encoder.is_packed
        self.whitening = torch.tensor(known.whitening) if known else None
        self.centres = torch.tensor(known.centres) if known else None

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        with ExitStack() as hooks:
            seen = hooks.enter_context(inputs_to(output_layer(self.model)))
            if self.is_packed:  # after the last attention, only the first token is needed
                last = self.model.base_model.encoder.layer[-1].attention.output
                hooks.enter_context(
                    last.register_forward_pre_hook(lambda _, given: tuple(x[:, :1] for x in given))
                )
            logits = self.model(**inputs).logits
        features = features_in(seen[0])
        if self.whitening is None or self.centres is None:
            return logits, features
        offsets = (features @ self.whitening)[:, None] - self.centres
        return logits, offsets.square().sum(2).amin(1).sqrt(), features


def convert(source: TorchModel, folder: Path) -> OnnxModel:
    """Write the model, its tokenizer and its spec."""
    encoder, spec = source.encoder, source.spec
    if not encoder.tokenizer.is_fast:
        raise UserError("The model has no tokenizer.json, so it cannot run without Python.")
    example = encoder.rows(*probes(source, [3, 6])).batch(np.arange(2))
    shape = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    try:
        with quietly():
            program: Any = torch.onnx.export(
                _Graph(source).eval(),
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=["logits", *["distance"] * bool(source.familiarity), "features"],
                dynamic_shapes={"inputs": dict.fromkeys(example, shape)},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"torch cannot convert this {encoder.model.config.model_type} model to ONNX "
            f"({type(error.__cause__ or error).__name__}). Export it with --format transformers."
        ) from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they quote this machine's paths
    program.save(folder / ONNX_FILE, external_data=False)

    tokenizer, backend = encoder.tokenizer, encoder.tokenizer.backend_tokenizer
    backend.enable_truncation(source.encoder.max_length, direction=tokenizer.truncation_side)
    backend.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
    )
    backend.save(str(folder / TOKENIZER_FILE))
    replace(spec.spelled_out(), kind="onnx").save(folder)
    converted = onnx_model.load(folder)
    _require_same(source, converted)
    return converted


def _require_same(source: TorchModel, converted: OnnxModel) -> None:
    """On other sizes than it was traced with: one row, padded rows, and one that is cut."""
    for lengths in ([1], [2, 9, 11, 12, 12], [source.encoder.max_length + 5]):
        texts = probes(source, lengths)
        one, other = source.outputs(texts), converted.outputs(texts)
        ours, theirs, distances, others = one.scores, other.scores, one.distances, other.distances
        if distances is not None and (others is None or not np.allclose(distances, others, 0.01)):
            raise UserError(
                "In ONNX form this model would be confident of other texts. "
                "Export it with --format transformers."
            )
        if not np.allclose(ours, theirs, rtol=TOLERANCE / 10, atol=TOLERANCE):
            raise UserError(
                f"In ONNX form this model's scores differ by {np.abs(ours - theirs).max():.2g}. "
                "Export it with --format transformers."
            )


def quantize(folder: Path) -> OnnxModel:
    """Replace the folder's model by one with int8 weights and products."""
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(folder / ONNX_FILE)
    del model.graph.value_info[:]  # the quantizer works the shapes out anew
    with quietly():
        quantize_dynamic(
            model,
            folder / ONNX_FILE,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=_head_of(model.graph),
            per_channel=True,
            reduce_range=True,  # seven bits, or sums overflow on processors without VNNI
        )
    onnx.save(_row_by_row(onnx.load(folder / ONNX_FILE)), folder / ONNX_FILE)
    return onnx_model.load(folder)


def _head_of(graph: Any) -> list[str]:
    """The products after the last norm. They are small, and errors in them count in full."""
    kinds = [node.op_type for node in graph.node]
    last = max((at for at, kind in enumerate(kinds) if "Normalization" in kind), default=len(kinds))
    names = [node.name for node in graph.node[last:]]
    return names + [f"{name}_MatMul" for name in names]  # as the quantizer renames a Gemm


def _row_by_row(model: Any) -> Any:
    """Give the graph one row at a time, without its padding.

    Int8 takes its scale from all values in a batch, which would make a row's answer depend on
    its neighbours.
    """
    graph, node, value = model.graph, helper.make_node, helper.make_tensor_value_info
    inputs, outputs = [one.name for one in graph.input], [one.name for one in graph.output]
    outer = helper.make_graph([], ROW_BY_ROW, graph.input, graph.output)
    body = onnx.compose.add_prefix_graph(graph, "row/")
    steps = [node("Cast", ["padded/attention_mask"], ["is_real"], to=TensorProto.BOOL)]
    for name in inputs:
        steps.append(node("Compress", [f"padded/{name}", "is_real"], [f"real/{name}"], axis=0))
        steps.append(node("Unsqueeze", [f"real/{name}", "first_axis"], [f"row/{name}"]))
    steps += body.node
    steps += [node("Squeeze", [f"row/{name}", "first_axis"], [f"one/{name}"]) for name in outputs]
    scanned = helper.make_graph(
        steps,
        "row",
        [value(f"padded/{name}", TensorProto.INT64, [None]) for name in inputs],
        [value(f"one/{name}", TensorProto.FLOAT, None) for name in outputs],
        [*body.initializer, numpy_helper.from_array(np.array([0]), "first_axis")],
    )
    outer.node.append(node("Scan", inputs, outputs, body=scanned, num_scan_inputs=len(inputs)))
    return helper.make_model(outer, opset_imports=model.opset_import, ir_version=model.ir_version)


def probes(source: TorchModel, lengths: list[int]) -> Texts:
    """Texts of about so many tokens, made of the model's own."""
    rng, tokenizer = random.Random(0), source.encoder.tokenizer
    ids = sorted(set(range(len(tokenizer))) - set(tokenizer.all_special_ids))
    return [
        [tokenizer.decode(rng.choices(ids, k=length)) for length in lengths]
        for _ in source.spec.text or ["one"]
    ]


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantizer warn of things that do not concern this model."""
    set_defaults(NO_TELEMETRY)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
