"""`models import`: a classifier from elsewhere as a version, and as the champion to beat."""

import tempfile
from dataclasses import replace
from pathlib import Path

from finetide.config import Config
from finetide.errors import UserError
from finetide.evaluation.record import BaseCheckpoint, Record
from finetide.models.model import Model, load
from finetide.registry import champion, packaging
from finetide.registry.locate import fetch_folder, locate
from finetide.registry.rows import SCHEMA
from finetide.registry.versions import IMPORTED, RECORD_FILE, ROWS_FILE, Registry, Version
from finetide.spec import FAMILIARITY_FILE, SPEC_FILE, Spec
from finetide.store.arrow import write_table
from finetide.system import workspace
from finetide.system.files import digest_of_json, digests_in


def import_model(registry: Registry, source: str, config: Config, labels: list[str]) -> Version:
    """Register a model, which becomes the champion if its name has none.

    `labels`, if there are any, are the user's names for its outputs.
    """
    name = str(config.name)
    place = locate(registry, source)
    folder = fetch_folder(registry, place, config.model.trust_remote_code, config.model.revision)
    model = _load_classifier(source, folder, config.model.trust_remote_code)
    model.spec = replace(model.spec, version=None)  # an export's, and it now gets another
    if labels:
        model.spec = _with_labels(model.spec, labels)
    _check_same_task(registry, name, model.spec)

    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
        saved = Path(scratch, "saved")
        model.save(saved)
        digest = _digest(saved, model.spec)

        # The hub's cache keeps a model in a folder that is named for its commit.
        revision = folder.name if isinstance(place, str) else digest
        record = Record(
            spec=model.spec,
            metric=model.spec.metrics[0],
            base=BaseCheckpoint(checkpoint=str(place), revision=revision),
            config=config.shareable(),
            libraries=packaging.library_versions(),
        )

        artifacts = Path(scratch, "artifacts")
        packaging.package(saved, model.spec, artifacts / "model", folder)
        record.save(artifacts / RECORD_FILE)
        write_table(SCHEMA.empty_table(), artifacts / ROWS_FILE)
        version = registry.add(name, digest, artifacts, {IMPORTED: "true"})
        if version.is_pruned:
            version = registry.restore(version, artifacts / "model")

    if not registry.champion(name):
        champion.promote(registry, name, str(version.version))
    return registry.get(str(version))


def _load_classifier(source: str, folder: Path, trust_remote_code: bool) -> Model:
    model = load(folder, "cpu", trust_remote_code)
    if model.spec.task == "mlm":
        raise UserError(
            "The model is not a trained classifier. Import one that is, "
            "or train it by giving it as --model to `finetide run SOURCE`."
        )
    if model.spec.kind == "onnx" or not (folder / "config.json").exists():
        raise UserError(f"{source} has no config.json. Give a model that transformers saved.")
    return model


def _with_labels(spec: Spec, labels: list[str]) -> Spec:
    if spec.levels:
        raise UserError(
            "The model's labels are paths, whose names decide which classes share a parent. "
            "Import it without --class, or train it again with the new names."
        )
    if not len(labels) == len(set(labels)) == len(spec.labels):
        raise UserError(
            f"The model has {len(spec.labels)} classes. Give --class for each, in the order of its "
            f"outputs and each with a name of its own: {', '.join(spec.labels[:30])}."
        )

    new_names = dict(zip(spec.labels, labels, strict=True))
    thresholds = None
    if spec.thresholds:
        thresholds = {new_names[label]: value for label, value in spec.thresholds.items()}
    positive = None if spec.positive_index is None else labels[spec.positive_index]
    return replace(spec, labels=labels, positive_label=positive, thresholds=thresholds)


def _check_same_task(registry: Registry, name: str, spec: Spec) -> None:
    versions = registry.versions(name)
    if not versions:
        return

    latest = registry.record(versions[-1]).spec
    if not latest.is_like(spec):
        raise UserError(
            f"The model '{name}' does {latest.purpose}, but this one does {spec.purpose}. "
            "Give another --name."
        )


def _digest(saved: Path, spec: Spec) -> str:
    files = digests_in(saved)
    for name in (SPEC_FILE, FAMILIARITY_FILE):
        files.pop(name, None)
    return digest_of_json([files, spec.as_json()])
