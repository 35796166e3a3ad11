"""Installs finetide into this Python's environment, for `make install`.

It needs only the standard library, and runs on old Pythons so that it can say that they are.
"""

from __future__ import annotations

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
# Compiling every file of every library would take minutes. Python compiles those that it loads.
OPTIONS = ["--no-compile", "--disable-pip-version-check", "--constraint", CONSTRAINTS]
PIP = [sys.executable, "-m", "pip", "install", *OPTIONS]


def obstacle(python: tuple[int, ...], system: str, machine: str) -> str | None:
    if not (3, 11) <= python[:2] <= (3, 14):
        return (
            f"The tested PyTorch and finetide need Python 3.11 to 3.14, and this is "
            f"{python[0]}.{python[1]}. Remove .venv, and run `make PYTHON=python3.13`."
        )
    if (system, machine) == ("Darwin", "x86_64"):
        return "PyTorch is no longer built for Intel Macs. Use Linux, in a container if need be."
    return None


def install_torch() -> None:
    """On Linux the usual build brings 2.7 GB of CUDA libraries, which only a GPU can use."""
    index = os.environ.get("TORCH_INDEX", "" if shutil.which("nvidia-smi") else CPU_INDEX)
    if index:
        print("Installing PyTorch for CPUs, about 200 MB.", flush=True)
        once = ["--no-deps", "--retries=0", "--index-url", index, "torch"]
        if subprocess.run([*PIP, *once], check=False).returncode == 0:
            return
        print(f"{index} did not give it. `make TORCH_INDEX=` skips this step.")
    print("PyTorch comes from pip's own index: about 3 GB, if that is the CUDA build.", flush=True)


def main() -> None:
    problem = obstacle(sys.version_info[:2], platform.system(), platform.machine())
    if problem:
        sys.exit(problem)

    if platform.system() == "Linux" and not importlib.util.find_spec("torch"):
        install_torch()
    print("Installing finetide and the other libraries, about 500 MB.", flush=True)
    sys.exit(subprocess.run([*PIP, "-e", ".[dev]"], check=False).returncode)


if __name__ == "__main__":
    main()
