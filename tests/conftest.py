import contextlib
import logging
import os
import shutil
import signal
import tempfile
import uuid
from pathlib import Path

import pytest

from finetide.system.environment import NO_TELEMETRY, QUIET, collect_seldom

# Tests must not touch the developer's own workspace, registry, buckets or Prefect server.
for name in list(os.environ):
    is_ours = name.startswith("FINETIDE_") and name != "FINETIDE_TEST_DATA"
    if is_ours or name.startswith(("MLFLOW_", "PREFECT_", "AWS_", "FSSPEC_")):
        del os.environ[name]
SESSION = tempfile.TemporaryDirectory(prefix="finetide-tests-", ignore_cleanup_errors=True)
os.environ.update(
    NO_TELEMETRY | QUIET,
    AWS_EC2_METADATA_DISABLED="true",
    FINETIDE_HOME=f"{SESSION.name}/home",
    OMP_NUM_THREADS="1",  # tests run side by side
    HF_MODULES_CACHE=f"{SESSION.name}/modules",
    PREFECT_HOME=f"{SESSION.name}/prefect",
)
# A shell's background job ignores Ctrl-C, and would pass that on to what the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

logging.getLogger("finetide").setLevel(logging.INFO)
collect_seldom()

FINE_TUNINGS = ("adaptive", "classic")
# A test that needs a server, a real model or a public data set is slow, with no mark of its own.
SLOW_FIXTURES = {"prefect_url", "postgresql", "object_store", "model_hub", "public_data"}
pytest_plugins = ["support.servers", "support.sources", "support.toys", "support.trainings"]


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.slow)
        # These share a worker, so that a file's object store starts once.
        if "object_store" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("bucket"))
    # Slow tests go first, so that the quick ones fill the gaps at the end.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def run_steps(config):
    from finetide.flows import pipeline
    from finetide.steps.context import Context

    return pipeline.run(Context(flow_run_id=uuid.uuid4().hex), config)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "home"))
    # A test's files are whole once they are written, so there is nothing to wait for.
    monkeypatch.setattr("finetide.data.sources.finding.REST_SECONDS", 0)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def model_hub():
    from finetide.diagnostics.doctor import hub

    if hub().status != "ok":
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("FINETIDE_TEST_DATA")):
        pytest.skip("FINETIDE_TEST_DATA does not name the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def mrpc(public_data, monkeypatch):
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", str(public_data / "mrpc"))
    return "mrpc"


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to create one, so tests copy this."""
    from finetide.registry.connection import connect

    path = tmp_path_factory.mktemp("registry") / "mlflow.db"
    connect(f"sqlite:///{path}")
    return path


@pytest.fixture
def registry(home, empty_database):
    from finetide.registry.versions import Registry

    home.mkdir(exist_ok=True)
    shutil.copyfile(empty_database, home / "mlflow.db")
    return Registry()


@pytest.fixture
def run(request, registry, toy):
    """Runs the steps, with a toy model unless told otherwise: run(source, train__epochs=1).

    Prefect takes part only in a test that asks for it.
    """
    from finetide.config import load_config
    from finetide.flows import pipeline

    def steps(config):
        if "prefect_url" not in request.fixturenames:
            return run_steps(config)
        request.getfixturevalue("prefect")
        return pipeline.train_pipeline(config)

    def run(source, flow=steps, **settings):
        defaults = {"name": "toy", "model__checkpoint": str(toy)}
        is_quick = settings.get("effort") == "quick"
        if settings.get("train__recipe", "ridge" if is_quick else None) in (None, *FINE_TUNINGS):
            defaults |= {"train__learning_rate": 5e-3, "train__epochs": 3}  # a toy needs no more
        overrides = {key.replace("__", "."): value for key, value in (defaults | settings).items()}
        return flow(load_config(source, overrides))

    return run


@pytest.fixture
def cli(request, capsys, monkeypatch):
    """Runs a command in this process, and gives its exit status, stdout and stderr.

    As with `run`, `finetide run` goes through Prefect only in a test that asks for it.
    """
    from finetide.cli import main

    log = logging.getLogger("finetide")

    def cli(*arguments):
        is_plain = arguments[0] == "run" and "prefect_url" not in request.fixturenames
        if not is_plain and arguments[0] in ("run", "quickstart", "pretrain", "review", "monitor"):
            request.getfixturevalue("prefect")
        capsys.readouterr()
        with monkeypatch.context() as patch:
            if is_plain:
                patch.setattr("finetide.flows.server.ahead", contextlib.nullcontext)
                patch.setattr("finetide.flows.pipeline.train_pipeline", run_steps)
            patch.setattr("sys.argv", ["finetide", *map(str, arguments)])
            # A command would leave this set, and silence the workers that later tests start.
            patch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
            patch.setattr(log, "handlers", list(log.handlers))
            patch.setattr(log, "propagate", True)
            with pytest.raises(SystemExit) as ending:
                main()
        return ending.value.code, *capsys.readouterr()

    return cli
