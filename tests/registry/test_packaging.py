import os
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

from finetide.registry import export
from finetide.registry.packaging import package
from finetide.spec import Spec
from support.servers import FINETIDE
from support.trainings import fitted


def test_a_killed_export_can_be_done_again_and_others_can_read_it(
    run, cli, inbox, registry, tmp_path
):
    model, folder, move = run(inbox).model, tmp_path / "out", Path.replace

    def killed_after_one(source, target):
        move(source, target)
        raise KeyboardInterrupt

    with patch.object(Path, "replace", killed_after_one), pytest.raises(KeyboardInterrupt):
        export.export(registry, registry.get("toy"), folder)
    assert cli("models", "export", "toy", folder)[0] == 0
    files = [*folder.iterdir(), *Path(model.path).iterdir()]
    assert {file.stat().st_mode for file in files} == {inbox.stat().st_mode}
    assert cli("models", "export", "toy", folder)[0] == 2


@pytest.mark.slow
def test_a_read_only_workspace_predicts_and_lists(run, inbox, home):
    run(inbox)
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    # Permissions bind root only once it has given up overriding them.
    bound = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)

    def finetide(*arguments):
        return subprocess.run([*bound, *FINETIDE, *arguments], capture_output=True, text=True)

    assert "spam" in finetide("predict", "toy", "cash prize").stdout
    assert "toy@1" in finetide("models", "list").stdout
    assert "is read-only" in finetide("models", "promote", "toy@1").stderr


def test_a_version_takes_no_file_from_the_working_folder(toy, inbox, tmp_path, monkeypatch):
    trained, _ = fitted(inbox, toy)
    for name in ("pyproject.toml", "uv.lock"):
        (tmp_path / name).write_text("# the user's own")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_UV_AUTO_DETECT", raising=False)

    package(trained.folder, Spec.load(trained.folder), tmp_path / "version", trained.folder)
    names = {file.name for file in (tmp_path / "version").rglob("*")}
    assert "MLmodel" in names and not names & {"pyproject.toml", "uv.lock"}
