"""A database as a source. What depends on its kind is tried on SQLite and on PostgreSQL."""

import csv
import datetime as dt
import pickle
import random
import sqlite3
import subprocess
import sys
import traceback
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa

from finetide.config import load_config
from finetide.config.data import DataConfig
from finetide.data.batch.input_cells import InputCells, to_json
from finetide.data.batch.inputs import cells_between, read_input, with_texts
from finetide.data.batch.text_columns import TextRequest
from finetide.data.readers.database import read_chunks
from finetide.data.sources.engines import reading, writing
from finetide.data.sources.queries import Selection
from finetide.errors import Unreachable, UserError
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from support.databases import TICKETS, execute, make_table, tickets
from support.servers import free_port, until
from support.toys import write_csv

NAMED = {"text": "body", "label": "topic"}
SPEC = Spec("binary", ["body"], "topic", ["ham", "spam"])


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/support.db"


@pytest.fixture
def postgres(postgresql):
    return f"postgresql://{postgresql}/postgres"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request):
    return request.getfixturevalue(request.param)


def read(url, spec=SPEC, **settings):
    return read_input(url, DataConfig(**settings), spec, 1, every_row=True)


def test_the_rows_are_a_files_and_are_cached_in_any_order(url, validated, tmp_path):
    rows = tickets(80)
    make_table(url, "tickets", TICKETS, rows)
    first = validated(url, **NAMED)  # its only table
    as_file = validated(write_csv(tmp_path / "a.csv", rows, ("id", "body", "topic")), **NAMED)
    assert first.table("train") == as_file.table("train")
    assert first.splits == as_file.splits

    for ending in ("ORDER BY random()", "WHERE body NOT LIKE '%:no;%' ORDER BY id DESC; -- all"):
        assert validated(url, query=f"SELECT * FROM tickets {ending}", **NAMED).cached

    for seed, is_cached in enumerate([False, True]):
        shuffled = random.Random(seed).sample(rows, len(rows))
        make_table(url, "bare", "body text, topic text", [row[1:] for row in shuffled])
        bare = validated(url, table="bare", **NAMED)
        assert bare.cached == is_cached
        assert bare.splits == first.splits

    execute(url, "UPDATE tickets SET topic = 'other' WHERE id = 5")
    assert validated(url, table="tickets", **NAMED).summary.labels["other"] == 1


def test_reading_cannot_write(url, tmp_path):
    make_table(url, "tickets", TICKETS, tickets(3))
    for query in (
        "DELETE FROM tickets",
        "SELECT 1; COMMIT; DELETE FROM tickets",
        "WITH one AS (SELECT 1) DELETE FROM tickets RETURNING body",
        "WITH gone AS (DELETE FROM tickets RETURNING body) SELECT * FROM gone",
        "SELECT * INTO copied FROM tickets",
    ):
        with pytest.raises(UserError):
            read(url, query=query)
    for statement in ("DELETE FROM tickets", f"VACUUM INTO '{tmp_path}/copy.db'"):
        with pytest.raises(UserError), reading(url) as connection:
            connection.exec_driver_sql(statement)
            connection.commit()
    with pytest.raises(UserError, match=r"no table .*Its tables are: 'tickets'\."):
        read(url, table="tickets; DROP TABLE tickets")

    assert len(read(url)) == 3
    assert not (tmp_path / "copy.db").exists()


def test_odd_names_are_quoted_and_chunks_keep_the_order(url):
    execute(
        url,
        'CREATE TABLE "Q1.50% ""new"": x" ("select" integer, "Größe, %s" text, "Body" text)',
        "INSERT INTO \"Q1.50% \"\"new\"\": x\" VALUES (3, NULL, 'c'), (2, '', NULL), (1, 'L', 'a')",
    )
    selection = Selection(url, table='Q1.50% "new": x')
    spec = Spec("binary", ["body"], "topic", [], columns={"Größe, %s": "category"})
    request = TextRequest(DataConfig(), spec, 1, every_row=True)
    chunks = [with_texts([table], request) for table in read_chunks(selection, "select", size=2)]
    chunks = pickle.loads(pickle.dumps(chunks))
    assert [chunk.texts[0].to_pylist() for chunk in chunks] == [["c", ""], ["a"]]
    assert [chunk.beside(spec)[0].to_pylist() for chunk in chunks] == [[None, None], ["L"]]
    assert InputCells(chunks[1].tables).place(0).endswith("x], select 1")

    schema = "main" if url.startswith("sqlite") else "public"
    make_table(url, "tickets", TICKETS, [])
    assert len(read(url, table=f"{schema}.tickets")) == 0
    with pytest.raises(UserError, match="has no column 'body'"):
        read(url, query="SELECT id, topic FROM tickets")

    with pytest.raises(ZeroDivisionError), writing(url) as connection:
        connection.exec_driver_sql("CREATE TABLE half (id integer)")
        raise ZeroDivisionError
    assert not sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).has_table("half")


