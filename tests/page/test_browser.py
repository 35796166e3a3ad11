"""The page as a person meets it: the real command, in Chromium."""

import json
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from finetide.system.processes import running
from support.servers import FINETIDE, browser_page, free_port, until
from support.toys import TOPICS, messages, write_csv

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=\"document.title='run'\"> cash prize"
TRUTH = dict(messages(150, list(TOPICS))) | {MARKUP: "spam"}
expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def start(toy, tmp_path, page):
    """Starts the command, on the same port each time, and gives its process."""
    source = write_csv(tmp_path / "inbox.csv", [[text] for text in TRUTH], ["text"])
    port, errors = free_port(), []
    command = [*FINETIDE, "label", source, f"--port={port}", f"--answers={tmp_path}/answers.jsonl"]
    command += [f"--set=model.checkpoint={toy}", "--set=effort=quick"]
    page.on("pageerror", lambda error: errors.append(error))
    page.set_default_timeout(120_000)
    with ExitStack() as stack:

        def start(*arguments):
            child = stack.enter_context(running([*command, *arguments]))
            until(lambda: httpx.get(f"http://127.0.0.1:{port}", timeout=120))
            if page.url == "about:blank":
                page.goto(f"http://127.0.0.1:{port}")
            return child.process

        yield start
    assert not errors


def saved(tmp_path):
    rows = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    return {row["text"]: row.get("label", row.get("labels")) for row in rows}


def press(page, *keys):
    """Gives the text that the keys were about, once another shows."""
    text = page.inner_text(".row .text")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".row .text")).not_to_have_text(text)
    return text


def test_from_no_labels_to_a_champion(start, page, registry, prefect, tmp_path):
    keys = {"ham": "1", "spam": "2", "news": "3"}
    server = start(*(f"--class={name}: {' '.join(words)}" for name, words in TOPICS.items()))
    first = page.inner_text(".row .text")
    page.reload()
    assert press(page, "Enter") == first and saved(tmp_path) == {first: TRUTH[first]}
    press(page, "ArrowLeft")
    assert saved(tmp_path) == {} and page.inner_text(".row .text") == first
    for _ in range(60):
        press(page, keys[TRUTH[page.inner_text(".row .text")]])

    server.kill()
    server.wait()
    page.keyboard.press(keys[TRUTH[unsaved := page.inner_text(".row .text")]])
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    start()
    press(page, "Enter")  # on "Try again"
    assert len(saved(tmp_path)) == 61 and unsaved in saved(tmp_path)

    page.click("nav >> text=Find")
    page.fill("input[type=search]", "prize")
    page.keyboard.press("Enter")
    expect(page.locator(".rows li").filter(has_not_text="prize")).to_have_count(0)
    page.click("text=Tick all")
    page.keyboard.press("Enter")
    page.keyboard.press("2")
    expect(page.locator(".bar")).to_contain_text("as spam")
    assert MARKUP in saved(tmp_path) and saved(tmp_path).items() <= TRUTH.items()
    page.click("nav >> text=Check")
    page.fill("input[type=search]", "onerror")
    expect(page.locator(".rows .text")).to_have_text([MARKUP])
    assert not page.locator("img").count()

    page.click("nav >> text=Progress")
    expect(page.locator(".figure")).to_contain_text("probably")
    assert not registry.versions("inbox")
    page.click("text=Train a model")
    expect(page.locator(".progress")).to_contain_text("Train again")
    assert "inbox@1 is the champion" in page.inner_text(".progress")
    page.click("text=Show the report")
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("inbox@1")


def test_many_labels_on_a_phone_behind_a_token(start, page, tmp_path, monkeypatch):
    monkeypatch.setenv("FINETIDE_SERVE_TOKEN", "secret")
    page.set_viewport_size({"width": 360, "height": 700})
    start("--multilabel", *(f"--class={name}" for name in [*TOPICS, *"abcdefgh"]))
    page.fill("dialog input", "secret")
    page.keyboard.press("Enter")
    page.wait_for_selector(".choice")
    none = press(page, "0")
    while (ticked := page.locator("[aria-pressed=true]")).count():
        ticked.first.click()
    page.focus("main")
    two = press(page, "s", "p", "Enter", "n", "e", "w", "Enter", "Enter")
    assert saved(tmp_path) == {none: [], two: ["news", "spam"]}

    page.keyboard.type("spma\n")
    page.click("dialog >> text=Save")
    expect(page.locator("dialog")).to_contain_text("There is a class 'spam'")
    page.click("dialog button >> text=No")
    for view in ("Find", "Check", "Progress", "Classes"):
        page.click(f"nav >> text={view}")
        page.wait_for_selector(".rows li, .bars")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".rows .name")).to_have_count(11)
