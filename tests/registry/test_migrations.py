import json
import tarfile
from pathlib import Path

import pytest

from finetide.config import Config
from finetide.evaluation.report import CurveSection
from finetide.evaluation.report_standing import Standing
from finetide.registry.champion import rollback
from finetide.registry.migrations import page_without_quotes, read_record, read_rows, updated_page
from finetide.registry.rows import SCHEMA

ARCHIVES = sorted(Path(__file__).parents[1].glob("compatibility/*.tar.*"))
STORED_FILES = ("record.json", "rows.arrow", "report.html", "report.json")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The records, rows and reports in every earlier release's workspace."""
    root = tmp_path_factory.mktemp("releases")
    for archive in ARCHIVES:
        with tarfile.open(archive) as packed:
            for member in packed:
                if Path(member.name).name in STORED_FILES:
                    packed.extract(member, root / archive.name, filter="data")
    return root


def artifacts(stored, release="*"):
    folders = sorted(stored.glob(f"{release}/home/models/*/artifacts"))
    assert folders
    return folders


def stored_pages(stored):
    """The reports that can only be patched. Later releases store what a report is made from."""
    folders = [folder for folder in artifacts(stored) if not (folder / "report.json").exists()]
    return [(folder / "report.html").read_text() for folder in folders]


def test_every_stored_record_opens_with_its_figures_and_survives_saving(stored, tmp_path):
    for folder in artifacts(stored):
        values = json.loads((folder / "record.json").read_text())
        record = read_record(folder / "record.json")
        assert record.metrics == values["metrics"]
        assert record.data.rows == values["data"]["rows"]
        assert record.base.model_dump(exclude_unset=True) == values["base"]
        assert record.training.seconds == values["training"].get("seconds", 0)
        assert record.settings.name == values["config"]["name"]

        record.save(tmp_path / "record.json")
        assert read_record(tmp_path / "record.json") == record


def test_the_first_release_means_the_classic_recipe_and_default_epochs(stored, tmp_path):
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
        assert read_rows(folder / "rows.arrow").select(SCHEMA.names).schema == SCHEMA


def test_a_stored_page_keeps_its_content_and_tells_only_todays_standing_and_curve(stored):
    in_use = Standing(version=1, champion=1, promotion=None, date="2026-05-03T14:05")
    replaced = Standing(version=1, champion=2, promotion=None, date="2026-05-03T14:05")
    for original in stored_pages(stored):
        page = updated_page(original, CurveSection(answer="Older.", plot=""), in_use)
        assert page.count("This version is") == page.count("This version is in use.") == 1

        page = updated_page(page, CurveSection(answer="A <b> helps.", plot=""), replaced)
        assert page.count("This version is") == page.count("This version is not in use.") == 1
        assert page.count("Would more labels help?") == 1
        assert "A &lt;b&gt; helps." in page and "Older." not in page

        changed = [line for line in original.splitlines() if line not in page]
        assert all("<h1>" in line or "labels help?" in line or "review" in line for line in changed)


def test_a_stored_page_can_lose_its_quotes_and_nothing_else(stored):
    pages = stored_pages(stored)
    assert any('class="text"' in page for page in pages)
    for page in pages:
        unquoted = page_without_quotes(page)
        assert 'class="text"' not in unquoted
        assert unquoted.count("<h2>") == page.count("<h2>")


def test_a_rollback_updates_the_reports_of_an_earlier_release(registry, tmp_path):
    with tarfile.open(next(path for path in ARCHIVES if "0.3.0" in path.name)) as packed:
        packed.extractall(tmp_path, filter="data")
    first, second = (registry.report(registry.get(f"toy@{number}")) for number in (1, 2))
    assert "is in use." in second.read_text()

    rollback(registry, "toy")
    assert "is in use." in first.read_text() and "not in use." not in first.read_text()
    assert "not in use." in second.read_text() and "is in use." not in second.read_text()
    assert "put version 1 back in use on" in second.read_text()
