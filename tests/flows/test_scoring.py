"""Answers for the rows that have none, in a table or a folder."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from finetide.config.loading import changed
from finetide.config.predict import PredictConfig
from finetide.data.batch.answer_folder import AnswerFolder
from finetide.data.batch.answer_rows import Layout
from finetide.data.batch.answer_table import AnswerTable
from finetide.data.batch.scoring_settings import output_key
from finetide.data.sources.engines import writing
from finetide.errors import Unavailable, UserError
from finetide.flows.scoring import score
from finetide.inference import predicting
from finetide.registry.versions import CHAMPION
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.store.store import Store
from finetide.system.processes import running
from support.servers import FINETIDE, task_runs, until
from support.toys import messages, write_csv


def sql(database, statement, rows=None):
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        connection.row_factory = sqlite3.Row
        if rows is not None:
            return connection.executemany(statement, rows)
        return [dict(row) for row in connection.execute(statement)]


def add_rows(database, ids):
    sql(database, "CREATE TABLE IF NOT EXISTS mail (id INTEGER, text TEXT)")
    texts = [text for text, _ in messages(max(ids) + 1, seed=5)]
    sql(database, "INSERT INTO mail VALUES (?, ?)", [(id, texts[id]) for id in ids])


def count(database):
    has_table = sql(database, "SELECT 1 FROM sqlite_master WHERE name = 'answers'")
    return sql(database, "SELECT count(*) AS n FROM answers")[0]["n"] if has_table else 0


@pytest.fixture
def database(tmp_path):
    add_rows(tmp_path / "shop.db", range(25))
    return tmp_path / "shop.db"


@pytest.fixture
def promote(registry):
    return lambda version: registry.client.set_registered_model_alias("toy", CHAMPION, version)


@pytest.fixture
def trained(run, tmp_path):
    def train(rows=60):
        return run(write_csv(tmp_path / "labels.csv", messages(rows)), train__recipe="ridge")

    train()
    return train


def scored(source, model="toy", context=None, **section):
    """The flow's work, with its steps as plain calls."""
    section = {"id": "id", "part_rows": 10} | section
    config = changed({"name": "toy", "data": {"source": str(source)}, "predict": section}, {})
    return score(context or Context(), config, str(model))


@pytest.mark.parametrize("kind", ["table", "folder"])
def test_each_id_is_answered_once_by_one_version_and_again_only_if_asked(
    kind, trained, promote, database, tmp_path, monkeypatch
):
    folder = tmp_path / "answers"
    output = {"output_table": "answers"} if kind == "table" else {"output": str(folder)}

    def night(**more):
        return scored(database, table="mail", **output, **more)

    def answers():
        if kind == "table":
            return sql(database, "SELECT * FROM answers ORDER BY id")
        return pq.read_table(folder).sort_by("id").to_pylist()

    trained(80)
    promote("1")
    predict = predicting.predict
    sizes = []

    def predicting_while_another_is_promoted(model, texts, cells):
        promote("2")
        sizes.append(len(texts[0]))
        return predict(model, texts, cells)

    monkeypatch.setattr(predicting, "predict", predicting_while_another_is_promoted)
    sql(database, "UPDATE mail SET text = NULL WHERE id = 3")
    result = night()
    assert (result.scored, result.empty, sizes) == (25, 1, [10, 10, 5])
    first = answers()
    truth = [label for _, label in messages(25, seed=5)]
    assert [row["predicted_label"] for row in first] == [*truth[:3], None, *truth[4:]]
    assert {(row["predicted_model"], row["predicted_version"]) for row in first} == {("toy", 1)}
    assert first[0]["id"] == 0 and first[0]["predicted_score"] > 0.5 and first[0]["predicted_at"]

    assert night().scored == 0
    add_rows(database, [24, 25, 25, 26])
    assert night().scored == 2 and answers()[:25] == first
    assert [row["predicted_version"] for row in answers()[25:]] == [2, 2]

    # A run that ends between scoring a part and writing it leaves that part for the next.
    destination = AnswerTable if kind == "table" else AnswerFolder
    write = destination.write

    def writing_one_part(self, *arguments):
        write(self, *arguments)
        patch.setattr(destination, "write", lambda *_: sys.exit())

    add_rows(database, [27])
    sizes.clear()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(destination, "write", writing_one_part)
        night(rescore=True)
    assert [row["id"] for row in answers()] == list(range(28))
    assert night(rescore=True).rescored == 16 and sum(sizes) == 26
    assert [(row["id"], row["predicted_version"]) for row in answers()] == [
        (id, 2) for id in range(28)
    ]
    assert not Store().children("part-rows") and not Store().children("score-part")

    assert "1 had no text" in result.in_words()
    sql(database, "UPDATE mail SET text = 'cash prize' WHERE id = 3")
    assert [night().scored, night().scored] == [1, 0]
    assert len(answers()) == 28 and answers()[3]["predicted_label"] == "spam"


