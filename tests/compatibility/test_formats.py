"""What released versions stored."""

import json
import tarfile
from pathlib import Path

import pytest

from finetide.inference import Predictor


@pytest.mark.parametrize("archive", ["format-1.tar.gz"])
def test_a_released_workspace_opens_whole(archive, prefect, cli, tmp_path):
    with tarfile.open(Path(__file__).with_name(archive)) as packed:
        packed.extractall(tmp_path, filter="data")
    listed = json.loads(cli("models", "list", "toy", "--json")[1])
    assert [(v["version"], v["aliases"]) for v in listed] == [(1, []), (2, ["champion"])]
    assert json.loads(cli("models", "show", "toy", "--json")[1])["parents"] == ["toy@1"]
    for model, [answer] in json.loads((tmp_path / "answers.json").read_text()).items():
        scores = Predictor(model).predict("ba cash prize")[0]["scores"]
        assert scores == pytest.approx(answer["scores"], abs=1e-4)

    again = json.loads(cli("run", tmp_path / "toy.yaml", "--json")[1])
    assert set(again["steps"].values()) == {"cached"} and again["model"]["version"] == 2
    assert cli("models", "export", "toy", tmp_path / "out")[0] == 0
    assert cli("models", "rollback", "toy")[1] == "toy@1 is the champion.\n"
    later = json.loads(cli("run", tmp_path / "toy.yaml", "--set=train.seed=1", "--json")[1])
    assert "against version 1's" in later["gate"]["reason"]
