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
from finetide.models import int8, onnx_model
from finetide.models.model import Outputs
from finetide.models.onnx_model import COLUMNS, ONNX_FILE, ROW_BY_ROW, OnnxModel
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.heads import inputs_to, output_layer
from finetide.models.transformer.torch_model import TorchModel, features_in, load
from finetide.system.environment import NO_TELEMETRY, set_defaults

# How far a converted model may be from its source.
SCORE_TOLERANCE = 1e-4
DISTANCE_TOLERANCE = 0.01  # as a share of the distance


class _Exported(torch.nn.Module):
    """The stock model with all outputs of the exported graph.

    Those are the logits, the distance from the training rows if the model has an outlier score,
    and the features. The distance is the least of |features @ whitening - centre| over centres.
    """

    def __init__(self, source: TorchModel) -> None:
        super().__init__()
        self.model = source.transformer.model
        self.is_packed = source.transformer.is_packed
        outlier_score = source.outlier_score
        self.whitening = torch.tensor(outlier_score.whitening) if outlier_score else None
        self.centres = torch.tensor(outlier_score.centres) if outlier_score else None

    @property
    def output_names(self) -> list[str]:
        if self.centres is None:
            return ["logits", "features"]
        return ["logits", "distance", "features"]

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        with ExitStack() as hooks:
            head_inputs = hooks.enter_context(inputs_to(output_layer(self.model)))
            if self.is_packed:  # after the last attention, only the first token is needed
                after_attention = self.model.base_model.encoder.layer[-1].attention.output
                hooks.enter_context(after_attention.register_forward_pre_hook(keep_first_token))
            logits = self.model(**inputs).logits

        features = features_in(head_inputs[0])
        if self.whitening is None or self.centres is None:
            return logits, features
        offsets = (features @ self.whitening)[:, None] - self.centres
        distances = offsets.square().sum(2).amin(1).sqrt()
        return logits, distances, features


def keep_first_token(module: torch.nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(states[:, :1] for states in inputs)


def export_onnx(source: Path, folder: Path, trust_remote_code: bool) -> OnnxModel:
    return convert(load(source, "cpu", trust_remote_code), folder)


def convert(source: TorchModel, folder: Path) -> OnnxModel:
    """Write the model in ONNX form with its tokenizer and spec, and check it against the source."""
    if not source.transformer.tokenizer.is_fast:
        raise UserError("The model has no tokenizer.json, so it cannot run without Python.")
    _write_graph(source, folder / ONNX_FILE)
    _write_tokenizer(source.transformer, folder / TOKENIZER_FILE)
    replace(source.spec.spelled_out(), kind="onnx").save(folder)

    converted = onnx_model.load(folder)
    _require_same(source, converted)
    return converted


def _write_graph(source: TorchModel, path: Path) -> None:
    transformer = source.transformer
    module = _Exported(source).eval()
    example = transformer.rows(*probes(source, [3, 6])).batch(np.arange(2))
    any_rows_and_length = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    try:
        with quietly():
            program: Any = torch.onnx.export(
                module,
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=module.output_names,
                dynamic_shapes={"inputs": dict.fromkeys(example, any_rows_and_length)},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"torch cannot convert this {transformer.model.config.model_type} model to ONNX "
            f"({type(error.__cause__ or error).__name__}). Export it with --format transformers."
        ) from error

    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they quote this machine's paths
    program.save(path, external_data=False)


def _write_tokenizer(transformer: Transformer, path: Path) -> None:
    """The file says how to cut and to pad, so that a reader needs no other."""
    tokenizer = transformer.tokenizer
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(transformer.max_length, direction=tokenizer.truncation_side)
    backend.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
    )
    backend.save(str(path))


def _require_same(source: TorchModel, converted: OnnxModel) -> None:
    """Compare on other sizes than were traced: one row, padded rows, and a row that is cut."""
    for lengths in ([1], [2, 9, 11, 12, 12], [source.transformer.max_length + 5]):
        texts = probes(source, lengths)
        expected = source.outputs(texts)
        actual = converted.outputs(texts)

        if not _have_same_distances(expected, actual):
            raise UserError(
                "In ONNX form this model would be confident of other texts. "
                "Export it with --format transformers."
            )
        if not np.allclose(
            expected.scores, actual.scores, rtol=SCORE_TOLERANCE / 10, atol=SCORE_TOLERANCE
        ):
            difference = np.abs(expected.scores - actual.scores).max()
            raise UserError(
                f"In ONNX form this model's scores differ by {difference:.2g}. "
                "Export it with --format transformers."
            )