def test_what_is_not_its_own_or_has_two_readings_is_refused(trained, registry, database, tmp_path):
    def refused(message, source=database, table="mail", **section):
        before = database.read_bytes()
        with pytest.raises(UserError, match=message):
            scored(source, table=table, **section)
        assert database.read_bytes() == before

    odd = 'new "answers"; DROP TABLE mail; -- 100%'
    assert scored(database, table="mail", output_table=odd).scored == 25
    sql(database, "CREATE TABLE copy (id, predicted_model, predicted_version, predicted_at)")
    stamps = "predicted_model, predicted_version, predicted_at"
    sql(database, f"CREATE TABLE churn (id PRIMARY KEY, predicted_churn, {stamps})")
    for name in ("mail", "MAIL", "copy", "churn"):
        refused("is not finetide's", output_table=name)
    refused("go by 'id', not 'text'", output_table=odd, id="text")
    folder = registry.model_folder(registry.get("toy"))
    refused("answers of the model 'toy'", model=folder, output_table=odd)
    refused("has no version", model=folder, output_table="other", rescore=True)
    refused("is not finetide's", output=str(tmp_path))
    refused("Name the table of answers", output=str(database))
    refused("is no database", output=str(tmp_path / "new"), output_table="answers")
    refused("has no column 'key'", output_table="answers", id="key")

    for query, message in {
        "SELECT 7 AS id, text FROM mail": "different rows whose 'id' is '7'",
        "SELECT nullif(id, 4) AS id, text FROM mail": "has no 'id'",
    }.items():
        refused(message, table=None, query=query, output_table="answers")
    lettered = "SELECT 'A' || id AS id, text FROM mail"
    refused("are whole numbers, and 'A0' is none", table=None, query=lettered, output_table=odd)

    inbox = tmp_path / "inbox"
    write_csv(inbox / "1.csv", [("007", "lunch garden"), ("7", "lunch garden")], ["id", "text"])
    write_csv(inbox / "2.csv", [("007", "cash prize")], ["id", "text"])
    refused("read as rows to score", inbox, table=None, output=str(inbox / "answers"))
    scored(inbox, output=str(tmp_path / "new"))
    answers = pq.read_table(tmp_path / "new", columns=["id", "predicted_label"]).to_pydict()
    assert answers == {"id": ["007", "7"], "predicted_label": ["spam", "ham"]}


@pytest.mark.parametrize(
    ("task", "answer"),
    [("multilabel", {"labels": ["a"], "scores": {"a": 0.75}}), ("regression", {"value": 2.5})],
)
def test_other_tasks_have_columns_of_their_own(task, answer, tmp_path):
    layout = Layout.of("toy", "id", Spec(task, ["text"], "label", ["a"]), has_llm=False)
    folder = AnswerFolder(tmp_path / "answers", layout)
    for destination in (folder, AnswerTable(str(tmp_path / "new.db"), "answers", layout)):
        destination.prepare("text")
        destination.write(layout.rows(["x"], [answer]), [""])
    in_folder = pq.read_table(tmp_path / "answers").to_pylist()
    for row in (*in_folder, *sql(tmp_path / "new.db", "SELECT * FROM answers")):
        assert {field: json.loads(str(row[f"predicted_{field}"])) for field in answer} == answer


def test_a_table_gains_the_columns_that_a_version_needs_and_keeps_no_stale_cell(tmp_path):
    spec = Spec("binary", ["text"], "label", ["a > b", "a > c"])
    levels = [{"label": "a", "score": 1.0}]
    answer = {"label": "a > b", "version": 1, "levels": levels, "confident_label": "a"}
    for key, each in enumerate([spec, replace(spec, levels=["top", "sub"])]):
        layout = Layout.of("toy", "the id", each, has_llm=False)
        table = AnswerTable(str(tmp_path / "new.db"), "100% sure", layout)
        table.prepare("integer")
        table.write(layout.rows([str(key)], [answer]), [""])
    old, new = sql(tmp_path / "new.db", 'SELECT * FROM "100% sure"')
    assert (old["predicted_levels"], json.loads(new["predicted_levels"])) == (None, levels)
    assert new["predicted_confident_label"] == "a"

    layout = Layout.of("toy", "the id", spec, has_llm=False)
    table = AnswerTable(str(tmp_path / "new.db"), "100% sure", layout)
    table.prepare("integer")
    table.write(layout.rows(["1"], [{"label": "a > c", "version": 2}]), [""])
    _, again = sql(tmp_path / "new.db", 'SELECT * FROM "100% sure"')
    assert again["predicted_label"] == "a > c"
    assert again["predicted_levels"] is again["predicted_confident_label"] is None


