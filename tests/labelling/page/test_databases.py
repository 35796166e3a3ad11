"""The page on the rows of a database."""

from finetide.config import load_config
from support.databases import TICKETS, make_table
from support.page import ROWS, Page


def test_one_query_gives_the_labelled_rows_and_another_the_texts(toy, tmp_path, validated, caplog):
    url = f"sqlite:///{tmp_path}/support.db"
    rows = [(id, text, topic if id < 60 else None) for id, (text, topic) in enumerate(ROWS)]
    make_table(url, "tickets", TICKETS, rows)
    labelled = "SELECT * FROM tickets WHERE topic IS NOT NULL"
    settings = {"name": "inbox", "data.text": "body", "data.label": "topic"}
    own = load_config(url, settings | {"data.query": labelled})

    new = "SELECT id, body FROM tickets WHERE topic IS NULL"
    page = Page(url, toy, own, texts=settings | {"data.query": new})
    page.give(ROWS[60:70])
    assert page.as_run_reads_it(validated) == dict(ROWS[:70])
    assert "are not used" not in caplog.text

    Page(url, toy, own, texts=settings | {"data.query": "SELECT * FROM tickets"})
    assert "The labels in these texts are not used" in caplog.text
