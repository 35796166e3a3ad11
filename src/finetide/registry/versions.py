"""Model versions in MLflow. Each has a run, whose artifacts are

model/            the MLflow model, and in its own model/ the `save_pretrained` folder
record.json       lineage, metrics and settings
rows.arrow        each row's hash, label and use
sample.arrow      some rows' texts and labels, with any left-out scores and features
unlabelled.arrow  some texts of its data that had no label, if there were any
report.json       what the gate found, and learning-curve.json what a review did
report.html       rendered from those

Texts go to a registry outside the workspace only with data.share_texts. Without it, the files that
hold them stay in the workspace, and the registry gets a report that quotes no row.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.errors import UserError
from finetide.evaluation.record import Record
from finetide.registry import connection, database, migrations
from finetide.registry.catalog import CHAMPION as CHAMPION
from finetide.registry.catalog import Catalog
from finetide.registry.database import EXPERIMENT
from finetide.registry.entries import DIGEST, MADE_BY_FINETIDE, METRICS, PRUNED, local_path
from finetide.registry.entries import IMPORTED as IMPORTED
from finetide.registry.entries import Version as Version
from finetide.store.arrow import read_table, write_table
from finetide.store.sharing import link_or_copy
from finetide.system import workspace
from finetide.system.files import replacing

RECORD_FILE = "record.json"
ROWS_FILE = "rows.arrow"
REPORT_FILE = "report.html"
SAMPLE_FILE = "sample.arrow"
UNLABELLED_FILE = "unlabelled.arrow"
_NUMBER_FILE = "model/version.txt"  # MLflow does not tell a pyfunc which version it is

_PENDING_NAME = "finetide.name"  # on a run, by which one that never got its version is found
_UPLOAD_SECONDS = 86400  # after so long, such a run is no longer being written


class Registry(Catalog):
    """The catalog, with all that changes it and with every file that is kept with a version."""

    def with_digest(self, name: str, digest: str) -> Version | None:
        return next((version for version in self.versions(name) if version.digest == digest), None)

    def add(
        self, name: str, digest: str, artifacts: Path, tags: dict[str, str] | None = None
    ) -> Version:
        """Register a folder of artifacts, unless another run got in first with the same model."""
        with workspace.lock(f"register/{name}"):
            self._remove_orphans(name)
            return self.with_digest(name, digest) or self._add(name, digest, artifacts, tags or {})

    def _add(self, name: str, digest: str, artifacts: Path, tags: dict[str, str]) -> Version:
        record = migrations.read_record(artifacts / RECORD_FILE)
        run = self._upload(name, record, artifacts)
        tags = tags | {
            DIGEST: digest,
            METRICS: json.dumps(record.metrics),
            "finetide.data_digest": record.data.digest,
            "finetide.flow_run_id": record.flow_run_id,
        }

        with connection.exclusively(self.uri, name):
            twin = self.with_digest(name, digest)
            if twin:  # from another machine, while this one was uploading
                self._remove_run(run.run_id)
                return twin

            if not self.model(name):
                self.client.create_registered_model(name)
            self.client.set_registered_model_tag(name, MADE_BY_FINETIDE, "1")
            source = f"{run.artifact_uri}/model"
            entry = self.client.create_model_version(name, source, run.run_id, tags)
            self.client.log_text(run.run_id, str(entry.version), _NUMBER_FILE)
            self.client.update_run(run.run_id, name=f"{name}@{entry.version}")
            self.client.delete_tag(run.run_id, _PENDING_NAME)
        return self.get(f"{name}@{entry.version}")

    def _upload(self, name: str, record: Record, artifacts: Path) -> Any:
        """Make a run with the files, and with the figures and settings that MLflow's UI shows."""
        from mlflow.entities import Metric, Param

        run = self.client.create_run(
            self._experiment(), tags={_PENDING_NAME: name}, run_name=name
        ).info
        folder = local_path(run.artifact_uri)
        if folder:  # MLflow would copy the weights
            _link_files(artifacts, folder)
        else:
            self.client.log_artifacts(run.run_id, str(artifacts))

        metrics = [
            Metric(f"{split}_{key}", value, run.start_time, 0)
            for split, values in record.metrics.items()
            for key, value in values.items()
        ]
        params = [
            Param(f"{section}.{key}", str(value))
            for section in ("model", "tokenize", "train")
            for key, value in record.config[section].items()
        ]
        self.client.log_batch(run.run_id, metrics, params)
        self.client.set_terminated(run.run_id)
        return run

    def _remove_orphans(self, name: str) -> None:
        """Remove the runs that killed registrations left."""
        # In a shared registry, a recent one may still be under way.
        wait = 0 if self.is_own else _UPLOAD_SECONDS
        registered = {version.run_id for version in self.versions(name)}
        for run in self.client.search_runs(
            [self._experiment()], f"tags.`{_PENDING_NAME}` = '{name}'"
        ):
            is_old = run.info.start_time / 1000 <= time.time() - wait
            if is_old and run.info.run_id not in registered:
                self._remove_run(run.info.run_id)

    def _remove_run(self, run_id: str) -> None:
        self._remove_artifacts(run_id)
        self.client.delete_run(run_id)

    def _remove_artifacts(self, run_id: str, name: str | None = None) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        address = self.client.get_run(run_id).info.artifact_uri
        get_artifact_repository(address, tracking_uri=self.uri).delete_artifacts(name)

    def prune(self, version: Version) -> None:
        """Remove the model and the texts. The rest stays, for lineage and for the gate."""
        self.tag(version, PRUNED, datetime.now(UTC).date().isoformat())
        for name in (SAMPLE_FILE, UNLABELLED_FILE):
            if self.has(version, name):
                self._remove_artifacts(version.run_id, name)
            self._copy_of(version, name).unlink(missing_ok=True)
            self._private(version, name).unlink(missing_ok=True)
        self._remove_artifacts(version.run_id, "model")
        shutil.rmtree(self._copy_of(version, "model"), ignore_errors=True)

    def delete(self, version: Version) -> None:
        """Remove a version with all its files. Its entry goes last, so a rerun can finish this."""
        self.tag(version, PRUNED, datetime.now(UTC).date().isoformat())
        self._remove_artifacts(version.run_id)
        for kept_here in (self._copy_of(version, ""), self._private(version, "")):
            shutil.rmtree(kept_here, ignore_errors=True)
        self.client.delete_model_version(version.name, str(version.version))
        self.client.delete_run(version.run_id)

    def restore(self, version: Version, model: Path) -> Version:
        """Give a pruned version its model back."""
        self.client.log_artifacts(version.run_id, str(model), "model")
        self.client.log_text(version.run_id, str(version.version), _NUMBER_FILE)
        self.untag(version, PRUNED)
        return self.get(str(version))

    def model_bytes(self, version: Version) -> int:
        files = self.client.list_artifacts(version.run_id, "model/model")
        return sum(file.file_size or 0 for file in files)

    def local_weights(self, version: Version) -> list[Path]:
        """The registry's own files, if it keeps them on this machine."""
        folder = self._entries.local_folder(version)
        return sorted(folder.glob("model/model/*.safetensors")) if folder else []

    def tag(self, version: Version, key: str, value: str) -> None:
        self.client.set_model_version_tag(version.name, str(version.version), key, value)

    def untag(self, version: Version, key: str) -> None:
        self.client.delete_model_version_tag(version.name, str(version.version), key)

    def describe(self, version: Version, description: str) -> None:
        self.client.update_model_version(version.name, str(version.version), description)

    def record(self, version: Version) -> Record:
        return migrations.read_record(self.artifact(version, RECORD_FILE))

    def rows(self, version: Version) -> pa.Table:
        return migrations.read_rows(self.artifact(version, ROWS_FILE))

    def report(self, version: Version) -> Path | None:
        return self.find(version, REPORT_FILE)

    def store_texts(self, version: Version, name: str, rows: pa.Table, share: bool) -> None:
        """Keep rows with a version. `share` lets them go to a registry outside the workspace."""
        if share or self.is_own:
            destination = self._writing(version, name)
        else:
            destination = replacing(self._private(version, name))
        with destination as draft:
            write_table(rows, draft)

    def store_document(self, version: Version, name: str, whole: str, unquoted: str) -> None:
        """Keep a text with a version. A registry that holds no rows gets the unquoted form."""
        shared = whole if self._holds_texts(version) else unquoted
        if shared != whole:
            with replacing(self._private(version, name)) as draft:
                draft.write_text(whole, "utf-8")

        with self._writing(version, name) as draft:
            draft.write_text(shared, "utf-8")
        if shared == whole:
            self._private(version, name).unlink(missing_ok=True)

    @contextmanager
    def _writing(self, version: Version, name: str) -> Iterator[Path]:
        """A draft, which becomes the registry's file of this name."""
        folder = self._entries.local_folder(version)
        if folder:  # where MLflow's own copying could leave half
            with replacing(folder / name) as draft:
                yield draft
            return

        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, name)
            self.client.log_artifacts(version.run_id, scratch)
        self._copy_of(version, name).unlink(missing_ok=True)

    def has_sample(self, version: Version) -> bool:
        return self._private(version, SAMPLE_FILE).exists() or self.has(version, SAMPLE_FILE)

    def sample(self, version: Version) -> pa.Table:
        version.require_weights()
        path = self.find(version, SAMPLE_FILE)
        if path:
            return read_table(path)
        why = self.why_no_sample(version)
        raise UserError(f"This needs some of the rows that {version} was made from. {why}")

    def why_no_sample(self, version: Version) -> str:
        if version.is_imported:
            return "It was imported, and so has none. Use a version that `finetide run` trained."
        if not self.is_own:
            return (
                "They stay in the workspace that trained it. Work there, or send them to the "
                "registry: `finetide run` on the same data with data.share_texts=true."
            )
        return "It has none yet. `finetide run` on the same data adds them."

    def unlabelled(self, version: Version) -> list[pa.Table]:
        """Texts of its data that had no label yet, if there were any."""
        path = self.find(version, UNLABELLED_FILE)
        return [read_table(path)] if path else []

    def _holds_texts(self, version: Version) -> bool:
        return self.is_own or self.has(version, SAMPLE_FILE)

    def find(self, version: Version, name: str) -> Path | None:
        """A local path of a file that the version need not have, with its texts if possible."""
        private = self._private(version, name)
        if private.exists():
            return private
        return self.artifact(version, name) if self.has(version, name) else None

    def _private(self, version: Version, name: str) -> Path:
        """Where the workspace keeps a file with texts that the registry does not get."""
        return workspace.home() / "model-texts" / version.run_id / name

    def has(self, version: Version, name: str) -> bool:
        folder = self._entries.local_folder(version)
        if folder:
            return (folder / name).exists()
        return name in [entry.path for entry in self.client.list_artifacts(version.run_id)]

    def _experiment(self) -> str:
        with connection.exclusively(self.uri, EXPERIMENT):
            experiment = self.client.get_experiment_by_name(EXPERIMENT)
            if not experiment:
                root = None if connection.is_server(self.uri) else database.artifact_root().as_uri()
                return str(self.client.create_experiment(EXPERIMENT, root))
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)


def _link_files(source: Path, target: Path) -> None:
    """Unlike `copytree`, it does not pass on the mode of a temporary folder."""
    for file in source.rglob("*"):
        if file.is_file():
            destination = target / file.relative_to(source)
            destination.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(file, destination)
