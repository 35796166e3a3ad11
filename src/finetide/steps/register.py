"""The register step: one version for a name and a model, with the rows that it was made from."""

import tempfile
from pathlib import Path

import pyarrow as pa

from finetide.data import unlabelled
from finetide.data.dataset import Dataset
from finetide.registry import packaging
from finetide.registry.record import SAMPLE_ROWS, Record, rows_of, sample_of, with_ancestors
from finetide.registry.versions import (
    RECORD_FILE,
    ROWS_FILE,
    SAMPLE_FILE,
    UNLABELLED_FILE,
    Registry,
    Version,
)
from finetide.selection.candidate import Result
from finetide.selection.choice import Memory
from finetide.steps.context import Context, step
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
) -> Version:
    registry, name, spec = context.registry, str(result.config.name), record.spec
    # A threshold changes the answers, so the same weights with another are another version.
    rule = None if spec.threshold is None else [spec.threshold, spec.positive_index]
    abstaining = [] if spec.max_distance is None else [spec.min_confidence, spec.max_distance]
    digest = digest_of_json([result.trained.digest("model"), spec.thresholds or rule, *abstaining])
    context.cached = bool(known := registry.with_digest(name, digest))
    if not (version := known) or version.is_pruned:
        with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
            folder = Path(scratch)
            packaging.package(result.folder, spec, folder / "model", evaluated)
            if known:
                version = registry.restore(known, folder / "model")
            else:
                write_table(_rows(registry, dataset, result), folder / ROWS_FILE)
                if len(texts := unlabelled.from_dataset(dataset)):  # which `monitor` compares with
                    some = unlabelled.distinct([texts]).some(SAMPLE_ROWS)
                    write_table(some, folder / UNLABELLED_FILE)
                record.save(folder / RECORD_FILE)
                version = registry.add(name, digest, folder, memory.as_tags())
    if spec.task != "mlm" and not registry.has(version, SAMPLE_FILE):
        registry.store_sample(version, sample_of(dataset, result.learned))
    for weights in registry.local_weights(version):
        link_instead(weights, result.folder / weights.name)
    return version


def _rows(registry: Registry, dataset: Dataset, result: Result) -> pa.Table:
    """With those that the model it started from was trained on."""
    start, rows = result.candidate.start, rows_of(dataset, result.learned)
    ancestor = registry.get(start.checkpoint) if start.is_registered else None
    if not ancestor or registry.record(ancestor).spec.task == "mlm":  # which saw no labels
        return rows
    return with_ancestors(rows, registry.rows(ancestor))