def _have_same_distances(expected: Outputs, actual: Outputs) -> bool:
    if expected.distances is None:
        return True
    if actual.distances is None:
        return False
    return np.allclose(expected.distances, actual.distances, rtol=DISTANCE_TOLERANCE)


def probes(source: TorchModel, lengths: list[int]) -> Texts:
    """Rows of about so many tokens, drawn from the model's own, and the same each time."""
    rng = random.Random(0)
    tokenizer = source.transformer.tokenizer
    ordinary_ids = sorted(set(range(len(tokenizer))) - set(tokenizer.all_special_ids))

    def column() -> list[str]:
        return [tokenizer.decode(rng.choices(ordinary_ids, k=length)) for length in lengths]

    columns = len(source.spec.text) or 1  # a model from elsewhere names none
    return [column() for _ in range(columns)]


def quantize(folder: Path) -> OnnxModel:
    """Replace the folder's model by one with int8 weights and products."""
    path = folder / ONNX_FILE
    model = onnx.load(path)
    if model.graph.name == ROW_BY_ROW:  # a ridge's, whose encoders read one row at a time already
        int8.quantize_loop(model.graph)
    else:
        model = _row_by_row(_quantized(model, path))
    onnx.save(model, path)
    return onnx_model.load(folder)


def _quantized(model: Any, scratch_file: Path) -> Any:
    from onnxruntime.quantization import quantize_dynamic

    del model.graph.value_info[:]  # the quantizer works the shapes out anew
    with quietly():
        quantize_dynamic(
            model,
            scratch_file,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=_head_nodes(model.graph),
            per_channel=True,
            reduce_range=True,  # seven bits, or sums overflow on processors without VNNI
        )
    return onnx.load(scratch_file)


def _head_nodes(graph: Any) -> list[str]:
    """The names of the nodes from the last norm on. They are small, and their errors count most."""
    norms = [index for index, node in enumerate(graph.node) if "Normalization" in node.op_type]
    if not norms:
        return []
    names = [node.name for node in graph.node[norms[-1] :]]
    return names + [f"{name}_MatMul" for name in names]  # as the quantizer renames a Gemm


def _row_by_row(model: Any) -> Any:
    """The same model inside a loop that gives it one row at a time, without its padding.

    Int8 takes its scale from all values in a batch, which would make a row's answer depend on
    its neighbours.
    """
    graph = model.graph
    inputs = [value.name for value in graph.input]
    outputs = [value.name for value in graph.output]
    outer = helper.make_graph([], ROW_BY_ROW, graph.input, graph.output)

    body = _one_row_graph(graph, inputs, outputs)
    outer.node.append(
        helper.make_node("Scan", inputs, outputs, body=body, num_scan_inputs=len(inputs))
    )
    return helper.make_model(outer, opset_imports=model.opset_import, ir_version=model.ir_version)


def _one_row_graph(graph: Any, inputs: list[str], outputs: list[str]) -> Any:
    """The loop's body. A value's prefix says how far it has come:

    padded/ (a row) -> real/ (its real tokens) -> row/ (a batch of one) -> one/ (a row's output)
    """
    node = helper.make_node
    value_info = helper.make_tensor_value_info
    inner = onnx.compose.add_prefix_graph(graph, "row/")

    nodes = [node("Cast", ["padded/attention_mask"], ["is_real"], to=TensorProto.BOOL)]
    for name in inputs:
        padded = f"padded/{name}"
        if name == COLUMNS:
            nodes.append(node("Identity", [padded], [f"real/{name}"]))
        else:
            nodes.append(node("Compress", [padded, "is_real"], [f"real/{name}"], axis=0))
        nodes.append(node("Unsqueeze", [f"real/{name}", "first_axis"], [f"row/{name}"]))
    nodes += inner.node
    for name in outputs:
        nodes.append(node("Squeeze", [f"row/{name}", "first_axis"], [f"one/{name}"]))

    return helper.make_graph(
        nodes,
        name="row",
        inputs=[
            value_info(f"padded/{value.name}", value.type.tensor_type.elem_type, [None])
            for value in graph.input
        ],
        outputs=[value_info(f"one/{name}", TensorProto.FLOAT, None) for name in outputs],
        initializer=[*inner.initializer, numpy_helper.from_array(np.array([0]), "first_axis")],
    )


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the exporter and the quantizer, which warn of things that concern no user."""
    set_defaults(NO_TELEMETRY)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