def test_sqlite_columns_of_mixed_types(sqlite, validated):
    labels = [1, 1.0, "1", b"1", 2, "2"]
    rows = [(number, f"text {number}", label, b"\xff" * 99) for number, label in enumerate(labels)]
    rows += [("x-7", "déjà vu".encode(), 2, None), (2**62, 404, 2, 1.5)]
    make_table(sqlite, "tickets", "id, body, topic, attachment", rows)

    found = validated(sqlite, **NAMED)
    assert found.summary.labels == {"1": 4, "2": 4}
    assert {"déjà vu", "404"} < set(found.texts)
    assert [tuple(row.values()) for row in InputCells(read(sqlite).tables).records()] == rows


@pytest.mark.slow
def test_postgresqls_own_types(postgres, validated):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    execute(
        postgres,
        "CREATE TABLE odd (key uuid PRIMARY KEY, payload jsonb, tags text[], amount numeric(9, 2), "
        "made timestamptz, ends date, image bytea, urgent boolean, took interval, ip inet)",
        f"""INSERT INTO odd VALUES ('{uuid}', '{{"body": "lost my card", "n": [1, 2.5]}}',
        '{{card,lost}}', 1.50, '2024-03-01 12:00+02', 'infinity', '\\xff00', true, '1 day',
        '::1')""",
        "INSERT INTO odd (key, payload, tags, amount, made) SELECT gen_random_uuid(), "
        "jsonb_build_object('body', 'pay bill ' || n), '{bill}', 'NaN', now() + n * interval '1 h' "
        "FROM generate_series(1, 30) AS n",
    )
    settings = {"text": "payload.body", "label": "tags", "time": "made"}
    found = validated(postgres, **settings)
    assert found.summary.labels == {"bill": 30, "card": 1, "lost": 1}
    assert found.splits["pay bill 30"] == "test"
    assert validated(f"{postgres}?options=-c%20timezone%3DAsia/Tokyo", **settings).cached

    spec = Spec("binary", ["payload.body"], None, [], columns={"amount": "number"})
    rows = read(postgres, spec)
    assert cells_between(rows.beside(spec), 0, 2) == {"amount": ["1.50", None]}
    cells = InputCells(rows.tables)
    first = next(cells.records())
    assert first["key"] == uuid
    assert first["amount"] == Decimal("1.50")
    assert first["made"] == dt.datetime(2024, 3, 1, 10, tzinfo=dt.UTC)
    assert '"ends": "infinity", "image": "/wA=", "urgent": true' in to_json(first)
    assert len(cells.arrow()) == 31

    execute(postgres, f"UPDATE odd SET payload = NULL WHERE key = '{uuid}'")
    with pytest.raises(
        UserError, match=f"postgres, key '{uuid}', column 'payload.body': the text is"
    ):
        validated(postgres, **settings)


def test_a_bad_row_is_named_by_its_id_or_else_its_text(sqlite, validated):
    make_table(sqlite, "tickets", TICKETS, [*tickets(30), (907, "where is my parcel", None)])
    with pytest.raises(UserError, match=r"support.db \[tickets\], id 907, column 'topic'"):
        validated(sqlite, table="tickets", **NAMED)
    with pytest.raises(UserError, match=r"\[query\], the row with 'where is my parcel', column"):
        validated(sqlite, query="SELECT body, topic FROM tickets", **NAMED)

    summary = validated(sqlite, unlabelled="skip", **NAMED).summary
    with Path(summary.set_aside_file).open(encoding="utf-8-sig") as file:
        assert "support.db, id 907" in [row[0] for row in csv.reader(file)]


def test_versions_of_a_row_need_an_order(sqlite, validated):
    rows = [(*row, 1) for row in tickets(30)] + [(7, "my new words", "other", 2)]
    make_table(sqlite, "history", "id, body, topic, edition", rows)
    with pytest.raises(UserError, match="different rows with '7' under 'id'"):
        validated(sqlite, id="id", **NAMED)
    for order, count in (("edition", 1), ("edition DESC", None)):
        found = validated(sqlite, query=f"SELECT * FROM history ORDER BY {order}", id="id", **NAMED)
        assert found.summary.labels.get("other") == count


