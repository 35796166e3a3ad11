import http.server
import json
import re
import resource
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import Mock, patch

import pytest

from finetide.errors import Unavailable
from support.servers import FINETIDE, free_port
from support.toys import save_toy_classifier


def test_help_imports_no_heavy_library():
    shown = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "finetide", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "quickstart" in shown.stdout and "typer" in imported
    assert not imported & {"torch", "prefect", "mlflow", "pydantic", "numpy", "pyarrow"}


@pytest.mark.quick
def test_quickstart_falls_back_to_the_sample_and_run_does_not(run, cli, toy, monkeypatch, prefect):
    monkeypatch.setattr("finetide.tasks.context.DIRECT_DELAYS", [0.01])
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", f"http://127.0.0.1:{free_port()}")
    status, output, notices = cli("quickstart", "--model", toy, "--set=train.epochs=1", "--json")
    assert (status, json.loads(output)["model"]["name"]) == (0, "sample-tickets")
    assert "bundled sample-tickets instead" in notices
    status, output, notices = cli("run", "mrpc", "--model", toy)
    assert (status, output) == (1, "") and "cannot be reached" in notices


@pytest.mark.slow
def test_a_first_run_is_quiet_and_says_what_is_next(prefect, registry, inbox, toy):
    arguments = ["run", inbox, "--model", toy, "--set=train.learning_rate=5e-3"]
    shown = subprocess.run([*FINETIDE, *arguments], capture_output=True, text=True, check=True)
    assert shown.stdout.endswith('finetide predict inbox "Some text."\n')
    assert [line for line in shown.stderr.splitlines() if not line.startswith("Training ")] == []


def test_a_download_that_fails_twice_succeeds(run, prefect, inbox, monkeypatch):
    monkeypatch.setattr("finetide.tasks.context.DIRECT_DELAYS", [0.01] * 3)
    content, faults = inbox.read_bytes(), ["cut off", "busy"]

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fault = faults.pop() if faults else None
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:500] if fault == "cut off" else content)

    with http.server.HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = run(f"http://127.0.0.1:{server.server_port}/inbox.csv")
        server.shutdown()
    assert not faults and sum(result.rows.values()) == 400


@pytest.mark.slow
def test_show_gives_the_lineage_and_pruning_leaves_the_model(run, cli, inbox, toy, monkeypatch):
    result = run(inbox)
    shown = json.loads(cli("models", "show", "toy", "--json")[1])
    assert (shown["flow_run_id"], shown["data"]["rows"]) == (result.flow_run_id, result.rows)
    assert (shown["base"]["checkpoint"], shown["config"]["train"]["learning_rate"]) == (
        str(toy),
        5e-3,
    )
    assert "torch" in shown["libraries"]
    assert result.flow_run_id in cli("models", "show", "toy", "--verbose")[1]
    assert "champion" in cli("models", "list")[1] and "tokenize" in cli("cache", "list")[1]

    assert json.loads(cli("cache", "prune", "--days=0", "--json")[1])["outputs"] == 0
    monkeypatch.setattr("finetide.store.pruning.RECENT_SECONDS", 0)
    assert json.loads(cli("cache", "prune", "--days=0", "--json")[1])["outputs"] == 9
    assert json.loads(cli("cache", "list", "--json")[1]) == []
    assert "spam" in cli("predict", "toy", "cash prize")[1]


def test_a_server_that_cannot_start_on_a_full_disk_is_explained_by_the_disk(
    cli, home, monkeypatch, prefect
):
    home.mkdir()
    silence = Unavailable("A server did not start.")
    monkeypatch.setattr("finetide.flows.train_pipeline", Mock(side_effect=silence))
    assert cli("run", "sample") == (1, "", f"Error: {silence}\n")
    monkeypatch.setattr("shutil.disk_usage", lambda path: Mock(free=4096))
    assert cli("run", "sample")[2].startswith("Error: The disk is full.")


def test_the_summary_names_the_positive_class_a_repeat_and_a_way_round_the_gate(
    run, cli, inbox, toy
):
    arguments = ["run", inbox, "--model", toy, "--set=train.learning_rate=5e-3"]
    arguments += ["--set=train.epochs=3", "--verbose"]
    first = cli(*arguments)[1]
    assert "are about 'spam'" in first and "Promoted: " in first and "promote " not in first
    again = cli(*arguments, "--set=data.positive_label=ham")[1]
    assert "are about 'ham'" in again and "Nothing has changed" in again
    assert "finetide models promote inbox 2" in cli(*arguments, "--set=train.learning_rate=1e-9")[1]
    assert cli("models", "promote", "inbox")[0] == 2
    assert cli("models", "promote", "inbox@2")[1] == "inbox@2 is the champion.\n"
    assert "Did you mean 'inbox'?" in cli("predict", "inboxq", "ba")[2]


def test_a_flag_shows_no_type_in_the_help(cli):
    for command in (["--help"], ["run", "--help"], ["models", "prune", "--help"]):
        assert "--help" in (shown := cli(*command)[1]) and "<bool>" not in shown


@contextmanager
def files_limited_to(size):
    """As `ulimit -f` does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep the cut bytecode of a module that is first imported meanwhile.
        with patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_write_that_fails_says_what_was_done(cli, registry, home, inbox, tmp_path):
    models = [save_toy_classifier(tmp_path / f"{n}", initializer_range=n / 10) for n in (1, 2, 3)]
    for model in models[:2]:
        cli("models", "import", model, "--name=toy")
    (output := tmp_path / "answers.csv").write_text("earlier")
    for arguments, outcome in (
        (["models", "promote", "toy@2"], "The champion has not changed."),
        (["models", "import", models[2], "--name=toy"], "No version was added."),
        (["predict", "toy", "--input", inbox, "--output", output], "answers.csv is as it was."),
    ):
        with files_limited_to(4096):
            status, _, said = cli(*arguments)
        assert status == 1 and "Traceback" not in said
        assert re.fullmatch(f"Error: A write failed: .*{outcome}", said.splitlines()[-1])
    assert [version.aliases for version in registry.versions("toy")] == [["champion"], []]
    assert output.read_text() == "earlier"
    with files_limited_to((home / "mlflow.db").stat().st_size - 1):  # only the backup fails
        status, printed, said = cli("models", "promote", "toy@2")
    assert (status, printed) == (0, "toy@2 is the champion.\n") and "was not backed up" in said