def test_runs_wait_for_each_other_however_their_output_is_written(tmp_path):
    def key(output, table=None):
        return output_key(PredictConfig(output=str(output), output_table=table))

    (tmp_path / "link").symlink_to(tmp_path / "answers")
    assert key(tmp_path / "link") == key(f"file://{tmp_path}/answers/") != key(tmp_path)
    assert key(tmp_path / "a.db", "topics") == key(f"sqlite:///{tmp_path}/a.db", "Topics")
    nightly = key("postgresql://ann:hunter2@db/shop?sslmode=require", "topics")
    assert nightly == key("postgresql+psycopg://bo@db/shop", "topics")
    assert nightly != key("postgresql://bo@db/other", "topics")


def test_ids_that_look_alike_each_get_one_answer(trained, tmp_path):
    ids = [1, "01", 1.5, "a", "A", " a", "a ", "NULL", "None", "nan", 2**63 - 1, "é", "e\u0301"]
    database = tmp_path / "odd.db"
    sql(database, "CREATE TABLE mail (id, text)")
    sql(database, "INSERT INTO mail VALUES (?, 'cash prize')", [(id,) for id in [*ids, "1", 1.0]])

    for output in ({"output_table": "answers"}, {"output": str(tmp_path / "answers")}):
        nights = [scored(database, table="mail", **output).scored for _ in range(2)]
        assert nights == [len(ids), 0]
    in_folder = pq.read_table(tmp_path / "answers").to_pylist()
    for answers in (in_folder, sql(database, "SELECT id FROM answers")):
        assert sorted(row["id"] for row in answers) == sorted(map(str, ids))


def test_a_models_columns_are_read_from_flags_files_and_tables(run, cli, database, tmp_path):
    # The text says nothing, so only a model that gets the amount can be right.
    rows = [(text, n % 2 * 90 + n % 7, "ab"[n % 2]) for n, (text, _) in enumerate(messages(80))]
    labels = write_csv(tmp_path / "paid.csv", rows, ["text", "the amount", "label"])
    columns = {"data__columns": ["the amount"], "data__accept": ["leaking_columns"]}
    run(labels, train__recipe="ridge", data__text="text", **columns)

    for amount, label in (("2", "a"), ("95", "b")):
        _, printed, _ = cli("predict", "toy", "lunch", f"--column=the amount={amount}", "--json")
        assert json.loads(printed)[0]["label"] == label
    assert "--column 'the amount='" in cli("predict", "toy", "lunch")[2]
    assert "reads 'the amount'" in cli("predict", "toy", "lunch", "--column=amount=2")[2]

    query = 'SELECT id, text, id % 2 * 95 AS "the amount" FROM mail'
    scored(database, query=query, output_table="answers")
    in_table = sql(database, "SELECT predicted_label FROM answers ORDER BY id")
    file = tmp_path / "out.parquet"
    cli("predict", "toy", "--input", database, "--query", query, "--output", file)
    assert in_table == pq.read_table(file, columns=["predicted_label"]).to_pylist()
    assert "".join(row["predicted_label"] for row in in_table) == "ab" * 12 + "a"

    query = """SELECT id, text, iif(id = 9, 'much', 1) AS "the amount" FROM mail"""
    assert "id 9: The column" in cli("predict", "toy", "--input", database, "--query", query)[2]
    with pytest.raises(UserError, match="The row '9': The column 'the amount' holds 'much'"):
        scored(database, query=query, output_table="other")


@pytest.mark.slow
def test_on_postgresql_the_answers_join_their_rows_whatever_the_id_is(trained, postgresql):
    url = f"postgresql://{postgresql}/postgres"
    with writing(url) as connection:
        connection.exec_driver_sql(
            "CREATE SCHEMA reports; CREATE TABLE mail AS SELECT n AS whole, n::numeric(12) AS"
            ' exact, gen_random_uuid() AS random, gen_random_uuid()::text AS "Odd\'s",'
            " 'cash' AS text FROM generate_series(1, 15) n"
        )
    for id in ("whole", "exact", "random", "Odd's"):
        section = {"table": "mail", "id": id, "output_table": f"reports.by {id}"}
        assert [scored(url, **section).scored for _ in range(2)] == [15, 0]
        with writing(url) as connection:
            connection.exec_driver_sql(f'UPDATE reports."by {id}" SET predicted_version = 0')
        assert scored(url, **section, rescore=True).rescored == 15
        with writing(url) as connection:
            joined = f'SELECT predicted_version FROM mail JOIN reports."by {id}" USING ("{id}")'
            assert connection.exec_driver_sql(joined).scalars().all() == [1] * 15


