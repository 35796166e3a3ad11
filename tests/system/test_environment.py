import os

from finetide.system import environment


def test_relative_paths_are_anchored_and_addresses_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {
        "FINETIDE_HOME": ("work", f"{tmp_path}/work"),
        "FINETIDE_STORE": ("s3://bucket/a", "s3://bucket/a"),
        "MLFLOW_TRACKING_URI": ("sqlite:///team.db", f"sqlite:///{tmp_path}/team.db"),
        "MLFLOW_REGISTRY_URI": ("databricks", "databricks"),
    }
    for name, (value, _) in given.items():
        monkeypatch.setenv(name, value)
    environment.anchor_paths()
    assert [os.environ[name] for name in given] == [expected for _, expected in given.values()]
