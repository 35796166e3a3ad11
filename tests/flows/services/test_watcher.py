import pytest

from finetide.config import load_config
from finetide.flows.services.watcher import Watch
from finetide.tasks import events
from support.toys import messages, write_csv


def test_the_watcher_waits_for_rest_and_remembers_across_a_restart(
    run, prefect, tmp_path, monkeypatch
):
    folder = write_csv(tmp_path / "in/a.csv", messages(300)).parent
    run(folder)
    watch = Watch(load_config(folder, {"name": "toy"}), settle_seconds=5)
    assert [watch.look(now) for now in (0, 4, 5, 20)] == [False, False, True, False]
    for name in ("~$a.xlsx", ".~lock.a.csv#", "b.csv.part", ".b.csv.swp"):
        (folder / name).write_text("not data")
    assert [watch.look(now) for now in (30, 40)] == [False, False]
    for now in (50, 53, 56):  # a burst
        write_csv(folder / f"{now}.csv", messages(5))
        assert not watch.look(now)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(events, "emit", lambda *_: 1 / 0)
        watch.look(61)
    assert [watch.look(now) for now in (62, 70)] == [True, False]

    restarted = Watch(watch.config, settle_seconds=0)
    restarted.recall()
    assert not restarted.look(0)
    (folder / "50.csv").unlink()
    assert restarted.look(1)
