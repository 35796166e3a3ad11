"""What released versions stored."""

import json
import tarfile
from pathlib import Path

import pytest

from finetide.config import load_config
from finetide.flows import pipeline
from finetide.inference import Predictor
from finetide.registry.versions import Registry
from finetide.steps.context import Context

NUMBERS = {"score", "scores", "value"}


@pytest.mark.parametrize("archive", ["format-1.tar.gz", "release-0.2.0.tar.gz"])
def test_a_released_workspace_opens_whole(archive, cli, tmp_path):
    with tarfile.open(Path(__file__).with_name(archive)) as packed:
        packed.extractall(tmp_path, filter="data")
    listed = json.loads(cli("models", "list", "toy", "--json")[1])
    assert [(v["version"], v["aliases"]) for v in listed] == [(1, []), (2, ["champion"])]
    assert json.loads(cli("models", "show", "toy", "--json")[1])["parents"] == ["toy@1"]
    for model, [answer] in json.loads((tmp_path / "answers.json").read_text()).items():
        [now] = Predictor(model).predict("ba cash prize")
        assert now["scores"] == pytest.approx(answer["scores"], abs=1e-4)
        assert now.get("confident") == answer.get("confident")

    assert cli("models", "export", "toy", tmp_path / "out")[0] == 0
    assert cli("models", "rollback", "toy")[1] == "toy@1 is the champion.\n"
    later = json.loads(cli("run", tmp_path / "toy.yaml", "--set=train.seed=1", "--json")[1])
    assert "against version 1's" in later["gate"]["reason"]
    assert later["candidates"][0]["recipe"] == "adaptive" and later["yardstick"]["test"]


@pytest.fixture(params=["f2b1590.tar.xz", "release-0.3.0.tar.xz"])
def every_kind(request, tmp_path, monkeypatch):
    """A workspace with a name of each kind, whose configs lie in the working folder."""
    with tarfile.open(Path(__file__).with_name(request.param)) as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_every_kind_of_released_name_answers_alike(every_kind):
    for model, [answer] in json.loads(Path("answers.json").read_text()).items():
        texts = ["ba cash prize"] * (1 + model.startswith("pairs"))
        numbers = {key: pytest.approx(answer[key], abs=1e-4) for key in NUMBERS & answer.keys()}
        assert Predictor(model).predict(*texts) == [answer | numbers]


@pytest.mark.slow
def test_every_kind_of_released_name_runs_on_with_the_same_rows(every_kind):
    for path in Path().glob("*.yaml"):
        config, registry = load_config(path), Registry()
        before = registry.record(registry.get(f"{config.name}@latest"))
        result = pipeline.run(Context(), config)
        assert result.rows == before.data["rows"] and result.gate.verdict != "held", path
        assert set(pipeline.run(Context(), config).steps.values()) == {"cached"}, path


def test_a_stored_config_that_names_frozen_gives_a_stock_checkpoint(run, inbox):
    result = run(inbox, train__recipe="frozen")
    assert [trial.recipe for trial in result.candidates] == ["ridge"]
    assert result.model.champion and not Path(result.model.path, "ridge.onnx").exists()
