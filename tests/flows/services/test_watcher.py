import pytest

from finetide.config import load_config
from finetide.flows.services.watcher import Watch
from finetide.tasks import events
from support.databases import TICKETS, execute, make_table, tickets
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


def test_a_database_is_read_once_in_an_interval_or_never(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "emit", lambda *_: None)
    url = f"sqlite:///{tmp_path}/support.db"
    make_table(url, "tickets", TICKETS, [])
    make_table(url, "fixes", "id, topic", [])
    settings = {"data.table": "tickets", "data.corrections_table": "fixes"}
    watch = Watch(load_config(url, settings | {"data.poll_seconds": 1000}), settle_seconds=0)
    assert not watch.look(0)

    make_table(url, "tickets", TICKETS, tickets(5))
    assert [watch.look(now) for now in (900, 2000, 4000)] == [False, True, False]
    make_table(url, "tickets", "id, body, topic", tickets(5)[::-1])
    assert not watch.look(6000)
    execute(url, "INSERT INTO fixes VALUES (1, 'spam')")
    assert watch.look(8000)

    execute(url, "ALTER TABLE fixes RENAME TO away")
    assert [watch.look(now) for now in (10000, 11500)] == [True, False]  # one run, to say why
    execute(url, "ALTER TABLE away RENAME TO fixes")
    assert watch.look(13000)

    never = Watch(load_config(url, settings | {"data.poll_seconds": None}), settle_seconds=0)
    assert never.look(0)  # for its first model
    execute(url, "DELETE FROM tickets WHERE id = 1")
    assert not never.look(10**9)
