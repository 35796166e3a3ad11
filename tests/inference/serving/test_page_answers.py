"""How the server's page shows the answers of each kind of model, in Chromium."""

import random
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from finetide.inference.serving.app import create_app
from finetide.inference.serving.follower import Follower
from finetide.inference.words import TRIED_WORDS
from finetide.registry.versions import Registry
from support.browsing import LONG_NAME, check_fits, served
from support.servers import browser_page
from support.toys import FILLER, TOPICS, messages, sentence, write_csv
from support.trainings import fitted

pytestmark = pytest.mark.slow
expect.set_options(timeout=40_000)
NAMES = {"ham": "ham", "spam": LONG_NAME, "news": "<b>news</b>"}


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def ask(page, *texts):
    for box, text in zip(page.locator("textarea").all(), texts, strict=True):
        box.fill(text)
    page.click("button")
    expect(page.locator("#result")).to_be_visible()
    return page.inner_text("#verdict")


def test_the_page_shows_every_kind_of_answer(page, toy, tmp_path):
    @contextmanager
    def serving(name, rows, header=("text", "label"), **settings):
        trained, _ = fitted(write_csv(tmp_path / f"{name}.csv", rows, header), toy, **settings)
        folder = tmp_path / f"{LONG_NAME}_{name}"
        shutil.copytree(trained.folder, folder)
        with served(create_app(Follower(Registry(), str(folder)), None, None)) as address:
            page.goto(address)
            expect(page.locator("h1")).to_contain_text(LONG_NAME)
            yield

    rows = messages(120, list(TOPICS))
    with serving("classes", [(text, NAMES[label]) for text, label in rows]):
        check_one_label(page)

    rng = random.Random(0)
    topics = [rng.sample(list(TOPICS), rng.randint(1, 2)) for _ in range(120)]
    tagged = [(sentence(rng, *some), "|".join(map(NAMES.get, some))) for some in topics]
    with serving("labels", tagged):
        assert ask(page, "ba cash prize be vote storm") == f"<b>news</b>, {LONG_NAME}"
        expect(page.locator("#weights li", has_text="cash")).to_contain_text(LONG_NAME)
        check_fits(page, "server-multilabel")

    values = {"ham": 1, "news": 3, "spam": 5}
    valued = [(text, values[label] + rng.random()) for text, label in rows]
    with serving("values", valued, data__task="regression"):
        assert "does not say how sure" in ask(page, "ba cash be lunch")
        expect(page.locator("#weights li", has_text="cash")).to_contain_text("raises it by")
        expect(page.locator("#weights li", has_text="lunch")).to_contain_text("lowers it by")
        check_fits(page, "server-regression")

    pairs = [(sentence(rng), text, NAMES[label]) for text, label in rows]
    with serving("pairs", pairs, (LONG_NAME, "reply", "label"), data__text=[LONG_NAME, "reply"]):
        assert ask(page, "ba be bi", "da cash prize") == LONG_NAME
        assert page.inner_text("#marked") == "ba be bi\nda cash prize"
        check_fits(page, "server-pairs")


def check_one_label(page):
    page.uncheck("[name=why]")
    assert ask(page, "ba cash be prize") == LONG_NAME
    expect(page.locator("#words")).to_be_hidden()
    page.check("[name=why]")
    expect(page.locator("#legend")).to_contain_text("when that word is deleted")
    assert set(page.locator("#weights mark").all_inner_texts()[:2]) == {"cash", "prize"}
    assert "this long" not in page.inner_text("#legend")
    page.uncheck("[name=why]")
    expect(page.locator("#words")).to_be_hidden()
    page.check("[name=why]")

    assert ask(page, "asdf qwer").startswith("The model is unsure. Its best guess is ")
    assert page.evaluate("getComputedStyle(answer).fontWeight") == "400"
    check_fits(page, "server-unsure")

    assert page.evaluate("TRIED_WORDS") == TRIED_WORDS
    gap = " " * 30  # which makes a long text of few tokens
    ask(page, gap.join([*FILLER[:15], "cash", *FILLER[15:30], "prize", *FILLER[30:]]))
    shown = page.inner_text("#marked")
    assert len(shown) < 700 and "…" in shown
    assert {"cash", "prize"} <= set(page.locator("#marked mark").all_inner_texts())
    assert "only the weightiest parts" in page.inner_text("#legend")
    check_fits(page, "server-long")
