"""Commands that only read must start at once, and imports are nearly all of their time."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

RELEASED = Path(__file__).parents[1] / "compatibility/release-0.3.0.tar.xz"
SLOW_TO_IMPORT = {"mlflow", "prefect", "sqlalchemy", "torch", "transformers", "huggingface_hub"}
SLOW_TO_IMPORT |= {"pandas", "polars", "scipy", "sklearn", "joblib", "matplotlib", "onnx"}


@pytest.fixture
def released_workspace(tmp_path):
    """It is unpacked as the test's own, and has a ridge named `quick`."""
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path, filter="data")


def output_and_imports(*arguments):
    command = [sys.executable, "-Ximporttime", "-m", "finetide", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    return finished.stdout, {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}


def test_one_text_is_answered_without_the_large_libraries(released_workspace):
    output, imported = output_and_imports("predict", "quick", "ba cash prize", "--json")
    [answer] = json.loads(output)
    assert (answer["labels"], answer["version"]) == (["spam"], 1)
    assert "onnxruntime" in imported
    assert not imported & (SLOW_TO_IMPORT | {"pyarrow", "fsspec", "finetide.config"})


def test_versions_are_listed_without_the_large_libraries(released_workspace):
    output, imported = output_and_imports("models", "list")
    assert "quick@1" in output and "sqlite3" in imported
    assert not imported & (SLOW_TO_IMPORT | {"onnxruntime", "tokenizers"})
