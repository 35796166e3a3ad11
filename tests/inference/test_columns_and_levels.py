"""A model with paths for labels and columns beside the text answers alike wherever it is used."""

import json
import random
import re
import runpy
import socket
import subprocess
import threading
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import uvicorn
from starlette.testclient import TestClient

from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.inference.serving import app
from finetide.inference.serving.follower import Follower
from support.answers import close_to
from support.servers import browser_page, until
from support.toys import messages, sentence, write_csv

HEADER = ["story", "amount", "desk", "topic", "kind"]
LEVELS = {"data__levels": ["topic", "kind"], "evaluate__target_accuracy": 0.9}
ROWS = [
    {"story": "ba cash de prize fo", "amount": 900, "desk": "web"},
    {"story": "ba cash de prize fo", "amount": 2.5, "desk": " Web"},
    {"story": "ba cash de prize fo", "amount": None, "desk": "never seen"},
    {"story": "ki lunch mo garden le", "amount": 30, "desk": 7.0},
    {"story": "ki lunch mo garden le", "amount": 30, "desk": "web"},
    {"story": "ki lunch mo garden le", "amount": 30, "desk": None},
    {"story": "gu vote na storm bi", "amount": 30, "desk": True},
    {"story": " ", "amount": 30, "desk": "web"},
]


def labelled(count, seed=0):
    """The text tells the topic. Only the amount or the desk tells the kind, and news has none."""
    rng = random.Random(seed)
    for topic in rng.choices(["spam", "ham", "news"], k=count):
        amount = round(10 ** rng.uniform(0, 3), 2)
        desk = rng.choice(["web", "7"])
        kinds = {
            "spam": "large" if amount > 30 else "other",
            "ham": "work" if desk == "7" else "other",
            "news": "",
        }
        yield sentence(rng, topic), amount, desk, topic, kinds[topic]


def from_pyfunc(result, records):
    import mlflow

    model = mlflow.pyfunc.load_model(str(Path(result.model.path).parent))
    return model.predict(records).to_dict("records")


def as_pyfunc_gives(answers):
    fields = ("label", "score", "levels", "confident", "confident_label", "version")
    return [{field: close_to(answer[field]) for field in fields} for answer in answers]


def program(folder, language, name):
    [code] = re.findall(rf"```{language}\n(.*?)```", (folder / "README.md").read_text(), re.S)
    (folder / name).write_text(code)
    return folder / name


def node_program(folder):
    if subprocess.run("node -r onnxruntime-node -e ''", shell=True).returncode:
        pytest.skip("Node finds no onnxruntime-node on NODE_PATH")
    return ["node", program(folder, "js", "predict.cjs")]


@pytest.fixture
def trained(run, tmp_path):
    path = write_csv(tmp_path / "rows.csv", labelled(400), HEADER)
    columns = {"data__text": ["story"], "data__columns": ["amount", "desk"]}
    return run(path, train__recipe="ridge", **columns, **LEVELS)


