"""`finetide up` as a user runs it: one day in its life."""

import json
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import psutil
import pytest
import yaml

from finetide.flows import server
from finetide.system.processes import running
from support.cluster import Api
from support.servers import FINETIDE, browser_page, free_port, until
from support.toys import messages, write_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("up")]


def test_up(toy, registry, home, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_HOME")
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "2")
    folder = tmp_path / "labels"
    config = tmp_path / "inbox.yaml"
    log = tmp_path / "up.log"
    write_csv(folder / "first.csv", messages(400))
    settings = {"model": {"checkpoint": str(toy)}, "train": {"recipe": "ridge"}}
    serving = free_port()
    settings["serve"] = {"port": serving, "log": "asked"}
    settings["monitor"] = {"schedule": "0 0 29 2 *"}
    config.write_text(yaml.safe_dump({"name": "inbox", "data": {"source": "labels"}, **settings}))
    port = free_port((0, 1))
    api = Api(f"http://127.0.0.1:{port}")

    def ended(count):
        return until(lambda: api.ended("inbox")[count - 1 :], 240, pause=1)[0]

    with (
        log.open("w") as output,
        running(
            [*FINETIDE, "up", config, f"--port={port}"], 60, stdout=output, stderr=output
        ) as up,
    ):
        until(lambda: "Ready" in log.read_text())
        models = f"http://127.0.0.1:{port + 1}/api/2.0/mlflow/registered-models/search"
        assert httpx.post(f"{api.url}/api/flow_runs/filter").status_code == 401
        assert httpx.get(models).status_code == 401
        secret = (home / "secret").read_text().strip()
        api.http.auth = "finetide", secret
        assert httpx.get(models, headers={"Authorization": f"Bearer {secret}"}).is_success
        prefect_link, mlflow_link = re.findall(r"UI: +(\S+)", log.read_text())
        first = ended(1)
        assert first["state_name"] == "Completed" and registry.champion("inbox").version == 1
        assert registry.record(registry.champion("inbox")).spec.kind == "ridge"
        [training] = api.runs("gpu")
        assert (training["work_pool_name"], training["state_name"]) == ("gpu", "Completed")
        question = {"url": f"http://127.0.0.1:{serving}/predict", "json": {"texts": ["ba cash"]}}
        assert until(lambda: httpx.post(**question).json())["version"] == 1
        assert "ba cash" in (tmp_path / "asked/requests.jsonl").read_text()
        monitor = api.get("deployments/name/finetide-monitor/inbox")["id"]
        check = api.post(f"deployments/{monitor}/create_flow_run", state={"type": "SCHEDULED"})
        assert "too few rows" in ended(2)["state"]["message"] and ended(2)["id"] == check["id"]

        # A burst with a bad file in it is one run, which fails; the watcher was killed meanwhile.
        next(p for p in up.descendants() if "watch" in p.cmdline()).kill()
        for number in range(3):
            write_csv(folder / f"more-{number}.csv", messages(20, seed=number + 1))
        write_csv(folder / "bad.csv", [("ba be", "ham"), ("be bi", "")])
        assert "left out" not in ended(3)["state"]["message"]  # this server is the workspace's
        assert "bad.csv, line 3" in ended(3)["state"]["message"]
        its = {"flow_run_id": {"any_": [ended(3)["id"]]}}
        assert first["name"] == "retrain inbox"
        assert [version.aliases for version in registry.versions("inbox")] == [["champion"]]

        write_csv(folder / "bad.csv", [("ba be", "ham"), ("be bi", "ham")])
        assert ended(4)["state_name"] == "Completed" and len(registry.versions("inbox")) == 2
        logs = str(api.post("logs/filter", logs=its))  # by now the failed run has sent them all
        assert logs.count("bad.csv, line 3") == 1 and "Traceback" not in logs

        until(lambda: "inbox: Completed. Version 2 is new." in log.read_text())
        for news in (
            "inbox: Running.",
            "Version 1 is new. inbox@1 gets ",
            "inbox: Failed. Found 1 bad",
        ):
            assert news in log.read_text()
        assert "Scheduled" not in log.read_text()

        direct = json.loads(subprocess.check_output([*FINETIDE, "run", config, "--json"]))
        assert api.get(f"flow_runs/{direct['flow_run_id']}")["name"] == "run inbox"
        assert set(direct["steps"].values()) == {"cached"}
        tuning = ["--name=tuned", "--set=train.recipe=adaptive", "--set=train.epochs=1", "--json"]
        tuned = json.loads(subprocess.check_output([*FINETIDE, "run", config, *tuning]))

        with browser_page() as page:
            page.goto(api.url)
            page.get_by_text("This server needs its secret").wait_for()
            page.goto(mlflow_link)
            page.get_by_role("link", name="inbox").first.wait_for(timeout=60_000)
            page.context.clear_cookies()
            page.goto(prefect_link)
            page.get_by_role("link", name="Deployments").first.click(timeout=60_000)
            page.get_by_text("finetide-retrain").first.wait_for(timeout=60_000)
            assert secret not in page.url
            page.goto(f"{api.url}/v2/runs/flow-run/{first['id']}?tab=Artifacts")
            for what in ("validation", "metrics", "candidates", "verdict", "model"):
                page.get_by_text(f"inbox-{what}").first.wait_for(timeout=60_000)
            page.goto(f"{api.url}/v2/runs/flow-run/{tuned['flow_run_id']}?tab=Artifacts")
            page.get_by_text("tuned-plots").first.click(timeout=60_000)
            plot = page.get_by_alt_text("Loss and validation metric").first
            until(lambda: plot.evaluate("image => image.naturalWidth"))
            [progress] = api.post(
                "artifacts/latest/filter", artifacts={"key": {"any_": ["inbox-training-progress"]}}
            )
            assert api.get(f"artifacts/{progress['latest_id']}")["data"] == 100
            [verdict] = api.post(
                "artifacts/latest/filter", artifacts={"key": {"any_": ["inbox-verdict"]}}
            )
            page.goto(re.search(r"report\]\((.*?)\)", verdict["data"])[1])
            page.locator("#headline").wait_for(timeout=60_000)
            page.goto(f"http://127.0.0.1:{port + 1}/#/models/inbox/versions/1")
            page.get_by_text("finetide.flow_run_id").first.wait_for(timeout=60_000)

        assert len(api.runs("inbox")) == 4
        processes = up.descendants()
        assert not [p for p in processes if secret in str(p.as_dict(["cmdline"]))]
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(90) == 0
        assert [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_with_the_users_own_prefect_only_finetides_old_runs_go(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "me:secret")
    port, log = free_port((0, 1)), tmp_path / "up.log"
    api = Api(f"http://127.0.0.1:{port}", auth=("me", "secret"))
    (config := tmp_path / "inbox.yaml").write_text("name: inbox\ndata: {source: labels}")
    (tmp_path / "labels").mkdir()

    def add_run(name, flow):
        flow_id = api.post("flows/", name=flow)["id"]
        run = api.post("flow_runs/", name=name, flow_id=flow_id, state={"type": "COMPLETED"})["id"]
        api.post("artifacts/", key=name, type="markdown", data="Done.", flow_run_id=run)

    def left():
        runs, artifacts = api.post("flow_runs/filter"), api.post("artifacts/filter")
        return sorted([run["name"] for run in runs] + [one["key"] for one in artifacts])

    (tmp_path / "prefect").mkdir()
    with running([sys.executable, *server.COMMAND, "127.0.0.1", str(port)]):
        until(lambda: api.http.get("health").is_success, 300)
        add_run("theirs", "payroll")
        add_run("old", "finetide-run")
        add_run("recent", "finetide-run")
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as database, database:
        for name, days in {"theirs": 200, "old": 100, "recent": 80}.items():
            backdate = "UPDATE flow_run SET end_time = datetime('now', ?) WHERE name = ?"
            database.execute(backdate, (f"-{days} days", name))

    command = [*FINETIDE, "up", config, f"--port={port}"]
    with log.open("w") as output, running(command, 60, stdout=output, stderr=output):
        until(lambda: "Ready" in log.read_text(), 300)
        assert httpx.post(f"{api.url}/api/flow_runs/filter").status_code == 401
        until(lambda: "old" not in left())
        assert left() == ["recent", "recent", "theirs", "theirs"]
