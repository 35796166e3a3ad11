"""The page as a person meets it: the real command, in Chromium."""

import json
import subprocess
from contextlib import ExitStack
from itertools import takewhile

import httpx
import pytest
from playwright.sync_api import expect

from finetide.system.processes import running
from support.servers import FINETIDE, browser_page, free_port, until
from support.toys import TOPICS, messages, write_csv

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=\"document.title='run'\"> cash prize"
TRUTH = dict(messages(150, list(TOPICS))) | {MARKUP: "spam"}
CLASSES = [f"--class={name}: {' '.join(words)}" for name, words in TOPICS.items()]
expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def start(toy, tmp_path, page):
    """Starts the command, on the same port each time, and gives its process."""
    source = write_csv(tmp_path / "inbox.csv", [[text] for text in TRUTH], ["text"])
    port = free_port()
    errors = []
    command = [*FINETIDE, "label", source, f"--port={port}", f"--answers={tmp_path}/answers.jsonl"]
    command += [f"--set=model.checkpoint={toy}", "--set=effort=quick", "--json"]
    page.on("pageerror", lambda error: errors.append(error))
    page.set_default_timeout(120_000)
    with ExitStack() as stack:

        def start(*arguments):
            child = stack.enter_context(running([*command, *arguments], stdout=subprocess.PIPE))
            printed = b"".join(takewhile(b"}\n".__ne__, child.process.stdout)) + b"}"
            until(lambda: httpx.get(f"http://127.0.0.1:{port}", timeout=120))
            if page.url == "about:blank":
                page.goto(json.loads(printed)["url"])
            return child.process

        yield start
    assert not errors


def saved(tmp_path):
    rows = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    return {row["text"]: row.get("label", row.get("labels")) for row in rows}


def seen(page):
    """The text, once a person could have read it."""
    page.wait_for_selector("main:not([aria-busy]) .row .text")
    return page.inner_text(".row .text")


def ticked(page):
    return set(page.locator("[aria-pressed=true] .name").all_inner_texts())


def another_tab(page):
    tab = page.context.browser.new_page(storage_state=page.context.storage_state())
    tab.set_default_timeout(120_000)
    tab.goto(page.url)
    return tab


def add_class(page, name):
    page.click("button >> text=New class")
    page.fill("dialog [name=name]", name)
    page.keyboard.press("Enter")
    page.wait_for_selector(f".name >> text={name}")


def press(page, *keys):
    """Gives the text that the keys were about, once another shows."""
    text = seen(page)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(".row .text")).not_to_have_text(text)
    return text


def test_from_no_labels_to_a_champion(start, page, registry, prefect, tmp_path):
    keys = {"ham": "1", "spam": "2", "news": "3"}
    server = start(*CLASSES)
    first = page.inner_text(".row .text")
    page.reload()
    assert press(page, "Enter") == first and saved(tmp_path) == {first: TRUTH[first]}
    press(page, "ArrowLeft")
    assert saved(tmp_path) == {} and page.inner_text(".row .text") == first
    for _ in range(60):
        press(page, keys[TRUTH[page.inner_text(".row .text")]])

    server.kill()
    server.wait()
    unsaved = seen(page)
    page.keyboard.press(keys[TRUTH[unsaved]])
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
    expect(page.locator(".model")).to_contain_text("inbox@1 is the champion")
    page.click("text=Show the report")
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("inbox version 1")


