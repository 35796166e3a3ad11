from pathlib import Path

import pytest

from finetide.config import Config, load_config
from finetide.config.data import DataConfig
from finetide.errors import UserError
from finetide.flows import credentials, deployments, train_pipeline


def private(server, path):
    return f"{server.url.replace('://', '://user:hunter2@')}/{path}?token=hunter2"


def test_a_deployment_shows_no_secret_and_its_runs_get_them_back(prefect, server):
    def deployed(source):
        deployments.deploy([load_config(source, {"name": "private"})])
        parameters = prefect.read_deployment_by_name("finetide-retrain/private").parameters
        assert "hunter2" not in str(parameters)
        return Config.model_validate(parameters["config"])

    config = deployed(whole := private(server, "a.csv"))
    assert credentials.restored(config).data.source == whole
    config.data.source = f"{server.url}/typed.csv"
    assert credentials.restored(config) == config
    config = deployed(f"{server.url}/a.csv")
    assert credentials.restored(config) == config


def test_so_it_is_with_databases(prefect):
    url = "postgresql://ann:hunter2@127.0.0.1/support?sslmode=require"
    settings = {
        "name": "tables",
        "data.corrections": ["/reviews", f"{url}&password=hunter2"],
        "monitor.table": "recent",
        "predict": {"source": url, "table": "new", "id": "id", "output": url, "output_table": "a"},
    }
    whole = load_config(url, settings)
    deployments.deploy([whole])
    deployed = [one for one in prefect.read_deployments() if one.name == "tables"]
    assert deployed and "hunter2" not in f"{deployed} {whole.shareable()}"

    config = credentials.restored(Config.model_validate(deployed[0].parameters["config"]))
    assert config == whole
    assert config.monitored_texts == DataConfig(source=url, table="recent")
    for deployment in deployed:  # or their schedules would go on in this server
        prefect.delete_deployment(deployment.id)


def test_a_direct_run_shows_none(prefect, server):
    with pytest.raises(UserError, match="HTTP 404"):
        train_pipeline(load_config(private(server, "gone.csv"), {"name": "direct"}))
    [run] = [run for run in prefect.read_flow_runs() if run.name == "run direct"]
    assert "gone.csv" in str(run.parameters) and "hunter2" not in run.model_dump_json()


def test_init_keeps_them_to_its_user_and_errors_have_none(
    cli, server, inbox, toy, tmp_path, home, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    server.pages |= {"/rows.csv": inbox.read_bytes(), "/broken.csv": b"id,text\n1,a,b\n"}
    assert cli("init", private(server, "rows.csv"))[0] == cli("init", inbox)[0] == 0
    modes = [path.stat().st_mode & 0o777 for path in (Path("rows.yaml"), home, Path("inbox.yaml"))]
    assert modes == [0o600, 0o700, inbox.stat().st_mode & 0o777]
    status, _, message = cli("score", toy, "--input", private(server, "broken.csv"))
    assert status == 2 and "broken.csv" in message and "hunter2" not in message