def test_python_files_the_server_and_mlflow_agree(trained, cli, registry, tmp_path):
    predictor = Predictor("toy")
    answers = predictor.predict(ROWS)
    large, small, unknown, work, other, _, news, blank = answers
    labels = [answer["label"] for answer in (large, small, work, other, news, blank)]
    assert labels == ["spam > large", "spam > other", "ham > work", "ham > other", "news", None]
    assert [level["label"] for level in large["levels"]] == ["spam", "large"]
    spam = large["scores"]["spam > large"] + large["scores"]["spam > other"]
    assert [level["score"] for level in large["levels"]] == close_to([spam, large["score"]])
    assert len(news["levels"]) == 1 and large["confident_label"] == "spam > large"
    assert unknown["levels"][0]["label"] == "spam" and small["score"] != unknown["score"]
    assert {answer["version"] for answer in answers} == {predictor.version} == {1}

    assert predictor.predict(pd.DataFrame(ROWS)) == answers
    assert predictor.predict(pl.DataFrame(ROWS[:3])) == close_to(answers[:3])
    with pytest.raises(UserError, match="reads 'amount', 'desk' beside the text"):
        predictor.predict("ba cash")
    [explained] = predictor.predict(ROWS[0], explain=True)
    assert explained["words"][0]["text"] in ("cash", "prize")

    path = write_csv(tmp_path / "new.csv", [row.values() for row in ROWS], HEADER[:3])
    assert cli("predict", "toy", "--input", path, "--output", tmp_path / "out.parquet")[0] == 0
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    for field in ("label", "levels", "confident_label", "version"):
        assert written[f"predicted_{field}"] == close_to([answer[field] for answer in answers])
    assert written["predicted_level"][6] == {"topic": "news", "kind": None}

    as_mlflow = [
        {"text": row["story"], "amount": row["amount"], "desk": row["desk"]} for row in ROWS
    ]
    assert from_pyfunc(trained, as_mlflow) == as_pyfunc_gives(answers)
    with pytest.raises(Exception, match="missing inputs"):
        from_pyfunc(trained, [{"text": "cash", "amount": 1}])

    client = TestClient(app.create_app(Follower(registry, "toy"), None, None), "http://127.0.0.1")
    health = client.get("/health").json()
    assert health["fields"] == HEADER[:3]
    assert health["columns"] == {"amount": "number", "desk": "category"}
    columns = {name: [row[name] for row in ROWS] for name in HEADER[:3]}
    for route, body in (
        ("/predict", {"rows": ROWS}),
        ("/predict", {"texts": columns["story"], "columns": columns}),
        ("/invocations", {"dataframe_records": ROWS}),
        ("/invocations", {"dataframe_records": as_mlflow}),
    ):
        assert client.post(route, json=body).json()["predictions"] == close_to(answers)
    for body, words in (
        ({"texts": ["a"]}, "'amount' is not given"),
        ({"texts": ["a", "b"], "columns": {"amount": [1]}}, "2 texts but 1 values"),
        ({"rows": [ROWS[0], {"story": "a", "amount": 1}]}, "rows[1] has no 'desk'"),
        ({"rows": [ROWS[0] | {"amount": "many"}]}, "'many', which is not a number"),
        ({"rows": [ROWS[0] | {"desk": ["web"]}]}, "'desk' of row 0"),
        ({"rows": ROWS, "columns": {}}, "goes with `texts`"),
    ):
        reply = client.post("/predict", json=body)
        assert reply.status_code == 422 and words in reply.json()["detail"]

    new = [(" ", 1, "7", "", ""), *labelled(300, seed=1)]
    path = write_csv(tmp_path / "many.csv", new, HEADER)
    counts = json.loads(cli("count", "toy", "--input", path, "--json")[1])["overall"]
    assert [line["level"] for line in counts] == ["topic"] * 3 + ["kind"] * 5
    [work] = [line for line in counts if line["label"] == "ham > work"]
    assert work["predicted"] == pytest.approx(sum(row[-1] == "work" for row in new), abs=3)
    assert "ham > work" in cli("count", "toy", "--input", path)[1]

    german = [(story, f"{amount:.3f}".replace(".", ","), *rest) for story, amount, *rest in new[1:]]
    german[0] = (german[0][0], german[0][1] + "0", *german[0][2:])  # which shows the mark
    figures = []
    for rows, header in ((new[1:], HEADER), (german, ["story", "Amount", *HEADER[2:]])):
        path = write_csv(tmp_path / "judged.csv", rows, header)
        status, output, error = cli("evaluate", "toy", path, "--json")
        assert status == 0, error
        figures.append(json.loads(output)["estimate"]["value"])
    assert figures[0] == figures[1] > 0.8