def test_many_labels_on_a_phone_behind_a_token(start, page, tmp_path, monkeypatch):
    monkeypatch.setenv("FINETIDE_SERVE_TOKEN", "secret")
    page.set_viewport_size({"width": 360, "height": 700})
    start("--multilabel", *(f"--class={name}" for name in [*TOPICS, *"abcdefgh"]))
    page.fill("input[type=password]", "secret")
    page.keyboard.press("Enter")
    page.wait_for_selector(".choice")
    none = press(page, "0")
    while ticked(page):
        page.locator("[aria-pressed=true]").first.click()
    page.focus("main")
    two = press(page, "s", "p", "Enter", "n", "e", "w", "Enter", "Enter")
    assert saved(tmp_path) == {none: [], two: ["news", "spam"]}

    page.keyboard.type("spma\n")
    page.click("dialog button >> text=Save")
    expect(page.locator("dialog")).to_contain_text("There is a class 'spam'")
    page.click("dialog button >> text=No")
    expect(page.locator("dialog [name=name]")).to_have_value("spma")
    page.click("dialog button >> text=Cancel")
    for view in ("Find", "Check", "Progress", "Classes"):
        page.click(f"nav >> text={view}")
        page.wait_for_selector(".rows li, .bars")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".rows .name")).to_have_count(11)

    page.click("nav >> text=Check")
    page.locator(".rows li", has_text=none).get_by_text("Change").click()
    page.keyboard.type("ham")  # in the dialog that changes a label
    assert page.input_value("dialog.wide .filter") == "ham"
    page.keyboard.type("\n\n")
    expect(page.locator(".bar")).to_contain_text("Saved")
    assert saved(tmp_path)[none] == ["ham"]


def test_ticks_stay_as_the_person_left_them(start, page, tmp_path):
    start("--multilabel", *CLASSES)
    text = seen(page)
    suggested = ticked(page)
    assert suggested
    for name in TOPICS:
        page.click(f".choice .name >> text={name}")
    mine = set(TOPICS) - suggested
    assert ticked(page) == mine != set()

    add_class(page, "urgent")
    assert ticked(page) == mine
    other = another_tab(page)
    other.click("nav >> text=Classes")
    old = min(mine)
    other.locator(".rows li", has=other.get_by_text(old, exact=True)).get_by_text("Change").click()
    other.fill("dialog [name=name]", "renamed")
    other.keyboard.press("Enter")
    page.wait_for_selector(".name >> text=renamed")
    mine = mine - {old} | {"renamed"}
    assert ticked(page) == mine

    page.keyboard.press("=")
    page.wait_for_selector(".rows li")
    page.click("nav >> text=Label")
    assert (seen(page), ticked(page)) == (text, mine)
    page.reload()
    assert (seen(page), ticked(page)) == (text, mine)
    press(page, "Enter")
    press(page, "ArrowLeft")
    assert (seen(page), ticked(page)) == (text, mine)
    press(page, "Enter")
    assert saved(tmp_path) == {text: sorted(mine)}

    page.click("nav >> text=Check")
    page.click(".rows button >> text=Change")
    page.click("dialog.wide button >> text=New class")
    page.fill("dialog [name=name]", "late")
    page.keyboard.press("Enter")
    page.wait_for_selector("[aria-pressed=true] >> text=late")
    page.click("dialog.wide button.primary")
    expect(page.locator(".bar")).to_contain_text("Saved")
    assert saved(tmp_path) == {text: sorted({*mine, "late"})}


# The second press comes in the moment that the next text shows, however slow the machine is.
AGAIN = """([changing, target, key]) => new MutationObserver((_, observer) => {
  observer.disconnect();
  const button = document.querySelector(target);
  const event = new KeyboardEvent("keydown", { key, bubbles: true });
  const press = () => (key ? button.dispatchEvent(event) : button.click());
  window.again = new Promise((done) => setTimeout(() => done(press())));
}).observe(document.querySelector(changing), { childList: true })"""


