"""What the labelling page tells a person, in Chromium. A regression has no such page."""

import errno
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from finetide.labelling.page.session import Session
from support.browsing import LONG_NAME, check_fits, served
from support.page import DESCRIBED, ROWS, SECRET, Page
from support.servers import browser_page
from support.toys import write_csv

pytestmark = pytest.mark.slow
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        page.set_extra_http_headers({"authorization": f"Bearer {SECRET}"})
        yield page


@contextmanager
def opened(page, labelling, view="label"):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    with served(labelling.catch_up().client.app) as address:
        page.goto(f"{address}/#{view}")
        yield
        page.goto("about:blank")
    assert not errors


def check_every_view_fits(page, name):
    views = {"Label": ".choice", "Find": ".rows .text", "Check": "h2", "Classes": ".rows .name"}
    for view, content in (views | {"Progress": ".bars"}).items():
        page.click(f"nav >> text={view}")
        page.wait_for_selector(content)
        check_fits(page, f"labelling-{name}-{view.lower()}")


def test_a_page_that_has_run_nothing_shows_the_champion(page, run, registry, toy, tmp_path):
    rows = [(text, LONG_NAME if label == "spam" else label) for text, label in ROWS]
    answered = [(text, label, label) for text, label in rows[:80]]
    source = write_csv(tmp_path / "rows.csv", answered, ["text", "label", "llm"])
    run(source, name=LONG_NAME, train__recipe="ridge", data__machine_label="llm")
    record = registry.record(registry.get(LONG_NAME))
    texts = write_csv(tmp_path / "new.csv", [[text] for text, _ in rows[80:90]], ["text"])

    with opened(page, Page(texts, toy, classes={}, texts={"name": LONG_NAME}), "progress"):
        model = page.locator(".model")
        expect(model).to_contain_text(f"{LONG_NAME}@1 is the champion.")
        expect(model).to_contain_text(record.headline.in_words())
        expect(model).to_contain_text(record.takeover.in_words())
        expect(model).to_contain_text("Promoted: ")
        check_every_view_fits(page, "champion")
        page.click("text=Show the report")
        expect(page.frame_locator("iframe").locator("h1")).to_contain_text(LONG_NAME)


def test_nothing_typed_or_ticked_is_lost_and_trouble_is_told(page, toy, tmp_path, monkeypatch):
    source = write_csv(tmp_path / "new.csv", [[text] for text, _ in ROWS[:40]], ["text"])
    labelling = Page(source, toy, classes=DESCRIBED | {LONG_NAME: ""}, is_multilabel=True)
    labelling.give(ROWS[:12])
    with opened(page, labelling):
        expect(page.locator(".status")).to_contain_text("only 12 were chosen at random")
        check_every_view_fits(page, "multilabel")
        expect(page.locator(".caution")).to_contain_text("only 12 random rows")

        page.click("nav >> text=Classes")
        page.click("text=New class")
        page.fill("dialog [name=name]", "late, lost")
        page.fill("dialog [name=description]", "parcels")
        page.keyboard.press("Enter")
        expect(page.locator("dialog .refusal")).to_contain_text("cannot be a class")
        assert page.input_value("dialog [name=name]") == "late, lost"
        check_fits(page, "labelling-refused")
        page.fill("dialog [name=name]", "late")
        page.keyboard.press("Enter")
        expect(page.locator(".rows li", has_text="late")).to_contain_text("parcels")

        page.click("nav >> text=Find")
        ticked = [text for text, _ in ROWS[12:14]]
        for text in ticked:
            page.fill("input[type=search]", text)
            page.keyboard.press("Enter")
            expect(page.locator(".bar .hint")).to_have_text("1 text")
            page.locator(".rows li", has_text=text).locator("input").check()
        expect(page.locator(".rows li:has(:checked) .text")).to_have_text(ticked)
        check_fits(page, "labelling-ticked")

        may_fail = threading.Event()

        def slow_then_full(*_, **__):
            may_fail.wait(120)
            raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as disk:
            disk.setattr(Session, "answer", slow_then_full)
            page.click("text=Label 2 ticked")
            page.keyboard.type("1\n")
            expect(page.locator("#slow")).to_be_visible()
            may_fail.set()
            expect(page.locator("#trouble")).to_contain_text("Not saved. No space left on device.")
            expect(page.locator("#slow")).to_be_hidden()
        page.click("text=Try again")
        expect(page.locator(".bar")).to_contain_text("Saved 2 as ham")
        assert [labelling.labelled()[text] for text in ticked] == ["ham", "ham"]


def test_pairs_that_another_tab_holds_are_named(page, toy, tmp_path):
    pairs = [(ROWS[0][0], f"{LONG_NAME} " * 3), (ROWS[1][0], ROWS[2][0])]
    source = write_csv(tmp_path / "pairs.csv", pairs, ["first", "second"])
    labelling = Page(source, toy, texts={"data.text": ["first", "second"]})
    with opened(page, labelling):
        expect(page.locator(".row .text")).to_have_count(2)
        check_every_view_fits(page, "pairs")
        assert labelling.next("another")
        page.click("nav >> text=Label")
        page.click(".choice")
        expect(page.locator(".row")).to_contain_text("1 text is held by another tab")
        check_fits(page, "labelling-held")