@pytest.mark.slow
def test_exports_keep_the_columns_and_the_version(trained, cli, tmp_path):
    answers = Predictor("toy").predict(ROWS)
    folder, onnx, int8 = (tmp_path / name for name in ("folder", "onnx", "int8"))
    status, _, error = cli("models", "export", "toy", folder)
    assert status == 0 and "would read only the text" in error
    assert "pipeline(" not in (folder / "README.md").read_text()
    assert cli("models", "export", "toy", onnx, "--format=onnx")[0] == 0
    for exported in (folder, onnx):
        assert Predictor(exported).predict(ROWS) == close_to(answers)

    status, output, error = cli(
        "models", "export", "toy", int8, "--format=onnx", "--int8", "--json"
    )
    assert status == 0, error
    assert json.loads(output)["quantization"]["int8"]["macro_f1"] > 0.8  # the text alone has 0.6

    assert "are paths" in cli("models", "import", folder, "--name=toy", "--class=a")[2]
    assert cli("models", "import", folder, "--name=toy")[0] == 0
    assert Predictor("toy@2").predict(ROWS) == close_to([row | {"version": 2} for row in answers])

    predict = runpy.run_path(program(onnx, "python", "predict.py"))["predict"]
    given = [predict(row["story"], columns=row) for row in ROWS]
    assert json.loads(json.dumps(given)) == close_to(answers)
    with_zeros = ROWS[3] | {"desk": "00\uff17"}  # a wide 7
    assert predict(with_zeros["story"], columns=with_zeros) == given[3]

    node = node_program(onnx)
    for row, answer in zip([*ROWS, with_zeros], [*answers, answers[3]], strict=True):
        printed = subprocess.check_output([*node, row["story"], json.dumps(row)])
        assert json.loads(printed) == [close_to(answer)]
    assert (
        b"Give the column amount" in subprocess.run([*node, "a", "{}"], capture_output=True).stderr
    )


@pytest.mark.slow
def test_mlflow_gives_a_fine_tuned_models_levels(run, tmp_path):
    path = write_csv(tmp_path / "rows.csv", labelled(800), HEADER)
    result = run(path, data__text=["story"], train__recipe="adaptive", **LEVELS)
    texts = [row[0] for row in labelled(40, seed=1)] + ["vote lunch cash", "é", " "]
    answers = Predictor("toy").predict(texts)
    assert {"spam", "ham", "news", None} <= {answer["confident_label"] for answer in answers[:-1]}
    assert from_pyfunc(result, [{"text": text} for text in texts]) == as_pyfunc_gives(answers)


@pytest.mark.slow
def test_the_page_has_a_box_for_each_column(trained, registry):
    from playwright.sync_api import expect

    served = app.create_app(Follower(registry, "toy"), None, None)
    server = uvicorn.Server(uvicorn.Config(served, log_config=None))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        until(lambda: server.started)
        with browser_page() as page:
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            page.get_by_label("story").fill("ba cash de prize fo")
            for amount, path in (("2.5", "spam > other"), ("900", "spam > large")):
                page.get_by_label("amount").fill(amount)  # the desk stays unknown
                page.click("button")
                expect(page.locator("#answer")).to_have_text(path, timeout=60_000)
            expect(page.locator("#levels")).to_contain_text("> large (")
            expect(page.locator("#marked")).to_have_text("ba cash de prize fo")
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.slow
def test_an_onnx_folder_is_confident_where_it_may_stand_in_for_a_machine(run, cli, tmp_path):
    rows = [
        (text, label if number < 150 else "", "news" if number % 10 == 0 else label)
        for number, (text, label) in enumerate(messages(400, ("ham", "spam", "news")))
    ]
    path = write_csv(tmp_path / "rows.csv", rows, ["text", "label", "llm"])
    run(path, train__recipe="ridge", data__machine_label="llm")
    texts = ["ba cash de prize fo", "ba", " "]
    answers = Predictor("toy").predict(texts)
    assert [answers[0]["confident"], answers[2]["confident"]] == [True, False]

    counts = json.loads(cli("count", "toy", "--input", path, "--json")[1])
    assert 100 < counts["measured_rows"] <= 150 and not counts["measures_agreement"]

    folder = tmp_path / "onnx"
    assert cli("models", "export", "toy", folder, "--format=onnx")[0] == 0
    predict = runpy.run_path(program(folder, "python", "predict.py"))["predict"]
    assert json.loads(json.dumps(list(map(predict, texts)))) == close_to(answers)
    printed = subprocess.check_output([*node_program(folder), texts[0]])
    assert json.loads(printed) == close_to(answers[:1])
