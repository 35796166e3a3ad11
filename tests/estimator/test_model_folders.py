import subprocess
import sys
import tempfile

from finetide.estimator.model_folders import folder_for

KILLED = """
import os
from finetide.estimator.model_folders import folder_for
(folder_for(os) / "weights").touch()
os._exit(0)
"""


class Owner:
    pass


def test_a_killed_process_leaves_its_folder_only_until_the_next_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    owners = [Owner(), Owner()]
    in_use = folder_for(owners[0])
    (in_use / "weights").touch()

    subprocess.run([sys.executable, "-c", KILLED], check=True)
    assert len(list(tmp_path.glob("*/weights"))) == 2

    folder_for(owners[1])
    assert list(tmp_path.glob("*/weights")) == [in_use / "weights"]
    owners.clear()
    assert not list(tmp_path.glob("finetide-*"))