def test_corrections_from_a_table_a_query_or_another_database(sqlite, validated, tmp_path):
    rows = [(number, f"text {number}", ["ham", "spam"][number % 2]) for number in range(40)]
    make_table(sqlite, "tickets", TICKETS, rows)

    def labels(source=sqlite, **settings):
        table = "tickets" if source == sqlite else None
        found = validated(source, table=table, id="id", **NAMED, **settings)
        return dict(zip(found.texts, found.labels, strict=True))

    make_table(sqlite, "fixes", "id, topic, day", [])
    assert labels(corrections_table="fixes")["text 2"] == "ham"
    make_table(sqlite, "fixes", "id, topic, day", [(2, "spam", 5)])
    assert labels(corrections_table="fixes")["text 2"] == "spam"
    export = write_csv(tmp_path / "export.csv", rows, ("id", "body", "topic"))
    assert labels(export, corrections=sqlite, corrections_table="fixes")["text 2"] == "spam"

    execute(sqlite, "INSERT INTO fixes VALUES (2, 'ham', 4)")
    with pytest.raises(UserError, match="nothing says which is the later"):
        labels(corrections_table="fixes")
    assert labels(corrections_query="SELECT * FROM fixes ORDER BY day")["text 2"] == "spam"

    numbered = [(1, 4, "ham"), (2, 4, "spam")]
    make_table(sqlite, "numbered", "id integer primary key, ticket_id, topic", numbered)
    with pytest.raises(UserError, match="either 'id' or 'ticket_id' may name the row"):
        labels(corrections_table="numbered")
    query = "SELECT ticket_id AS id, topic FROM numbered ORDER BY numbered.id"
    assert labels(corrections_query=query)["text 4"] == "spam"

    make_table(sqlite, "added", "body, topic", [(f"new {number}", "ham") for number in range(9)])
    queries = [f"SELECT * FROM added ORDER BY body {order}" for order in ("ASC", "DESC")]
    one, other = (validated(sqlite, table="tickets", corrections_query=q, **NAMED) for q in queries)
    assert "new 3" in one.texts
    assert one.table("train") == other.table("train")
    # They are the champion's mistakes, and would make every later version look worse.
    added = [row for row in one.records if row["sentence1"].startswith("new")]
    assert {row["split"] for row in added} == {"train"}
    assert one.table("context/train")["picked"].to_pylist().count(True) == 9


def test_the_columns_beside_the_text_are_required_and_are_not_the_text(write):
    spec = Spec("binary", ["body"], None, [], columns={"text": "category", "amount": "number"})
    path = str(write("text,Amount,message\nweb,,please call me back\nphone,1.5,my card is lost\n"))
    rows = read_input(path, DataConfig(), spec, 1)
    assert rows.chosen.names == ["message"]
    assert rows.beside(spec).to_pydict() == {"text": ["web", "phone"], "amount": [None, "1.5"]}

    path = str(write("body,text,sum\nhello,web,3\n"))
    with pytest.raises(UserError, match="no column 'amount', which the model reads beside"):
        read(path, spec).beside(spec)
    assert read(path, spec, column_map={"sum": "amount"}).beside(spec)["amount"].to_pylist() == [
        "3"
    ]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("{}/missing.db", {}, "There is no database at"),
        ("{}/words.db", {}, "file is not a database"),
        ("{}/support.db", {"query": "SELECT bdy FROM tickets"}, "no such column: bdy"),
        ("{}/support.db", {"corrections_table": "fixes"}, "with data.corrections_table or"),
        ("{}/support.db", {"test": "sqlite:///other.db"}, "data.test cannot be a database"),
        ("{}/support.bak2", {}, "is a SQLite database. Give it .* as sqlite:///PATH"),
        ("sample", {"table": "tickets"}, "sample is no database"),
        ("sample", {"corrections_table": "fixes"}, "Give it as data.corrections"),
        ("sqlite://", {}, "names no file"),
        ("postgresql+asyncpg://127.0.0.1/db", {}, "Begin the address with postgresql://"),
    ],
)
def test_mistakes_are_named(source, settings, message, sqlite, validated, tmp_path):
    make_table(sqlite, "tickets", TICKETS, tickets(3))
    (tmp_path / "support.bak2").write_bytes((tmp_path / "support.db").read_bytes())
    (tmp_path / "words.db").write_text("some words " * 50)
    with pytest.raises(UserError, match=message):
        validated(source.format(tmp_path), **settings)
    assert not (tmp_path / "missing.db").exists()


@pytest.mark.parametrize(
    ("scheme", "module", "package"),
    [
        ("postgresql", "psycopg", r"'finetide\[postgres\]'"),
        ("postgres", "psycopg", r"'finetide\[postgres\]'"),
        ("mysql+pymysql", "pymysql", "pymysql"),
    ],
)
def test_a_missing_driver_is_named(scheme, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"ann@127.0.0.1/db is not installed.*install {package}"):
        read(f"{scheme}://ann:hunter2@127.0.0.1/db")


