"""The deployment that the manual recommends to a team."""

import subprocess

import pytest

from finetide.inference import Predictor
from finetide.registry.retention import prune_versions
from finetide.registry.versions import Registry
from finetide.store.store import Store
from support.cluster import Cluster
from support.servers import FINETIDE, mlflow_server, until


@pytest.mark.slow
def test_both_servers_on_postgresql_with_models_in_a_bucket_and_a_source_with_a_token(
    postgresql, s3, server, inbox, toy, tmp_path, monkeypatch
):
    server.pages["/rows.csv"] = lambda request: request.answer(
        inbox.read_bytes(), 200 if request.path.endswith("?token=hunter2") else 403
    )
    (config := tmp_path / "team.yaml").write_text(
        f"name: team\ndata: {{source: '{server.url}/rows.csv?token=hunter2'}}\n"
        f"model: {{checkpoint: {toy}}}\ntrain: {{recipe: ridge}}"
    )
    with mlflow_server(tmp_path, f"postgresql://{postgresql}/mlflow", f"{s3}/models") as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        database = f"postgresql+asyncpg://{postgresql}/prefect"
        settings = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": database, "FINETIDE_STORE": s3}
        cluster = Cluster(tmp_path, settings)
        try:
            cluster.start_server()
            subprocess.run([*FINETIDE, "deploy", config], env=cluster.env("laptop"), check=True)
            for pool in ("cpu", "gpu"):
                cluster.start_worker(pool, pool)
            cluster.api.start("team")
            [run] = until(lambda: cluster.api.ended("team"), 400, pause=1)
        finally:
            cluster.close()
        assert run["state_name"] == "Completed" and "hunter2" not in str(run)
        assert not list(tmp_path.glob("server/**/prefect.db"))
        assert Predictor("team").predict("cash prize")[0]["label"] == "spam"
        registry = Registry()
        assert prune_versions(registry, Store(), "team", keep=1) == {}
        registry.prune(version := registry.get("team"))
        assert registry.model_bytes(version) == 0 and len(registry.rows(version)) == 400
