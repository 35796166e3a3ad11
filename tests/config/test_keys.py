"""A release that adds a setting retrains nobody's models."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from finetide.config.sections import TrainConfig

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1.tar.gz"
# The command line, as a later release with one more option in each section would have it.
LATER_RELEASE = """
from pydantic.fields import FieldInfo
from finetide.cli import main
from finetide.config import sections as s

for section in (s.DataConfig, s.TokenizeConfig, s.TrainConfig, s.GateConfig):
    section.model_fields["added"] = FieldInfo.from_annotated_attribute(int, 0)
    section.model_rebuild(force=True)
for key, field in s.Config.model_fields.items():
    if isinstance(field.default, s.Section):
        field.default = type(field.default)()
for whole in (s.PretrainConfig, s.Config):
    whole.model_rebuild(force=True)
main()
"""


@pytest.mark.slow
def test_an_added_option_leaves_a_released_workspace_cached_until_it_is_set(prefect, tmp_path):
    with tarfile.open(FORMAT_1) as packed:
        packed.extractall(tmp_path, filter="data")

    def run(*settings):
        command = [sys.executable, "-c", LATER_RELEASE, "run", tmp_path / "toy.yaml", "--json"]
        return json.loads(subprocess.check_output([*command, *settings]))

    same = run()
    assert set(same["steps"].values()) == {"cached"} and same["training"]["parent"] == "toy@1"
    assert "against version 1's" in same["gate"]["reason"]  # the decision stored under the same key
    changed = run("--set=train.added=1")["steps"]
    assert (changed["select"], changed["train"]) == ("cached", "ran")


@pytest.mark.parametrize(("style", "keyed"), [("old", {}), ("new", {"style": "new"})])
def test_a_new_default_enters_the_key_and_the_released_behaviour_does_not(style, keyed):
    class Later(TrainConfig):
        released = TrainConfig.released | {"style": "old"}
        style: str = "new"

    assert Later(style=style).keyed() == TrainConfig().keyed() | keyed
