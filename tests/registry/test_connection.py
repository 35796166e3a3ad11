import sqlite3
import subprocess
from contextlib import closing
from unittest.mock import Mock

import pytest

from finetide.errors import UserError
from finetide.registry import connection
from finetide.registry.versions import Registry


def test_ctrl_c_while_the_registry_is_made_leaves_no_half_of_one(home, tmp_path, monkeypatch):
    monkeypatch.setattr("finetide.store.empty_databases._cache", lambda: tmp_path)  # it has no copy
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.store.db.utils._upgrade_db", Mock(side_effect=KeyboardInterrupt))
        connection.connect(connection.workspace_uri())
    assert [path.stat().st_size for path in home.glob("*.db")] == [0]


def test_a_half_made_registry_with_nothing_in_it_is_made_again(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "mlflow.db")) as connection:
        connection.execute("CREATE TABLE experiments (name)")
    assert Registry().names() == []
    assert Registry().client.search_registered_models() == []


@pytest.mark.parametrize("content", [None, b"", b"x" * 5000, "torn"])
def test_a_lost_registry_is_named_and_its_backup_restores_it(cli, registry, home, content):
    with connection.exclusively(registry.uri, "m"):
        registry.client.create_registered_model("m", {"finetide.format": "1"})
    (home / "models/run/artifacts").mkdir(parents=True)
    whole = (path := home / "mlflow.db").read_bytes()
    path.unlink()
    if content is not None:
        path.write_bytes(whole[: len(whole) // 2] if content == "torn" else content)
    connection.connect.cache_clear()
    status, _, message = cli("models", "list")
    assert status == 2 and ("is damaged" if content else "holds models") in message
    subprocess.run(message.rpartition(": ")[2], shell=True, check=True)
    assert Registry().names() == ["m"]


@pytest.mark.parametrize(
    ("variable", "uri", "name"),
    [("TRACKING", "databricks", "Databricks"), ("REGISTRY", "azureml://team", "Azure ML")],
)
def test_a_registry_that_cannot_work_is_refused_by_name(monkeypatch, variable, uri, name):
    monkeypatch.setenv(f"MLFLOW_{variable}_URI", uri)
    with pytest.raises(UserError, match=name):
        Registry().names()
