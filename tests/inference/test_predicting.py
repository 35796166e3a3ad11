import csv
import json
import random
import sys
from pathlib import Path

import httpx
import pandas as pd
import pyarrow.parquet as pq
import pytest

from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.system.processes import running
from support.servers import free_port, until
from support.toys import SST2, messages, pinned, save_toy, sentence, write_csv

PAIRS = [
    {"text": "ba be", "text_pair": second}
    for second in ("cash prize", "lunch garden", "cash " + "lunch " * 300)
]


@pytest.fixture
def pair_model(run, tmp_path):
    rng = random.Random(0)
    rows = [(sentence(rng), text, label) for text, label in messages(400)]
    path = write_csv(tmp_path / "pairs.csv", rows, ["sentence1", "sentence2", "label"])
    run(path, tokenize__max_length=24)
    answers = Predictor("toy").predict(*zip(*(pair.values() for pair in PAIRS), strict=True))
    assert [answer["label"] for answer in answers[:2]] == ["spam", "ham"]
    return [
        {"label": answer["label"], "score": pytest.approx(answer["score"], abs=1e-5)}
        for answer in answers
    ]


def test_stock_tools_give_the_same_scores(pair_model, cli, registry, tmp_path, monkeypatch):
    import huggingface_hub
    import mlflow
    import transformers

    assert cli("models", "export", "toy", tmp_path / "out")[0] == 0
    assert (
        transformers.pipeline("text-classification", tmp_path / "out")(PAIRS, truncation=True)
        == pair_model
    )
    assert (
        huggingface_hub.ModelCard.load(tmp_path / "out/README.md").data.pipeline_tag
        == "text-classification"
    )
    assert "is in use" in cli("models", "export", "toy", tmp_path / "out")[2]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.uri)
    served = mlflow.pyfunc.load_model("models:/toy@champion").predict(PAIRS)
    assert served.to_dict("records") == [answer | {"version": 1} for answer in pair_model]
    with pytest.raises(UserError, match="Give two texts"):
        Predictor("toy").predict("alone")


@pytest.mark.slow
def test_mlflow_serves_the_same_scores(pair_model, registry, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.uri)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running(
        [
            "mlflow",
            "models",
            "serve",
            "-m",
            "models:/toy@champion",
            "--env-manager=local",
            f"--port={port}",
        ]
    ):
        until(lambda: httpx.get(f"{url}/ping").is_success)
        reply = httpx.post(f"{url}/invocations", json={"dataframe_records": PAIRS}, timeout=60)
    assert reply.json()["predictions"] == [answer | {"version": 1} for answer in pair_model]


def test_files_keep_their_order_and_columns_and_text_stays_text(run, cli, inbox, tmp_path):
    run(inbox)
    rows = [(f"{n:05}", text, label) for n, (text, label) in enumerate(messages(2100, seed=3))]
    rows[0] = ("00000", "=SUM(A1) [red]cash prize\x1b[2J", "spam")
    path = write_csv(tmp_path / "new.csv", rows, ["id", "text", "label"])
    for suffix in ("csv", "jsonl", "parquet"):
        assert (
            cli("predict", "toy", "--input", path, "--output", tmp_path / f"out.{suffix}")[0] == 0
        )
    written = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["id"], row["text"], row["label"]) for row in written] == rows
    assert sum(row["predicted_label"] == row["label"] for row in written) > 2050
    assert [
        json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()
    ] == written
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert first["text"] == "'" + rows[0][1]
    assert float(first["predicted_scores.spam"]) == written[0]["predicted_scores"]["spam"]
    assert "[red]cash prize\\x1b[2J" in cli("predict", "toy", rows[0][1])[1]
    assert "overwrite the input" in cli("predict", "toy", "--input", path, "--output", path)[2]


def test_a_hub_classifier(cli, model_hub):
    [answer] = json.loads(cli("predict", *pinned(SST2), "I am disappointed in myself", "--json")[1])
    assert (answer["label"], answer["score"]) == ("NEGATIVE", pytest.approx(0.99969, abs=1e-5))


def test_a_model_without_a_trained_head_is_refused(toy):
    with pytest.raises(UserError, match="not a trained classifier"):
        Predictor(toy)


def test_a_table_is_not_taken_for_its_column_names(tmp_path):
    predictor = Predictor(save_toy(tmp_path, head="AutoModelForSequenceClassification"))
    columns = {"text": ["cash", "lunch"]}
    for table in (columns, pd.DataFrame(columns)):
        assert predictor.predict(table) == predictor.predict(["cash", "lunch"])
        assert predictor.predict(table) == predictor.predict(table["text"])
