import json
import tarfile
from pathlib import Path

import pytest

from finetide.config import Config
from finetide.registry.migrations import read_record, read_rows
from finetide.registry.rows import SCHEMA

ARCHIVES = sorted(Path(__file__).parents[1].glob("compatibility/*.tar.*"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The records, rows and reports in every earlier release's workspace."""
    root = tmp_path_factory.mktemp("releases")
    for archive in ARCHIVES:
        with tarfile.open(archive) as packed:
            for member in packed:
                if Path(member.name).name in ("record.json", "rows.arrow", "report.html"):
                    packed.extract(member, root / archive.name, filter="data")
    return root


def artifacts(stored, release="*"):
    folders = sorted(stored.glob(f"{release}/home/models/*/artifacts"))
    assert folders
    return folders


def test_every_stored_record_opens_with_its_figures_and_survives_saving(stored, tmp_path):
    for folder in artifacts(stored):
        values = json.loads((folder / "record.json").read_text())
        record = read_record(folder / "record.json")
        assert record.metrics == values["metrics"]
        assert record.data.rows == values["data"]["rows"]
        assert record.base.model_dump(exclude_none=True) == values["base"]
        assert record.training.seconds == values["training"].get("seconds", 0)
        assert record.settings.name == values["config"]["name"]

        record.save(tmp_path / "record.json")
        assert read_record(tmp_path / "record.json") == record


def test_the_first_release_trained_the_classic_recipe_and_wrote_its_default_epochs(
    stored, tmp_path
):
    path = artifacts(stored, "format-1*")[0] / "record.json"
    assert read_record(path).settings.train.recipe == "classic"

    values = json.loads(path.read_text())
    for stored_epochs, epochs in [(3, None), (5, 5)]:
        values["config"]["pretrain"] = {"train": {"epochs": stored_epochs}}
        (tmp_path / "record.json").write_text(json.dumps(values))
        today = Config(pretrain={"train": {"epochs": epochs}})
        assert read_record(tmp_path / "record.json").settings.pretrain == today.pretrain


def test_stored_rows_have_todays_columns(stored):
    for folder in artifacts(stored):
        assert read_rows(folder / "rows.arrow").schema == SCHEMA
