"""The register step: one version for a name and a model, with where it came from."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from finetide import workspace
from finetide.files import digest_of_json, write_json
from finetide.registry.versions import RECORD_FILE, ROWS_FILE, Registry, Version
from finetide.spec import SPEC_FILE, SPLITS
from finetide.steps.outcome import Outcome
from finetide.steps.parent import settings_digest
from finetide.steps.select import SUMMARY_FILE
from finetide.store.store import Store

Record = dict[str, Any]


def register(store: Store, outcome: Outcome, flow_run_id: str) -> tuple[Version, bool]:
    """The version, and whether it was there already."""
    registry, name, spec = Registry(), str(outcome.config.name), outcome.spec
    # A threshold changes the answers, so the same weights with another are another version.
    rule = None if spec.threshold is None else [spec.threshold, spec.positive_index]
    digest = digest_of_json([outcome.trained.digest("model"), rule])
    if version := registry.with_digest(name, digest):
        return version, True

    from finetide.arrow import read_table, write_table
    from finetide.registry import packaging, rows

    seen = rows.rows_of(store.folder(outcome.validated), outcome.config.data.limit)
    parent = registry.get(outcome.plan.parent) if outcome.plan and outcome.plan.parent else None
    base = registry.get(outcome.base.checkpoint) if outcome.base.is_registered else None
    of_parent, of_base = (registry.record(v) if v else {} for v in (parent, base))
    # A masked language model saw no labels.
    if ancestor := parent or (base if base and of_base["spec"]["task"] != "mlm" else None):
        seen = rows.with_ancestors(seen, read_table(registry.artifact(ancestor, ROWS_FILE)))
    record = _record(store, outcome, of_parent, of_base) | {
        "flow_run_id": flow_run_id,
        "libraries": packaging.library_versions(),
    }
    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
        folder = Path(scratch)
        packaging.package(store.folder(outcome.trained) / "model", spec, folder / "model")
        write_table(seen, folder / ROWS_FILE)
        write_json(folder / RECORD_FILE, record)
        return registry.add(name, digest, folder), False


def _record(store: Store, outcome: Outcome, of_parent: Record, of_base: Record) -> Record:
    from finetide.evaluation.profile import profile_of

    config, plan, request = outcome.config, outcome.plan, outcome.request
    training = store.read_json(outcome.trained, "training.json")
    parents, full_rate = [], training["learning_rate"]
    if plan and plan.parent:
        parents = [plan.parent, *of_parent["parents"]]
        full_rate = of_parent["training"]["full_learning_rate"]
    base = {"checkpoint": outcome.base.checkpoint, "revision": outcome.base.revision}
    if of_base:
        base["base"] = of_base["base"]
    return {
        "format": 1,
        "spec": asdict(outcome.spec),
        "metric": request.metric,
        "metrics": outcome.evaluation.metrics,
        "baseline": outcome.evaluation.baseline,
        "data": {
            "digest": outcome.validated.digest(SPEC_FILE, *(f"{split}.arrow" for split in SPLITS)),
            "rows": store.read_json(request.data, SUMMARY_FILE)["rows"],
            **profile_of(store.folder(outcome.validated)),
        },
        "base": base,
        "parents": parents,  # nearest first
        "config": config.shareable(),
        "settings_digest": settings_digest(config, outcome.base.ref),
        "training": training | {"full_learning_rate": full_rate},
    }
