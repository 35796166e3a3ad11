"""A registry that the environment points to gets users' texts only if they say so."""

from pathlib import Path

import pytest

from finetide.inference import Predictor
from support.servers import mlflow_server
from support.toys import messages, write_csv

PRIVATE = "ba cash prize winner offer zoster"  # labelled wrongly, so that the report quotes it


def files_that_quote(folder):
    return {f.name for f in folder.rglob("*") if f.is_file() and b"zoster" in f.read_bytes()}


@pytest.mark.slow
def test_texts_stay_in_the_workspace_until_they_are_shared(run, cli, tmp_path, monkeypatch):
    (team := tmp_path / "team").mkdir()
    path = write_csv(tmp_path / "rows.csv", [*messages(150), (PRIVATE, "ham")])
    with mlflow_server(team) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        result = run(path, train__recipe="ridge")
        assert files_that_quote(team) == set()
        assert "zoster" in Path(result.model.report).read_text()
        assert Predictor("toy").predict(PRIVATE, explain=True)[0]["similar"]

        def as_a_colleague():
            with monkeypatch.context() as patch:
                patch.setenv("FINETIDE_HOME", str(tmp_path / "colleague"))
                return cli("count", "toy", "--input", path)

        status, _, message = as_a_colleague()
        assert status == 2 and "data.share_texts=true" in message

        run(path, train__recipe="ridge", data__share_texts=True)
        assert files_that_quote(team) == {"sample.arrow", "report.html", "report.json"}
        assert as_a_colleague()[0] == 0
