"""What released versions stored."""

import json
import tarfile
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from finetide.config import load_config
from finetide.flows import pipeline
from finetide.inference import Predictor
from finetide.inference.serving.app import create_app
from finetide.inference.serving.follower import Follower
from finetide.registry import champion
from finetide.registry.versions import Registry
from finetide.steps.context import Context
from support.answers import close_to
from support.page import Page
from support.released import request_for
from support.toys import messages
from support.trainings import always_blending

WITH_ONE_NAME = ["format-1.tar.gz", "release-0.2.0.tar.gz"]
WITH_EVERY_KIND = sorted(path.name for path in Path(__file__).parent.glob("*.tar.xz"))
WITH_ANSWERS = [name for name in WITH_EVERY_KIND if name.startswith("release-")]


@pytest.fixture
def released_answers(request, tmp_path, monkeypatch):
    """Unpacks a released workspace into the working folder, and gives each model's answer then."""
    with tarfile.open(Path(__file__).with_name(request.param)) as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    stored = json.loads(Path("answers.json").read_text())
    return {model: close_to(with_version(answer, model)) for model, [answer] in stored.items()}


def with_version(answer, model):
    """Answers had none before release 0.4.0. Nor has a folder that was exported before it."""
    version = None if Path(model).is_dir() else Registry().get(model).version
    return {"version": version} | answer


def predicted(model):
    [answer] = Predictor(model).predict(*request_for(model).values())
    return answer


def served(model):
    client = TestClient(create_app(Follower(Registry(), model), None, None), "http://127.0.0.1")
    [answer] = client.post("/predict", json=request_for(model)).json()["predictions"]
    return answer


@pytest.mark.parametrize("released_answers", WITH_ONE_NAME + WITH_EVERY_KIND, indirect=True)
def test_released_versions_predict_and_serve_as_before(released_answers):
    for model, answer in released_answers.items():
        assert predicted(model) == answer, model
        assert served(model) == answer, model


@pytest.mark.slow
@pytest.mark.parametrize("released_answers", WITH_ONE_NAME, indirect=True)
def test_a_released_workspace_opens_whole(released_answers, cli):
    listed = json.loads(cli("models", "list", "toy", "--json")[1])
    assert [(row["version"], row["aliases"]) for row in listed] == [(1, []), (2, ["champion"])]
    assert json.loads(cli("models", "show", "toy", "--json")[1])["parents"] == ["toy@1"]
    assert cli("models", "export", "toy", "out")[0] == 0

    assert cli("models", "rollback", "toy")[1] == "toy@1 is the champion.\n"
    assert predicted("toy") == released_answers["toy@1"]

    later = json.loads(cli("run", "toy.yaml", "--set=train.seed=1", "--json")[1])
    assert "against version 1's" in later["gate"]["reason"]
    assert later["candidates"][0]["recipe"] == "adaptive" and later["yardstick"]["test"]


@pytest.mark.slow
@pytest.mark.parametrize("released_answers", WITH_EVERY_KIND, indirect=True)
def test_every_kind_of_released_name_runs_on_and_can_be_rolled_back(released_answers, monkeypatch):
    always_blending(monkeypatch, steps=4)
    registry = Registry()
    names = [model.removesuffix("@latest") for model in released_answers if "@latest" in model]
    assert sorted(names) == sorted(path.stem for path in Path().glob("*.yaml"))

    for name in names:
        config = load_config(f"{name}.yaml")
        released = registry.get(f"{name}@latest")
        result = pipeline.run(Context(), config)
        assert result.rows == registry.record(released).data.rows, name
        assert result.gate.verdict != "held", name
        assert set(pipeline.run(Context(), config).steps.values()) == {"cached"}, name

        # Other rows make sure of a new version, to roll back from.
        champion.promote(registry, name, str(released.version))
        if result.model.version == released.version:
            pipeline.run(Context(), load_config(f"{name}.yaml", {"data.limit": 50}))
        assert champion.promote(registry, name, "latest").version > released.version, name
        champion.rollback(registry, name)
        assert predicted(name) == released_answers[f"{name}@latest"], name


@pytest.mark.parametrize("released_answers", WITH_ANSWERS, indirect=True)
def test_the_page_has_every_answer_that_a_release_saved(released_answers, tmp_path):
    page = Page(tmp_path / "texts.csv", tmp_path / "base", answers=tmp_path / "answers.jsonl")
    assert page.labelled() == dict(messages(80))


def test_a_stored_config_that_names_frozen_gives_a_stock_checkpoint(run, inbox):
    result = run(inbox, train__recipe="frozen")
    assert [trial.recipe for trial in result.candidates] == ["ridge"]
    assert result.model.champion and not Path(result.model.path, "ridge.onnx").exists()
