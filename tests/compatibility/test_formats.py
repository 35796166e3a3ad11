"""What released versions stored."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from finetide.config import load_config
from finetide.flows import pipeline
from finetide.inference import Predictor
from finetide.registry.versions import Registry
from finetide.steps.context import Context
from support.toys import messages, write_csv

NUMBERS = {"score", "scores", "value"}


@pytest.mark.parametrize(
    ("archive", "recipe"), [("format-1.tar.gz", "classic"), ("release-0.2.0.tar.gz", "adaptive")]
)
def test_a_released_workspace_opens_whole(archive, recipe, cli, tmp_path):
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
    assert later["candidates"][0]["recipe"] == recipe and later["yardstick"]["test"]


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


def test_a_released_name_keeps_its_splits_beside_a_column_of_them(cli, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("f2b1590.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)

    def sizes(*arguments):
        return json.loads(cli("validate", "quick.yaml", "--json", *arguments)[1])["rows"]

    before = sizes()
    header, *lines = Path("tags.csv").read_text().splitlines()
    words = ["train"] * 100 + ["dev"] * 60 + ["test"] * 40
    rows = [f"{line},{word}\n" for line, word in zip(lines, words, strict=True)]
    Path("tags.csv").write_text("".join([f"{header},split\n", *rows]))
    given = {"train": 100, "validation": 60, "test": 40}
    assert sizes() == before != given
    assert sizes("--set=name=new") == sizes("--set=data.split=split") == given

    # A version that today's release adds does not end that.
    Path("tags.csv").write_text("".join([f"{header},split\n", *rows[5:]]))
    assert pipeline.run(Context(), load_config("quick.yaml")).model.version == 2
    assert sizes()["validation"] <= before["validation"] < 60


@pytest.mark.slow
def test_a_released_name_keeps_its_model_and_recipe_until_it_is_asked(cli, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as packed:
        packed.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "home/mlflow.db")) as database:
        [(run_id,)] = database.execute("SELECT run_id FROM model_versions WHERE version = 2")
    path = tmp_path / "home/models" / run_id / "artifacts/record.json"
    record = json.loads(path.read_text())
    record["config"]["model"]["checkpoint"] = str(tmp_path / "base")  # the archive was moved
    path.write_text(json.dumps(record))

    def run(*arguments):
        _, output, notices = cli("run", tmp_path / "toy.yaml", "--json", *arguments)
        result = json.loads(output)
        return result["steps"]["train"], result["candidates"][0]["recipe"], "--search" in notices

    assert run("--model=auto")[1:] == ("classic", True)
    assert run("--effort=quick") == ("ran", "frozen", False)
    write_csv(tmp_path / "rows.csv", messages(700))
    assert run("--model=auto", "--set=gate.on_inconclusive=") == ("ran", "classic", True)
    shown = json.loads(cli("models", "show", "toy@latest", "--json")[1])
    assert shown["config"]["gate"]["on_inconclusive"] == "keep"
    assert run("--search", "--set=train.epochs=1") == ("ran", "adaptive", False)
    assert run("--set=train.epochs=1") == ("cached", "adaptive", False)
