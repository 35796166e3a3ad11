"""The register step: one version for a name and a model, with the rows that it was made from."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.batch import unlabelled
from finetide.data.dataset import Dataset
from finetide.registry import packaging
from finetide.registry.reports import refresh_report
from finetide.registry.rows import (
    SAMPLE_ROWS,
    rows_of,
    sample_of,
    with_ancestors,
    with_left_out_scores,
)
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
from finetide.steps.evaluate import Evaluation
from finetide.steps.train import TrainedModel
from finetide.store.arrow import write_table
from finetide.system import workspace
from finetide.system.files import digest_of_json, link_instead


@step
def register(
    context: Context,
    trained: TrainedModel,
    evaluation: Evaluation,
    dataset: Dataset,
    config: Config,
) -> Version:
    """Add the model to the registry, unless the name has this very one."""
    registry = context.registry
    name = str(config.name)
    record = evaluation.record
    digest = _digest(trained, record.spec)
    version = registry.with_digest(name, digest)
    context.cached = version is not None

    if not version or version.is_pruned:
        with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
            folder = Path(scratch)
            packaging.package(trained.folder, record.spec, folder / "model", evaluation.folder)
            if version:
                version = registry.restore(version, folder / "model")
            else:
                write_table(_rows(registry, dataset, trained), folder / ROWS_FILE)
                record.save(folder / RECORD_FILE)
                version = registry.add(name, digest, folder, {})

    share = config.data.share_texts
    has_texts = registry.has(version, SAMPLE_FILE) if share else registry.has_sample(version)
    if record.spec.task != "mlm" and not has_texts:
        _keep_unlabelled(registry, version, dataset, share)
        registry.store_texts(version, SAMPLE_FILE, _sample(dataset, trained, evaluation), share)
        refresh_report(registry, version)  # which may now quote rows

    for weights in registry.local_weights(version):
        link_instead(weights, trained.folder / weights.name)
    return version


def _digest(trained: TrainedModel, spec: Spec) -> str:
    """The same weights are another version if anything else that decides the answers differs."""
    threshold = None if spec.threshold is None else [spec.threshold, spec.positive_index]
    parts: list[Any] = [trained.ref.digest("model"), spec.thresholds or threshold]
    if spec.min_confidence is not None:
        parts += [spec.min_confidence, spec.max_distance]
    if spec.min_path_confidence is not None:
        parts.append(spec.min_path_confidence)
    if spec.task != "mlm":
        parts += [spec.visible_text, spec.usual_columns]
    return digest_of_json(parts)


def _keep_unlabelled(registry: Registry, version: Version, dataset: Dataset, share: bool) -> None:
    """Some of the rows that have no label yet, which `monitor` compares with."""
    texts = unlabelled.from_dataset(dataset)
    if len(texts):
        sample = unlabelled.distinct([texts]).some(SAMPLE_ROWS)
        registry.store_texts(version, UNLABELLED_FILE, sample, share)


def _sample(dataset: Dataset, trained: TrainedModel, evaluation: Evaluation) -> pa.Table:
    """With the honest scores that `count` corrects by, and the features that find similar rows."""
    columns = {}
    measured = evaluation.measured
    if measured and dataset.spec.labels:
        columns["scores"] = (measured.rows, measured.scores.astype(np.float32))

    predictions = trained.result.predictions
    if evaluation.record.spec.has_frozen_features and predictions:
        assert predictions.features is not None
        columns["features"] = (predictions.rows, predictions.features.astype(np.float16))
    return sample_of(dataset, trained.result.learned, **columns)


def _rows(registry: Registry, dataset: Dataset, trained: TrainedModel) -> pa.Table:
    """With those that the model it started from was trained on."""
    rows = rows_of(dataset, trained.result.learned)
    start = trained.plan.start
    if start.is_registered and start.has_learned_labels:
        return with_ancestors(rows, registry.rows(registry.get(start.checkpoint)))

    predictions = trained.result.predictions
    return with_left_out_scores(rows, predictions.honest()) if predictions else rows
