"""`models export --format onnx`: a folder that runs with neither Python nor torch."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import onnx
import pyarrow as pa

from finetide.data.batch.row_tables import columns_of
from finetide.data.cell_values import MISSING
from finetide.data.dataset import texts_of, truth_of
from finetide.errors import UserError
from finetide.evaluation.bootstrap import Evidence, difference_bounds
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.scores import Array, answers_of, are_right, familiar_confidence
from finetide.models.int8 import is_int8
from finetide.models.model import export_onnx as to_onnx
from finetide.models.onnx_model import ONNX_FILE, OnnxModel
from finetide.models.sessions import TOKENIZER_FILE
from finetide.registry.export import (
    CARD_FILE,
    export_draft,
    note_version,
    report_files,
    shareable_folder,
)
from finetide.registry.rows import used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPEC_FILE, Spec
from finetide.system.templates import render

MAX_METRIC_DROP = 0.01  # by which int8 may lower the metric
CONFIDENCE = 0.95  # with which a larger fall must be shown, for the export to be refused


def export_onnx(
    registry: Registry,
    version: Version,
    target: Path,
    int8: bool,
    trust_remote_code: bool,
    force: bool = False,
    with_texts: bool = False,
) -> dict[str, Any] | None:
    """Write the folder. If that turns the model into int8, return its figures before and after.

    Most models learned in int8, and are exported as they are.
    """
    source = shareable_folder(registry, version, with_texts)
    report = report_files(registry, version, with_texts)
    figures = None
    with export_draft(target, [ONNX_FILE, TOKENIZER_FILE, SPEC_FILE, CARD_FILE, *report]) as draft:
        for name, file in report.items():
            shutil.copyfile(file, draft / name)
        model = to_onnx(source, draft, trust_remote_code)
        was_int8 = is_int8(onnx.load(draft / ONNX_FILE).graph)
        if int8 and not was_int8:
            sample = registry.sample(version)
            metric = registry.record(version).metric
            figures = _quantize_and_compare(version, model, draft, sample, metric, force)
        note_version(draft, version)
        readme = _readme(version, model, int8 or was_int8, figures)
        (draft / CARD_FILE).write_text(readme, "utf-8")
    return figures


def _quantize_and_compare(
    version: Version, model: OnnxModel, folder: Path, sample: pa.Table, metric: str, force: bool
) -> dict[str, Any]:
    """Quantize the folder's model, and refuse it if it is clearly worse."""
    from finetide.models.conversion import quantize

    rows = used_as(sample, "test")
    if not len(rows):
        rows = used_as(sample, "validation")
    before, fp32_answers = _figures(model, rows, metric)
    after, int8_answers = _figures(quantize(folder), rows, metric)

    if not force and before[metric] - after[metric] > MAX_METRIC_DROP + 1e-9:
        truth = truth_of(rows["label"], model.spec)
        evidence = Evidence(model.spec, truth, challenger=int8_answers, champion=fp32_answers)
        _, upper = difference_bounds(evidence, metric, CONFIDENCE)
        if upper < 0:
            raise UserError(
                f"In int8, the {metric} of {version} falls from {before[metric]:.3f} to "
                f"{after[metric]:.3f} on {len(rows):,} held-out rows, which is over a point "
                "and more than chance. Export it without --int8, or add --force."
            )
    return {"rows": len(rows), "metric": metric, "fp32": before, "int8": after}


def _figures(model: OnnxModel, rows: pa.Table, metric: str) -> tuple[dict[str, float], Array]:
    """A model's figures on these rows, and its answers."""
    spec = model.spec
    truth = truth_of(rows["label"], spec)
    outputs = model.outputs(texts_of(rows), columns_of(rows, spec))
    answers = answers_of(outputs.scores, spec)
    figures = {metric: metric_of(metric, truth, answers, spec)}
    if spec.min_confidence is not None:
        confidence = familiar_confidence(outputs.scores, outputs.distances, spec)
        is_confident = confidence > spec.min_confidence
        right = are_right(truth, answers)[is_confident]
        figures["coverage"] = float(is_confident.mean())
        figures["accuracy_when_confident"] = float(right.sum() / max(len(right), 1))
    return figures, answers


def _readme(version: Version, model: OnnxModel, int8: bool, figures: dict[str, Any] | None) -> str:
    values = {
        "version": version,
        "spec": model.spec,
        "precision": "int8" if int8 else "fp32",
        "figures": figures,
        "inputs": [graph_input.name for graph_input in model.session.get_inputs()],
        "cut": model.tokenizer.truncation,
        # In a list, as JavaScript would put the keys of an object that are numbers first.
        "column_names": json.dumps(list(model.spec.columns or ())),
        "missing": json.dumps(sorted(MISSING)),
        "arguments": _example_arguments(model.spec),
    }
    return render(__package__, "onnx_readme.md.jinja", values)


def _example_arguments(spec: Spec) -> str:
    """For the README's programs, as a shell takes them."""
    texts = '"A sentence." "Another sentence."' if spec.is_pair else '"Some text."'
    if not spec.columns:
        return texts
    cells = {name: 12.5 if kind == "number" else "a value" for name, kind in spec.columns.items()}
    return f"{texts} {shlex.quote(json.dumps(cells))}"
