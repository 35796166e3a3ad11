import errno
import json
import os
import time
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from finetide.errors import UserError
from finetide.store import pruning
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Step, Store
from finetide.system import workspace

IN_A_BUCKET = [pytest.mark.slow, pytest.mark.xdist_group("bucket")]


def writing(content, name="demo", **settings):
    return Step(name, 1, lambda folder: (folder / "out").write_text(content), settings=settings)


def content(store, ref):
    return (store.folder(ref) / "out").read_text()


@pytest.fixture(params=["local", pytest.param("s3", marks=IN_A_BUCKET)])
def store(request):
    return Store(request.getfixturevalue("s3") if request.param == "s3" else None)


def test_a_step_is_built_once_for_its_settings(store):
    first = store.run(writing("first"))
    assert store.builds == 1
    assert store.run(writing("second")) == first and store.builds == 1
    assert content(store, store.run(writing("third", size=2))) == "third"


def test_a_loser_adopts_the_winner_and_leaves_nothing(store):
    winner = store.put(writing("winner"))
    assert store.put(writing("loser")) == winner
    left = [path.removeprefix(f"{store.root}/") for path in store.fs.find(store.root)]
    assert left == [f"{winner.path}/out", f"demo/{winner.key}/manifest.json"]


def test_a_failed_attempt_commits_nothing(store):
    def fail(folder):
        (folder / "out").write_text("half")
        raise OSError("broken")

    with pytest.raises(OSError, match="broken"):
        store.run(Step("demo", 1, fail))
    assert content(store, store.run(writing("whole"))) == "whole"


@pytest.mark.parametrize("damage", ["deleted", "truncated", "manifest"])
def test_damaged_output_is_rebuilt_with_a_warning(store, damage, caplog):
    ref = store.run(writing("first"))
    path = f"{store.root}/{ref.path}/out"
    if damage == "deleted":
        store.fs.rm(path)
    else:
        store.fs.pipe(
            path if damage == "truncated" else f"{store.root}/demo/{ref.key}/manifest.json", b"{"
        )
    again = store.run(writing("again"))
    assert (content(store, again), store.builds) == ("again", 2)
    assert "damaged or missing" in caplog.text


def test_a_change_of_the_same_size_is_noticed():
    store = Store()
    ref = store.run(writing("first"))
    (store.folder(ref) / "out").write_text("firsT")
    assert store.find("demo", ref.key) is None


@pytest.mark.slow
def test_another_machine_reads_the_output_through_the_bucket(s3, tmp_path, monkeypatch):
    ref = Store(s3).run(writing("shared"))
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "elsewhere"))
    assert content(Store(s3), ref) == "shared"
    assert [entry.step for entry in pruning.outputs(Store(s3))] == ["demo"]


def test_a_newer_format_is_refused_and_left_alone():
    store = Store()
    ref = store.run(writing("first"))
    manifest = store.folder(ref).parent / "manifest.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="newer finetide"):
        store.run(writing("first"))
    assert manifest.exists()


def test_two_checkpoints_are_kept_and_a_damaged_one_is_passed_over():
    store = Store()
    checkpoints = StoredCheckpoints(store, "a" * 64)
    for step in (5, 10, 100):
        checkpoints.save(step, writing(str(step)).build)
    assert len(store.children("checkpoint")) == 2
    (checkpoints.latest() / "out").write_text("")
    assert (StoredCheckpoints(store, "a" * 64).latest() / "out").read_text() == "10"
    assert StoredCheckpoints(store, "b" * 64).latest() is None


def test_training_goes_on_without_a_checkpoint_unless_the_disk_is_full(caplog):
    checkpoints = StoredCheckpoints(Store(), "a" * 64)
    checkpoints.save(5, writing("5").build)
    checkpoints.save(10, Mock(side_effect=ConnectionError("the store is away")))
    assert "training goes on: the store is away" in caplog.text
    assert (checkpoints.latest() / "out").read_text() == "5"
    with pytest.raises(OSError, match="full"):
        checkpoints.save(15, Mock(side_effect=OSError(errno.ENOSPC, "full")))


def age(path, days):
    for file in (path, *path.rglob("*")):
        os.utime(file, (time.time() - days * 86400,) * 2)


def test_pruning_spares_what_is_recent_used_again_or_records_a_choice():
    store = Store()
    old, used, choice = (
        store.run(step) for step in (writing("a"), writing("b", n=1), writing("c", "revision"))
    )
    (store.local_root / "notes").mkdir()
    (store.local_root / "notes" / "mine.txt").write_text("not finetide's")
    age(store.local_root, 30)
    store.find("demo", used.key)
    assert [entry.key for entry in pruning.prune(store, days=0)] == [old.key]
    assert store.children("demo") == [used.key]
    assert content(store, choice) == "c"
    assert store.children("notes") == ["mine.txt"]


def test_pruning_spares_a_long_running_attempt_and_its_inputs(monkeypatch):
    store = Store()
    store.run(writing("input"))
    running = store.put(writing("output", "train"))
    age(store.local_root, 30)
    with workspace.lock(running.key):
        assert pruning.prune(store, days=0) == []
    long_ago = time.time() - 30 * 86400
    with ExitStack() as waiting:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: long_ago)
            waiting.enter_context(pruning.protecting_inputs())
        assert pruning.prune(store, days=0) == []
    assert len(pruning.prune(store, days=0)) == 2


def test_pruning_leaves_foreign_files_whose_names_look_like_its_own():
    store = Store()
    ours, digest = store.put(writing("old")), "0" * 64
    names = [f"blobs/{digest}", f"train/{digest}/manifest.json", f"demo/{ours.key}/notes.txt"]
    for name in names:
        store.fs.pipe_file(f"{store.root}/{name}", b"mine")
    age(store.local_root, 30)
    assert [entry.key for entry in pruning.prune(store, days=0)] == [ours.key]
    assert store.fs.find(store.root) == sorted(f"{store.root}/{name}" for name in names)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_store_outside_the_workspace_is_its_owners_alone(is_there, tmp_path, monkeypatch):
    folder = tmp_path / "elsewhere"
    if is_there:
        folder.mkdir()
        folder.chmod(0o755)
    monkeypatch.setenv("FINETIDE_STORE", str(folder))
    Store().run(writing("a text"))
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_folder_for_everyone_is_neither_closed_nor_used(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    folder.chmod(0o1777)
    with pytest.raises(UserError, match="name a new folder in it"):
        Store(str(folder))
    assert folder.stat().st_mode & 0o7777 == 0o1777
