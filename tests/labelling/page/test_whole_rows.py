"""The page with a machine's answers, columns beside the text, paths, and a database."""

import csv
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from finetide.config import load_config
from finetide.config.loading import parse_assignment
from finetide.data import review_format as c
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.spec import SPLITS, Spec
from finetide.steps.ask_llm import ask_if_configured
from finetide.steps.context import Context
from finetide.steps.download import download
from support import llm as replay
from support.page import DESCRIBED, ROWS, TRUTH, Page
from support.toys import messages, write_csv

llm = replay.llm


def answer(page, row, label):
    given = {"id": row["id"], "labels": [label], "reason": row["reason"] or c.FOUND}
    page.post("answers", answers=[given], by="first")


def dataset_of(page, validated):
    data = load_config(page.project.config_file).data
    found = validated(**data.model_dump(exclude_defaults=True))
    return Dataset(found.ref, found.folder, Spec.load(found.folder))


def test_a_machines_rows_are_disputed_or_drawn_blind_and_are_no_ones_labels(
    tmp_path, toy, validated
):
    mistaken = {text for text, _ in ROWS[::6]}
    wrong = {"ham": "spam", "spam": "news", "news": "ham"}
    said = {text: wrong[label] if text in mistaken else label for text, label in ROWS}
    rows = [(text, "", f"Label: {said[text]}", 0.9, "web") for text, _ in ROWS]
    header = ["text", "label", "llm", "predicted_score", "channel"]
    source = write_csv(tmp_path / "rows.csv", rows, header)
    page = Page(source, toy, settings={"data.machine_label": "llm"}).catch_up()
    state = page.get("state")
    assert (state["labelled"], state["by_machine"], state["suspects"]) == (0, len(ROWS), 0)
    assert not page.labelled() and not state["estimate"]

    seen = []
    for _ in range(24):
        row = page.next()
        seen.append(row)
        answer(page, row, TRUTH[row["texts"][0]])
        assert row["context"] == {"channel": "web"}
    drawn = [row for row in seen if row["reason"] == c.AT_RANDOM]
    assert len(drawn) == 12
    assert not any(row["suggested"] or row["likely"] or row["machine"] for row in drawn)
    disputed = [row for row in seen if row["reason"] == c.DISPUTED]
    assert len(disputed) >= 5
    for row in disputed:
        assert row["machine"] == [said[row["texts"][0]]] != row["suggested"]
    assert sum(row["texts"][0] in mistaken for row in disputed) > len(disputed) / 2
    assert page.catch_up().get("state")["estimate"]["rows"] == 12

    assert len(page.path.read_text().splitlines()) == 24
    dataset = dataset_of(page, validated)
    assert dataset.by_machine(*SPLITS).sum() == len(ROWS) - 24
    held_out = dataset.texts("validation")[0] + dataset.texts("test")[0]
    assert set(held_out) == {row["texts"][0] for row in drawn}

    page.post("classes", old="news", name="world")
    again = Page(source, toy, classes={}).catch_up()  # without the setting
    assert again.next()["context"] == {"channel": "web"}
    assert set(again.learner.session.machine_answers.values()) == {"ham", "spam", "world"}


def test_a_text_beside_other_columns_is_another_row(tmp_path, toy, validated):
    texts = [text for text, _ in messages(40)]
    rows = [(text, desk, "12.50") for text in texts for desk in ("007", "web")]
    source = write_csv(tmp_path / "rows.csv", rows, ["text", "desk", "amount"])
    options = {"classes": {"ham": "", "spam": ""}, "answers": tmp_path / "out/answers.csv"}
    truth = {"007": "spam", "web": "ham"}

    page = Page(source, toy, **options)
    page.give([(texts[0], "spam")])
    page = Page(source, toy, settings={"data.columns": ["desk", "amount"]}, **options)
    [moved] = page.post("search", among="labelled")["rows"]
    assert moved["columns"] == [["desk", "007"], ["amount", "12.50"]] and not moved["context"]
    assert page.get("state")["rows"] == 80

    for row in page.post("search", count=59)["rows"]:
        answer(page, row, truth[row["columns"][0][1]])
    picks = page.catch_up().learner.session.refit.picks
    desks = [dict(page.learner.session.columns(pick.place))["desk"] for pick in picks]
    assert picks and [pick.suggested for pick in picks] == [[truth[desk]] for desk in desks]

    # A spreadsheet saves it, and the person has changed one label.
    header, first, *others = csv.reader(page.path.read_text("utf-8-sig").splitlines())
    first[1] = "ham"
    lines = [[{"007": "7", "12.50": "12.5"}.get(x, x) for x in line] for line in [first, *others]]
    write_csv(page.path, lines, header)
    assert page.get("state")["labelled"] == 60 and page.path.read_text().count(",007,") > 20

    dataset = dataset_of(page, validated)
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    pairs = Counter(zip(dataset.cells(*SPLITS)["desk"], labels, strict=True))
    assert pairs.total() == 60 and pairs["007", "ham"] == 1 and not pairs["web", "spam"]

    with pytest.raises(UserError, match="only 'desk' can tell apart"):
        Page(source, toy, settings={"data.columns": ["amount"]}, **options)