def failure_of(url, kind):
    with pytest.raises(kind) as error:
        read(url, table="tickets")
    return "".join(traceback.format_exception(error.value))


def test_a_url_in_the_wrong_place_shows_no_password(cli, registry):
    url = "postgresql://ann:hunter2@127.0.0.1:1/shop"
    as_model = cli("predict", url, "A text.")[2]
    as_file = cli("count", "toy", "--input", "rows.csv", "--output", url)[2]
    assert "is no model" in as_model and "cannot be written" in as_file
    assert "hunter2" not in as_model + as_file


def test_no_error_holds_a_password(cli):
    host = f"127.0.0.1:{free_port()}"
    for login, kind in (("hunter2", Unreachable), ("a@127.0.0.1/hunter2", UserError)):
        assert "hunter2" not in failure_of(f"postgresql://ann:{login}@{host}/db", kind)

    url = f"postgresql://ann:hunter2@{host}/db"
    for setting in (f"data.corrections=[{url}, http://x]", f"data.sorce={url}", url):
        status, out, err = cli("validate", "sample", "--set", setting)
        assert status == 2 and "hunter2" not in out + err
    status, out, _ = cli("validate", "sample", "--set", f"predict.output={url}")
    assert status == 0 and f"predict.output=postgresql://ann@{host}/db" in out


@pytest.mark.slow
def test_a_login_and_what_a_record_keeps_of_it(postgres, monkeypatch):
    make_table(postgres, "tickets", TICKETS, tickets(30))
    execute(
        postgres,
        "CREATE ROLE ann LOGIN PASSWORD 'hunter2@/'",
        "GRANT ALL ON tickets TO ann",
        "CREATE SEQUENCE counter",
    )
    with reading(postgres) as connection:
        rules = Path(connection.exec_driver_sql("SHOW hba_file").scalar())
    rules.write_text("host all ann 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    execute(postgres, "SELECT pg_reload_conf()")

    def is_refused():
        try:
            read(postgres.replace("team@", "ann@"))
        except UserError as error:
            return "refused the connection" in str(error)

    until(is_refused)
    assert "hunter2" not in failure_of(postgres.replace("team@", "ann:hunter2@"), UserError)
    with pytest.raises(UserError, match="finetide only reads"):
        read(postgres, query="SELECT nextval('counter')")

    config = load_config(postgres.replace("team@", "ann:hunter2%40%2F@"), {"data.table": "tickets"})
    context = Context(name=config.name)
    files = download(context, config.data)
    kept = DataConfig(**config.shareable()["data"])
    assert config.name == "tickets" and "hunter2" not in f"{kept} {files}"
    assert fetched_with_secrets(context, kept).ref == files.ref
    assert not fetched_with_secrets(context, kept.model_copy(update={"table": "other"}))

    monkeypatch.setenv("PGPASSWORD", "hunter2@/")
    assert download(context, kept).ref == files.ref


def test_a_sqlite_file_is_read_after_its_writer_was_killed(sqlite, tmp_path):
    make_table(sqlite, "tickets", TICKETS, tickets(500))
    code = (
        "import os, sqlite3, sys\n"
        "connection = sqlite3.connect(sys.argv[1])\n"
        "connection.execute('PRAGMA cache_size = 1')\n"
        "connection.execute('UPDATE tickets SET body = zeroblob(5000)')\n"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "support.db"], check=True)
    assert (tmp_path / "support.db-journal").exists()
    assert read(sqlite).texts[0].to_pylist() == [row[1] for row in tickets(500)]


def test_a_configs_database_is_relative_to_it_and_a_flag_replaces_its_table(cli, tmp_path):
    folder = tmp_path / "50% of a team?"
    folder.mkdir()
    make_table(f"sqlite:///{tmp_path}/support.db", "tickets", TICKETS, tickets(60))
    (tmp_path / "support.db").rename(folder / "support.db")
    with sqlite3.connect(folder / "support.db") as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("DELETE FROM tickets WHERE id > 50")

    for source in ("support.db", "sqlite:///support.db"):
        config = folder / "model.yaml"
        config.write_text(f"data: {{source: '{source}', table: tickets, label: topic}}")
        assert "support.db [tickets]: 50 rows" in cli("validate", config)[1]
    _, out, _ = cli("validate", config, "--query", "SELECT * FROM tickets LIMIT 45")
    assert "support.db [query]: 45 rows" in out
    writer.close()
