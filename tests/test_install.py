import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

INSTALL = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "install.py")))


@pytest.mark.parametrize(
    ("machine", "said"),
    [(((3, 15), "Linux", "x86_64"), "this is 3.15"), (((3, 12), "Darwin", "x86_64"), "Intel Macs")],
)
def test_a_machine_with_no_torch_wheel_is_told_so(machine, said):
    assert said in INSTALL.obstacle(*machine)
    assert INSTALL.obstacle((3, 14), "Darwin", "arm64") is None


@pytest.mark.parametrize(
    ("gpu", "setting", "asks"), [(None, None, True), ("nvidia-smi", None, False), (None, "", False)]
)
def test_the_cpu_build_is_tried_unless_there_is_a_gpu_or_it_is_turned_off(
    monkeypatch, capsys, gpu, setting, asks
):
    commands = []

    def unreachable(command, check):
        commands.append(command)
        return SimpleNamespace(returncode=1)

    monkeypatch.setattr("subprocess.run", unreachable)
    monkeypatch.setattr("shutil.which", lambda name: gpu)
    monkeypatch.setattr("os.environ", {} if setting is None else {"TORCH_INDEX": setting})
    INSTALL.install_torch()
    assert [INSTALL.CPU_INDEX in command for command in commands] == [True] * asks
    assert "about 3 GB" in capsys.readouterr().out