def by_hand(database, *more):
    rows = ["--input", database, "--table=mail", "--id=id"]
    return ["predict", "toy", *rows, "--output", database, "--output-table=answers", *more]


def has_unwritten_part(database):
    root = Store().local_root
    with suppress(FileNotFoundError, ValueError):  # a written part is just being removed
        [rows] = root.glob("part-rows/*/*/rows.json")
        first_id = json.loads(rows.read_text())["ids"][0]
        is_written = sql(database, f"SELECT 1 FROM answers WHERE id = {first_id}")
        return not is_written and list(root.glob("score-part/*/manifest.json"))


@pytest.mark.slow
def test_parts_are_retried_tasks_and_a_kill_loses_at_most_one(
    trained, cli, prefect, database, monkeypatch
):
    from prefect.client.schemas.filters import FlowRunFilter

    write = AnswerTable.write
    failures = [Unavailable("The database is away.")]

    def failing_once(self, *arguments):
        if failures:
            raise failures.pop()
        write(self, *arguments)

    monkeypatch.setattr(AnswerTable, "write", failing_once)
    status, printed, _ = cli(*by_hand(database, "--json"))
    assert status == 0 and json.loads(printed)["scored"] == 25

    def latest_run():
        return prefect.read_flow_runs(sort="START_TIME_DESC", limit=1)[0]

    assert task_runs(prefect, latest_run().id, 4)["write-answers"].run_count == 2

    # While this test holds the database, the command can score a part and not write it.
    add_rows(database, range(25, 625))
    command = [*FINETIDE, *map(str, by_hand(database, "--set=predict.part_rows=50"))]
    with (
        subprocess.Popen(command) as process,
        closing(sqlite3.connect(database, timeout=60)) as holder,
    ):
        until(lambda: count(database) > 25, pause=0.01)
        holder.execute("BEGIN IMMEDIATE")
        until(lambda: has_unwritten_part(database))
        process.kill()
    written = count(database)
    assert 25 < written < 625 and written % 50 == 25

    status, printed, _ = cli(*by_hand(database, "--set=predict.part_rows=50", "--json"))
    assert status == 0 and json.loads(printed)["scored"] == 625 - written
    this_run = FlowRunFilter(id={"any_": [latest_run().id]})

    def cached():
        runs = prefect.read_task_runs(flow_run_filter=this_run)
        return [run.name for run in runs if run.state_name == "Cached"]

    assert until(cached, 30) == ["score-part"]
    assert [row["id"] for row in sql(database, "SELECT id FROM answers ORDER BY id")] == list(
        range(625)
    )


@pytest.mark.slow
def test_a_cluster_finishes_though_one_of_two_workers_is_killed(
    trained, cli, prefect, database, tmp_path
):
    from distributed import Client, LocalCluster

    add_rows(database, range(25, 300))
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    flags = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-nanny", "--nthreads=1"]
    with ExitStack() as stack:
        address = stack.enter_context(LocalCluster(n_workers=0, **on_loopback)).scheduler_address
        for name in ("one", "two"):  # they have no registry, and know of no server
            env = {key: value for key, value in os.environ.items() if "PREFECT_API" not in key}
            env["FINETIDE_HOME"] = str(tmp_path / name)
            worker = [sys.executable, "-m", "dask", "worker", address, *flags]
            stack.enter_context(running(worker, env=env, stderr=subprocess.DEVNULL))
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        pids = client.run(os.getpid)

        def kill_a_busy_worker():
            until(lambda: count(database), 300, pause=0.02)
            busy = until(lambda: [at for at, keys in client.processing().items() if keys], 20, 0.01)
            os.kill(pids[busy[0]], signal.SIGKILL)
            return count(database)

        killing = stack.enter_context(ThreadPoolExecutor()).submit(kill_a_busy_worker)
        status, _, _ = cli(*by_hand(database, "--cluster", address, "--set=predict.part_rows=20"))
        assert status == 0 and 0 < killing.result() < 300 and len(client.nthreads()) == 1

    answers = sql(database, "SELECT * FROM answers ORDER BY id")
    assert [row["id"] for row in answers] == list(range(300))
    scored(database, table="mail", output_table="here", part_rows=20)
    here = sql(database, "SELECT * FROM here ORDER BY id")
    for name in ("predicted_label", "predicted_score", "predicted_version"):
        assert [row[name] for row in answers] == [row[name] for row in here]