def test_a_double_press_answers_one_row(start, page, tmp_path):
    start(*CLASSES)
    answered = []
    for key in ("1", None, "ArrowRight"):  # None is a tap
        text = seen(page)
        if key != "ArrowRight":
            answered.append(text)
        page.evaluate(AGAIN, [".row", ".choice", key])
        if key:
            page.keyboard.press(key)
        else:
            page.click(".choice")
        expect(page.locator(".row .text")).not_to_have_text(text)
        page.evaluate("window.again")
        following = seen(page)
        page.reload()
        assert seen(page) == following and list(saved(tmp_path)) == answered
    assert page.request.post(f"{page.url}api/next", data={"tab": "a"}).json()["skipped"] == 1

    page.hover(".choice")  # a slow double click
    for count in (1, 2):
        text = seen(page)
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if count == 1:
            expect(page.locator(".row .text")).not_to_have_text(text)
    page.reload()
    assert seen(page) == text and len(saved(tmp_path)) == 3


def test_a_double_press_settles_one_doubtful_label(start, page, tmp_path):
    wrong = [text for text, label in TRUTH.items() if label == "ham"][:3]
    write_csv(tmp_path / "inbox.csv", list((TRUTH | dict.fromkeys(wrong, "spam")).items()))
    start()
    expect(page.locator("#reading")).to_be_hidden()
    page.wait_for_function("() => document.querySelector('#suspects').textContent >= 3")
    page.click("nav >> text=Check")
    page.wait_for_selector(".suspect")
    page.evaluate(AGAIN, [".suspects", ".suspect button", None])
    page.click(".suspect button")
    page.wait_for_selector(".settled")
    page.evaluate("window.again")
    page.reload()
    expect(page.locator(".rows .text")).to_have_count(1)
    assert len(saved(tmp_path)) == 1


def test_only_the_link_opens_the_page_and_undo_keeps_a_row_in_its_tab(start, page, tmp_path):
    start(*CLASSES)
    assert seen(page) in TRUTH and "token" not in page.url
    stranger = page.context.browser.new_page()
    assert stranger.goto(page.url).status == 401
    assert stranger.request.post(f"{page.url}api/search", data={}).status == 401

    first = press(page, "1")
    second = press(page, "ArrowRight")
    third = press(page, "ArrowLeft")
    assert press(page, "ArrowLeft") == second and seen(page) == first
    other = another_tab(page)
    theirs = {press(other, "2") for _ in range(10)}
    assert not theirs & {first, second, third}
    page.reload()
    assert [press(page, "3") for _ in range(3)] == [first, second, third]
    assert len(saved(tmp_path)) == 13


def test_a_path_is_picked_level_by_level_beside_the_columns(start, page, tmp_path):
    rows = [(text, "<b>web</b>", "") for text in TRUTH]
    write_csv(tmp_path / "inbox.csv", rows, ["text", "channel", "amount"])
    paths = {"ham": "mail > ham", "spam": "mail > spam > prize", "news": "news"}
    classes = [f"--class={paths[name]}: {' '.join(words)}" for name, words in TOPICS.items()]
    start(*classes, "--class=mail > spam", "--column=channel", "--column=amount")
    names = page.locator(".choice .name")
    seen(page)
    expect(page.locator(".row .columns dd")).to_have_text(["<b>web</b>", "–"])
    expect(names).to_have_text(["mail", "news"])

    page.keyboard.press("1")
    expect(names).to_have_text(["ham", "spam"])
    page.keyboard.press("ArrowLeft")  # which goes up, and undoes nothing
    expect(names).to_have_text(["mail", "news"])
    suggested = press(page, "Enter")
    deepest = press(page, "1", "2", "1")
    partial = press(page, "1", "2", "0")
    assert saved(tmp_path) == {
        suggested: paths[TRUTH[suggested]],
        deepest: "mail > spam > prize",
        partial: "mail > spam",
    }

    page.click("nav >> text=Find")
    page.locator(".rows input").first.check()
    page.keyboard.press("Enter")
    page.wait_for_selector("main:not([aria-busy])")  # a press that comes sooner is ignored
    page.click("dialog .branch")
    page.click("dialog .choice >> text=ham")
    expect(page.locator(".bar")).to_contain_text("Saved 1 as mail > ham")
