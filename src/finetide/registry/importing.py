"""`models import`: a classifier from elsewhere as a version, and as the champion to beat."""

import tempfile
from dataclasses import replace
from pathlib import Path

from finetide.config import Config
from finetide.errors import UserError
from finetide.evaluation.record import BaseCheckpoint, Record
from finetide.inference.predicting import load_classifier
from finetide.registry import champion, packaging
from finetide.registry.locate import fetched, locate
from finetide.registry.rows import SCHEMA
from finetide.registry.versions import IMPORTED, RECORD_FILE, ROWS_FILE, Registry, Version
from finetide.spec import FAMILIARITY_FILE, SPEC_FILE, Spec
from finetide.store.arrow import write_table
from finetide.system import workspace
from finetide.system.files import digest_of_json, digests_in


def import_model(registry: Registry, source: str, config: Config, labels: list[str]) -> Version:
    """It becomes the champion if its name has none."""
    name, trust = str(config.name), config.model.trust_remote_code
    place = locate(registry, source)
    folder = fetched(registry, place, trust, config.model.revision)
    model = load_classifier(registry, folder, "cpu", trust)
    if model.spec.kind == "onnx" or not (folder / "config.json").exists():
        raise UserError(f"{source} has no config.json. Give a model that transformers saved.")
    spec = model.spec = _with_labels(model.spec, labels) if labels else model.spec
    versions = registry.versions(name)
    if versions and not (theirs := registry.record(versions[-1]).spec).is_like(spec):
        raise UserError(
            f"The model '{name}' does {theirs.purpose}, but this one does {spec.purpose}. "
            "Give another --name."
        )
    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
        saved, artifacts = Path(scratch, "saved"), Path(scratch, "artifacts")
        model.save(saved)
        files = {
            n: d for n, d in digests_in(saved).items() if n not in (SPEC_FILE, FAMILIARITY_FILE)
        }
        digest = digest_of_json([files, spec.as_json()])
        packaging.package(saved, spec, artifacts / "model", folder)
        # The hub's cache keeps a model in a folder that is named for its commit.
        revision = folder.name if isinstance(place, str) else digest
        base = BaseCheckpoint(checkpoint=str(place), revision=revision)
        _record(spec, config, base).save(artifacts / RECORD_FILE)
        write_table(SCHEMA.empty_table(), artifacts / ROWS_FILE)
        version = registry.add(name, digest, artifacts, {IMPORTED: "true"})
        if version.is_pruned:
            version = registry.restore(version, artifacts / "model")
    if not registry.champion(name):
        champion.promote(registry, name, str(version.version))
    return registry.get(str(version))


def _with_labels(spec: Spec, labels: list[str]) -> Spec:
    if not len(labels) == len(set(labels)) == len(spec.labels):
        raise UserError(
            f"The model has {len(spec.labels)} classes. Give --class for each, in the order of its "
            f"outputs and each with a name of its own: {', '.join(spec.labels[:30])}."
        )
    names = dict(zip(spec.labels, labels, strict=True))
    thresholds = spec.thresholds and {names[old]: cut for old, cut in spec.thresholds.items()}
    positive = None if spec.positive_index is None else labels[spec.positive_index]
    return replace(spec, labels=labels, positive_label=positive, thresholds=thresholds)


def _record(spec: Spec, config: Config, base: BaseCheckpoint) -> Record:
    return Record(
        spec=spec,
        metric=spec.metrics[0],
        base=base,
        config=config.shareable(),
        libraries=packaging.library_versions(),
    )
