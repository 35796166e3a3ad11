"""`models import`: a classifier from elsewhere as a version, and as the champion to beat."""

import tempfile
from dataclasses import replace
from pathlib import Path

from finetide.config import Config
from finetide.encoder.heads import PROBLEM_TYPES
from finetide.errors import UserError
from finetide.inference.torch_model import TorchModel
from finetide.promotion import champion
from finetide.registry import packaging
from finetide.registry.locate import fetched, locate
from finetide.registry.record import SCHEMA, Record
from finetide.registry.versions import IMPORTED, RECORD_FILE, ROWS_FILE, Registry, Version
from finetide.spec import Spec
from finetide.store.arrow import write_table
from finetide.system import workspace
from finetide.system.files import digest_of_json, digests_in


def import_model(source: str, config: Config, labels: list[str]) -> Version:
    """It becomes the champion if its name has none."""
    registry, name, trust = Registry(), str(config.name), config.model.trust_remote_code
    folder = fetched(place := locate(source), trust)
    model = TorchModel.load(folder, "cpu", trust)
    spec = _with_labels(model.spec, labels) if labels else model.spec
    versions = registry.versions(name)
    if versions and not (theirs := registry.record(versions[-1]).spec).is_like(spec):
        raise UserError(
            f"The model '{name}' does {theirs.kind}, but this one does {spec.kind}. "
            "Give another --name."
        )
    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".register-") as scratch:
        saved, artifacts = Path(scratch, "saved"), Path(scratch, "artifacts")
        _save(model, spec, saved)
        digest = digest_of_json([digests_in(saved), spec.as_json()])
        packaging.package(saved, spec, artifacts / "model", folder)
        # The hub's cache keeps a model in a folder that is named for its commit.
        revision = folder.name if isinstance(place, str) else digest
        base = {"checkpoint": str(place), "revision": revision}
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


def _save(model: TorchModel, spec: Spec, folder: Path) -> None:
    """As training leaves a model, so that stock tools cut its texts and name its classes alike."""
    encoder, config = model.encoder, model.encoder.model.config
    if spec.labels:
        config.id2label = dict(enumerate(spec.labels))
        config.label2id = {label: index for index, label in enumerate(spec.labels)}
    config.problem_type = PROBLEM_TYPES[spec.task]
    encoder.tokenizer.model_max_length = encoder.max_length
    encoder.model.save_pretrained(folder)
    encoder.tokenizer.save_pretrained(folder)


def _record(spec: Spec, config: Config, base: dict[str, str]) -> Record:
    return Record(
        spec=spec,
        metric=spec.metrics[0],
        metrics={},
        baseline={},
        data={"digest": "", "rows": {}, "label_shares": {}, "characters": {}, "values": {}},
        base=base,
        parents=[],
        config=config.shareable(),
        settings_digest="",
        training={},
        flow_run_id="",
        libraries=packaging.library_versions(),
    )
