"""A team's MLflow server, which gets users' texts only if they say so."""

from pathlib import Path

import pytest

from finetide.inference import Predictor
from finetide.registry import connection
from finetide.registry.versions import Registry
from support.servers import free_port, mlflow_server
from support.toys import messages, write_csv

PRIVATE = "ba cash prize winner offer zoster"  # labelled wrongly, so that the report quotes it


@pytest.fixture(scope="module")
def team_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with mlflow_server(folder) as url:
        yield folder, url


@pytest.fixture
def team(team_server, monkeypatch):
    """The folder of the server that the environment points to."""
    folder, url = team_server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    return folder


def files_that_quote(folder):
    return {f.name for f in folder.rglob("*") if f.is_file() and b"zoster" in f.read_bytes()}


@pytest.mark.slow
@pytest.mark.xdist_group("team")
def test_texts_stay_in_the_workspace_until_they_are_shared(team, run, cli, tmp_path, monkeypatch):
    path = write_csv(tmp_path / "rows.csv", [*messages(150), (PRIVATE, "ham")])
    result = run(path, train__recipe="ridge")
    assert files_that_quote(team) == set()
    assert "zoster" in Path(result.model.report).read_text()
    assert Predictor("toy").predict(PRIVATE, explain=True)[0]["similar"]

    def as_a_colleague():
        with monkeypatch.context() as patch:
            patch.setenv("FINETIDE_HOME", str(tmp_path / "colleague"))
            return cli("count", "toy", "--input", path)

    status, _, message = as_a_colleague()
    assert status == 2 and "data.share_texts=true" in message

    run(path, train__recipe="ridge", data__share_texts=True)
    assert files_that_quote(team) == {"sample.arrow", "report.html", "report.json"}
    assert as_a_colleague()[0] == 0


@pytest.mark.slow
@pytest.mark.xdist_group("team")
def test_colleagues_share_a_version_and_a_lock_that_was_left_is_broken(
    team, run, inbox, tmp_path, monkeypatch
):
    run(inbox, name="ours")
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "colleague"))
    assert run(inbox, name="ours").steps["register"] == "cached"
    assert Predictor("ours").predict("cash prize")[0]["label"] == "spam"

    monkeypatch.setattr(connection, "_LOCK_SECONDS", 1)
    client = Registry().client
    before = {model.name for model in client.search_registered_models()}
    client.create_registered_model("finetide-lock-ours")  # as a killed run leaves it
    assert run(inbox, name="ours", train__learning_rate=1e-9).gate.verdict == "worse"
    names = {model.name for model in client.search_registered_models()}
    assert names == before <= {"ours", "toy"}


def test_a_server_that_is_away_is_named(cli, monkeypatch):
    url = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    status, _, message = cli("models", "list")
    assert status == 1 and f"MLflow server at {url}" in message
