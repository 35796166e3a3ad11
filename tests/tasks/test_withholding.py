"""The tests' Prefect server keeps its database outside each test's workspace, as a team's does."""

import uuid

import pytest

from finetide.errors import UserError
from support.cluster import Api
from support.servers import prefect_auth, until
from support.toys import messages, write_csv

PRIVATE = "Ms O'Hara's 'gout': bad"


@pytest.fixture
def told(prefect_url):
    """All that the server holds of a model's run, once it has the run's last log line."""
    api = Api(prefect_url.removesuffix("/api"), prefect_auth())

    def told(name):
        [run] = api.post("flow_runs/filter", flow_runs={"name": {"any_": [f"run {name}"]}})
        its = {"flow_run_id": {"any_": [run["id"]]}}

        def logs():
            return api.post("logs/filter", logs=its)

        def tasks():
            return api.post("task_runs/filter", task_runs=its)

        until(
            lambda: any("Finished" in one["message"] and not one["task_run_id"] for one in logs())
        )
        until(lambda: any(task["state_type"] == "FAILED" for task in tasks()))
        related = {"related": {"id": [f"prefect.flow-run.{run['id']}"]}}
        events = api.post("events/filter", filter=related)
        return str([run, logs(), tasks(), events, api.post("artifacts/filter", artifacts=its)])

    return told


@pytest.mark.parametrize("share", [False, True])
def test_a_bad_row_is_quoted_to_the_user_and_only_named_to_the_server(
    run, prefect_url, told, tmp_path, home, share
):
    source = tmp_path / "notes.csv"
    source.write_text(write_csv(source, messages(40)).read_text() + f"{PRIVATE},ham,more\n" * 3)
    name, settings = uuid.uuid4().hex, {"data__share_texts": True} if share else {}
    with pytest.raises(UserError, match="gout"):
        run(source, name=name, **settings)
    held = told(name)
    assert "notes.csv, line 42" in held and "max_bad_rows" in held
    assert [word in held for word in ("Hara", "gout")] == [share] * 2
    if not share:
        assert "data.share_texts" in held and str(log := home / "logs/withheld.log") in held
        assert "gout" in log.read_text()


def test_neither_a_warning_nor_a_librarys_error_brings_a_text_there(
    run, prefect_url, told, tmp_path, monkeypatch, caplog
):
    def broken(*arguments):
        raise ValueError(f"cannot take {PRIVATE.replace(chr(39), '')}")

    monkeypatch.setattr("finetide.tasks.context.DIRECT_DELAYS", [0])
    monkeypatch.setattr("finetide.registry.versions.Registry.add", broken)
    rows = [(PRIVATE, "ham"), (PRIVATE, "spam"), *messages(400)]
    with pytest.raises(ValueError, match="gout"):
        run(write_csv(tmp_path / "notes.csv", rows), name=(name := uuid.uuid4().hex))
    assert PRIVATE in caplog.text
    held = told(name)
    assert "ValueError" in held and "such as" in held and "gout" not in held


def test_a_table_whose_header_is_a_row_is_not_shown(run, prefect_url, told, tmp_path):
    source = write_csv(tmp_path / "notes.csv", messages(40))
    source.write_text(source.read_text().replace("text,", "gout,", 1))
    with pytest.raises(UserError, match="gout"):
        run(source, name=(name := uuid.uuid4().hex), data__text="body")
    assert "gout" not in told(name)
