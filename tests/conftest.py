import os
from pathlib import Path

import pytest

from finetide.environment import NO_TELEMETRY, QUIET

# Tests must not touch the developer's own workspace, registry or Prefect server.
for name in list(os.environ):
    if (
        name.startswith(("FINETIDE_", "MLFLOW_", "PREFECT_", "AWS_"))
        and name != "FINETIDE_TEST_DATA"
    ):
        del os.environ[name]
os.environ.update(NO_TELEMETRY | QUIET | {"AWS_EC2_METADATA_DISABLED": "true"})


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("FINETIDE_TEST_DATA")):
        pytest.skip("FINETIDE_TEST_DATA does not name the folder of public data sets")
    return Path(folder).resolve()
