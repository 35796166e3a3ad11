import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from finetide.registry.versions import Registry


def test_ctrl_c_while_the_registry_is_made_leaves_no_half_of_one(home, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.store.db.utils._upgrade_db", Mock(side_effect=KeyboardInterrupt))
        Registry()
    assert [path.stat().st_size for path in home.glob("*.db")] == [0]


def test_a_half_made_registry_with_nothing_in_it_is_made_again(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "mlflow.db")) as connection:
        connection.execute("CREATE TABLE experiments (name)")
    assert Registry().names() == []
