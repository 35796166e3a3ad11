"""The register step: one version for a name and a model, with the rows that it was made from."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.data.batch import unlabelled
from finetide.data.dataset import Dataset
from finetide.evaluation.estimate import Measured
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.record import Record
from finetide.models.choice import Memory
from finetide.models.plan import Result
from finetide.registry import packaging
from finetide.registry.reports import refresh_report
from finetide.registry.rows import SAMPLE_ROWS, rows_of, sample_of, with_ancestors
from finetide.registry.versions import (
    RECORD_FILE,
    ROWS_FILE,
    SAMPLE_FILE,
    UNLABELLED_FILE,
    Registry,
    Version,
)
from finetide.spec import Spec
from finetide.steps.context import Context, step
from finetide.steps.ridge import FEATURES_FILE
from finetide.store.arrow import write_table
from finetide.system import workspace
from finetide.system.files import digest_of_json, link_instead


@step
def register(
    context: Context,
    result: Result,
    record: Record,
    evaluated: Path,
    dataset: Dataset,
    memory: Memory,
    measured: Measured | None,
) -> Version:
    registry, name, spec = context.registry, str(result.config.name), record.spec
    digest = _digest(result, spec)
    context.cached = bool(known := registry.with_digest(name, digest))
    if not (version := known) or version.is_pruned:
        with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
            folder = Path(scratch)
            packaging.package(result.folder, spec, folder / "model", evaluated)
            if known:
                version = registry.restore(known, folder / "model")
            else:
                write_table(_rows(registry, dataset, result), folder / ROWS_FILE)
                record.save(folder / RECORD_FILE)
                version = registry.add(name, digest, folder, memory.as_tags())
    share = result.config.data.share_texts
    is_kept = registry.has(version, SAMPLE_FILE) if share else registry.has_sample(version)
    if spec.task != "mlm" and not is_kept:
        if len(texts := unlabelled.from_dataset(dataset)):  # which `monitor` compares with
            some = unlabelled.distinct([texts]).some(SAMPLE_ROWS)
            registry.store_texts(version, UNLABELLED_FILE, some, share)
        registry.store_texts(version, SAMPLE_FILE, _sample(dataset, result, measured), share)
        refresh_report(registry, version)  # which may now quote rows
    for weights in registry.local_weights(version):
        link_instead(weights, result.folder / weights.name)
    return version


def _digest(result: Result, spec: Spec) -> str:
    """The same weights are another version if anything else that decides the answers differs."""
    rule = None if spec.threshold is None else [spec.threshold, spec.positive_index]
    parts: list[Any] = [result.trained.digest("model"), spec.thresholds or rule]
    if spec.max_distance is not None:
        parts += [spec.min_confidence, spec.max_distance]
    if spec.task != "mlm":
        parts += [spec.visible_text, spec.usual_columns]
    return digest_of_json(parts)


def _sample(dataset: Dataset, result: Result, measured: Measured | None) -> pa.Table:
    """With the honest scores that `count` corrects by, and the features that find similar rows."""
    more, trained = {}, result.folder.parent
    if measured and dataset.spec.labels:
        more["scores"] = measured.rows, measured.scores.astype(np.float32)
    if (trained / FEATURES_FILE).exists():
        features = np.load(trained / FEATURES_FILE).astype(np.float16)
        more["features"] = Predictions.load(trained).rows, features
    return sample_of(dataset, result.learned, **more)


def _rows(registry: Registry, dataset: Dataset, result: Result) -> pa.Table:
    """With those that the model it started from was trained on."""
    start, rows = result.candidate.start, rows_of(dataset, result.learned)
    ancestor = registry.get(start.checkpoint) if start.is_registered else None
    if not ancestor or registry.record(ancestor).spec.task == "mlm":  # which saw no labels
        return rows
    return with_ancestors(rows, registry.rows(ancestor))
