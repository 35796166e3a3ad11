"""A release that adds a setting retrains nobody's models."""

import json
import subprocess
import sys

import pytest

from finetide.config.sections import TrainConfig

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
def test_an_added_option_leaves_a_workspace_cached_until_it_is_set(prefect, cli, toy, inbox):
    arguments = ["run", inbox, f"--model={toy}", "--set=train.epochs=1", "--json"]
    assert cli(*arguments)[0] == 0

    def run_later(*settings):
        command = [sys.executable, "-c", LATER_RELEASE, *arguments]
        return json.loads(subprocess.check_output([*command, *settings]))

    assert set(run_later()["steps"].values()) == {"cached"}
    changed = run_later("--set=train.added=1")["steps"]
    assert (changed["select"], changed["train"]) == ("cached", "ran")


@pytest.mark.parametrize(("style", "keyed"), [("old", {}), ("new", {"style": "new"})])
def test_a_new_default_enters_the_key_and_the_released_behaviour_does_not(style, keyed):
    class Later(TrainConfig):
        released = TrainConfig.released | {"style": "old"}
        style: str = "new"

    assert Later(style=style).keyed() == TrainConfig().keyed() | keyed
