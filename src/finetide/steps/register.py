"""The register step: one version for a name and a model, with where it came from."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from finetide.candidate import Evaluation
from finetide.data.dataset import Dataset
from finetide.registry import packaging
from finetide.registry.record import Record, rows_of, sample_of, with_ancestors
from finetide.registry.versions import RECORD_FILE, ROWS_FILE, SAMPLE_FILE, Registry, Version
from finetide.selection.trials import Selection
from finetide.steps.choose_parent import settings_digest
from finetide.steps.select import rows_in
from finetide.store.arrow import write_table
from finetide.store.store import Store
from finetide.system import workspace
from finetide.system.files import digest_of_json, link_instead


def register(
    selection: Selection, evaluation: Evaluation, dataset: Dataset, flow_run_id: str
) -> tuple[Version, bool]:
    """The version, and whether it was there already."""
    fitted, config, spec = selection.fitted, selection.config, evaluation.decided(dataset.spec)
    registry, name = Registry(), str(config.name)
    # A threshold changes the answers, so the same weights with another are another version.
    rule = None if spec.threshold is None else [spec.threshold, spec.positive_index]
    abstaining = [spec.min_confidence, spec.max_distance] if evaluation.target else []
    digest = digest_of_json([fitted.trained.digest("model"), spec.thresholds or rule, *abstaining])
    known = registry.with_digest(name, digest)
    if not (version := known) or version.is_pruned:
        with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
            folder = Path(scratch)
            packaging.package(fitted.folder, spec, folder / "model", evaluation.folder)
            if known:
                version = registry.restore(known, folder / "model")
            else:
                _write_lineage(folder, selection, evaluation, dataset, flow_run_id)
                version = registry.add(name, digest, folder, selection.memory.as_tags())
    if spec.task != "mlm" and not registry.has(version, SAMPLE_FILE):
        registry.store_sample(version, sample_of(dataset))
    for weights in registry.local_weights(version):
        link_instead(weights, fitted.folder / weights.name)
    return version, bool(known)


def _write_lineage(
    folder: Path, selection: Selection, evaluation: Evaluation, dataset: Dataset, flow_run_id: str
) -> None:
    fitted, config, registry = selection.fitted, selection.config, Registry()
    rows, parents, full_rate = rows_of(dataset), [], fitted.training["learning_rate"]
    base: dict[str, Any] = {"checkpoint": fitted.base.checkpoint, "revision": fitted.base.revision}
    if fitted.base.is_registered:
        base["base"] = registry.record(registry.get(fitted.base.checkpoint)).base
    if fitted.start.is_registered:
        earlier = registry.record(ancestor := registry.get(fitted.start.checkpoint))
        if earlier.spec.task != "mlm":  # which saw no labels
            rows = with_ancestors(rows, registry.rows(ancestor))
        if fitted.parent:
            parents = [str(ancestor), *earlier.parents]
            full_rate = earlier.training["full_learning_rate"]
    record = Record(
        spec=evaluation.decided(dataset.spec),
        metric=fitted.metric,
        metrics=evaluation.metrics,
        baseline=evaluation.baseline,
        data={
            "digest": dataset.digest(),
            "rows": rows_in(Store(), fitted.data),
            **dataset.profile(),
        },
        base=base,
        parents=parents,
        config=config.shareable(),
        settings_digest=settings_digest(config, fitted.base),
        training=fitted.training | {"full_learning_rate": full_rate},
        flow_run_id=flow_run_id,
        libraries=packaging.library_versions(),
        yardstick=evaluation.yardstick,
        out_of_fold=evaluation.out_of_fold,
        candidates=list(map(asdict, selection.trials)),
        advice=evaluation.advice,
        automation=evaluation.automation,
    )
    write_table(rows, folder / ROWS_FILE)
    record.save(folder / RECORD_FILE)