def test_paths_from_a_table_with_its_texts_in_another(tmp_path, toy, validated):
    paths = {"ham": ("mail", "ham"), "spam": ("mail", "spam"), "news": ("news", None)}
    database = tmp_path / "desk.db"
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE done (text, kind, sort)")
        connection.executemany(
            "INSERT INTO done VALUES (?, ?, ?)", [(text, *paths[k]) for text, k in ROWS[:100]]
        )
        connection.execute("CREATE TABLE new (text, kind, sort)")
        connection.executemany(
            "INSERT INTO new VALUES (?, 'guess', NULL)", [row[:1] for row in ROWS[100:]]
        )
    data = {"data.table": "done", "data.levels": ["kind", "sort"], "name": "inbox"}
    page = Page(database, toy, load_config(database, data), {}, texts={"data.table": "new"})
    state = page.catch_up().get("state")
    assert (state["rows"], state["labelled"], state["levels"]) == (150, 100, ["kind", "sort"])
    assert page.sizes().keys() == {"mail > ham", "mail > spam", "news"}

    assert page.post("classes", name="news>sport")["name"] == "news > sport"
    assert "leaves a level out" in page.post("classes", 422, name="> sport")["detail"]
    row = page.next()
    assert not row["context"]
    answer(page, row, "news > sport")
    assert page.as_run_reads_it(validated)[row["texts"][0]] == "news > sport"


@pytest.mark.parametrize(
    ("settings", "is_multilabel", "problem"),
    [
        ({"data.machine_label": "reason"}, True, "one class a row"),
        ({"data.columns": ["reason"]}, False, "has a column 'reason' of its own"),
        ({"data.columns": ["day"]}, False, "holds dates"),
        ({"data.columns": ["amount"]}, False, "no column 'amount'"),
    ],
)
def test_what_cannot_work_is_refused(settings, is_multilabel, problem, tmp_path, toy):
    rows = [(text, "ham", "2026-01-02") for text, _ in ROWS]
    source = write_csv(tmp_path / "rows.csv", rows, ["text", "reason", "day"])
    with pytest.raises(UserError, match=problem):
        Page(source, toy, settings=settings, is_multilabel=is_multilabel)


def test_an_llms_kept_answers_are_offered_and_it_is_asked_nothing(llm, tmp_path, toy):
    def ask(config):
        context = Context(name="inbox")
        ask_if_configured(context, download(context, config.data), config)

    llm.answers = TRUTH
    source = write_csv(tmp_path / "rows.csv", [[text] for text in TRUTH], ["text"])
    settings = {"llm.url": llm.url, "llm.model": "replay", "llm.max_rows": 40}
    own = load_config(source, settings | {"name": "inbox", "data.classes": DESCRIBED})
    page = Page(source, toy, own, classes={})
    assert page.sizes().keys() == DESCRIBED.keys() and not page.get("state")["by_machine"]
    assert not llm.requests

    ask(own)
    page = Page(source, toy, own, classes={})
    assert page.get("state")["by_machine"] == len(llm.requests) == 40
    page.give(ROWS[:20])
    ask(load_config(page.project.config_file))  # as the button does
    assert len(llm.texts) == len(set(llm.texts)) == 80


def test_a_password_reaches_the_buttons_run_and_no_file(server, tmp_path, toy, home):
    export = write_csv(tmp_path / "rows.csv", ROWS).read_bytes()
    server.pages["/rows.csv"] = lambda ask: ask.answer(export)
    address = f"{server.url}/rows.csv?token=hunter2"
    project = Page(address, toy).project
    settings = dict(
        parse_assignment(flag.removeprefix("--set=")) for flag in project.secret_flags()
    )
    assert load_config(project.config_file, settings).data.source == address
    assert not any(b"hunter2" in file.read_bytes() for file in home.rglob("*") if file.is_file())
