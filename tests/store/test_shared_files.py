import os
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from finetide.store import empty_databases, sharing
from finetide.store.store import Step, Store

WEIGHTS = b"w" * 64


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr(sharing, "LARGE_BYTES", len(WEIGHTS))


def stored_weights(store, step, **settings):
    def build(folder):
        (folder / "weights").write_bytes(WEIGHTS)

    return store.folder(store.run(Step(step, 1, build, settings=settings))) / "weights"


def test_equal_weights_are_kept_once():
    store = Store()
    base = stored_weights(store, "base")
    first = stored_weights(store, "train", rows=1)
    second = stored_weights(Store(), "train", rows=2)
    assert base.samefile(first) and base.samefile(second)


def test_weights_are_read_once_until_they_change_and_damaged_ones_are_not_shared(monkeypatch):
    store = Store()
    first = stored_weights(store, "train", rows=1)
    read = Mock(wraps=sharing.digest_of_file)
    monkeypatch.setattr(sharing, "digest_of_file", read)
    assert stored_weights(store, "train", rows=1) == first
    read.assert_not_called()

    first.write_bytes(WEIGHTS.upper())
    os.utime(first, (0, 0))
    assert stored_weights(store, "train", rows=2).read_bytes() == WEIGHTS
    assert stored_weights(store, "train", rows=1).read_bytes() == WEIGHTS


def test_weights_are_copied_where_there_are_no_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", Mock(side_effect=OSError))
    sharing.link_or_copy(stored_weights(Store(), "base"), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == WEIGHTS


def test_a_new_database_is_migrated_once_and_again_if_the_copy_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(empty_databases, "_cache", lambda: tmp_path / "cache")
    migrated = []

    def create(name):
        def migrate():
            migrated.append(name)
            with closing(sqlite3.connect(tmp_path / name)) as database:
                database.execute("CREATE TABLE runs (name)")

        empty_databases.create_database(tmp_path / name, "mlflow", migrate)
        with closing(sqlite3.connect(tmp_path / name)) as database, database:
            assert database.execute("SELECT * FROM runs").fetchall() == []
            database.execute("INSERT INTO runs VALUES (?)", [name])

    create("first")
    create("second")
    [copy] = (tmp_path / "cache").iterdir()
    copy.write_bytes(b"damaged")
    create("third")
    assert migrated == ["first", "third"]
