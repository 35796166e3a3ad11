"""The workspace's database, read without MLflow, says what MLflow says."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

from finetide.registry.catalog import Catalog
from finetide.registry.database import EXPERIMENT, artifact_root
from finetide.registry.entries import MADE_BY_FINETIDE, MlflowEntries, WorkspaceEntries, entries_at


def add_versions(client, name, count):
    experiment = client.create_experiment(EXPERIMENT, artifact_root().as_uri())
    client.create_registered_model(name, {MADE_BY_FINETIDE: "1"})
    for number in range(1, count + 1):
        run = client.create_run(experiment).info
        client.log_text(run.run_id, str(number), "model/model/number.txt")
        tags = {"finetide.digest": f"digest {number}"}
        client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags)


def all_that_is_said(entries):
    said = [sorted(entries.names()), entries.model("absent"), entries.model("PRÜFUNG")]
    for name in ("prüfung", "theirs"):
        model = entries.model(name)
        versions = sorted(entries.versions(name, model), key=lambda version: version.version)
        said.append([model, *map(asdict, versions), *map(entries.local_folder, versions)])
    return said


def test_both_ways_of_reading_agree_after_every_kind_of_change(registry):
    client = registry.client
    add_versions(client, "prüfung", 3)
    client.create_registered_model("theirs")
    changes = [
        (client.set_registered_model_alias, "champion", "1"),
        (client.set_registered_model_alias, "champion", "2"),
        (client.set_registered_model_alias, "staging", "2"),
        (client.set_registered_model_tag, "note", "1"),
        (client.set_model_version_tag, "3", "note", "x" * 3000),
        (client.delete_model_version_tag, "3", "note"),
        (client.delete_model_version, "2"),
    ]

    before = None
    for change, *arguments in changes:
        change("prüfung", *arguments)
        said = all_that_is_said(WorkspaceEntries())
        assert said == all_that_is_said(MlflowEntries(registry.uri)) != before
        before = said


def test_a_copied_workspace_answers_from_its_own_files_and_so_does_mlflow(
    registry, home, tmp_path, monkeypatch
):
    add_versions(registry.client, "m", 1)
    copy = shutil.copytree(home, tmp_path / "100% a copy")
    monkeypatch.setenv("FINETIDE_HOME", str(copy))

    folder = Catalog().model_folder(Catalog().get("m@1"))
    assert folder.is_relative_to(copy) and (folder / "number.txt").read_text() == "1"
    with closing(sqlite3.connect(copy / "mlflow.db")) as connection:
        [[address]] = connection.execute("SELECT artifact_uri FROM runs")
    assert address.startswith(copy.as_uri())


def test_models_that_are_kept_elsewhere_are_not_looked_for_in_the_workspace(
    registry, empty_database, monkeypatch
):
    assert isinstance(entries_at(registry.uri), WorkspaceEntries)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{empty_database}")
    assert isinstance(entries_at(registry.uri), MlflowEntries)
