"""A report as a reader meets it: in a browser, on a phone and on a desktop."""

import base64
import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from finetide.evaluation import plots
from finetide.evaluation.record import Abstention
from support.browsing import LONG_NAME, WIDTHS, check_fits
from support.servers import browser_page
from support.toys import FILLER, TOPICS, messages, sentence, write_csv

# For each table that is shown: its box, its smallest type, and the words that a line's end cuts.
_TABLES = """() => [...document.querySelectorAll("table")]
  .filter((table) => table.checkVisibility())
  .map((table) => {
    const cells = [...table.querySelectorAll("th, td")];
    const cutWords = [];
    const texts = document.createTreeWalker(table, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const word of texts.currentNode.data.matchAll(/[A-Za-z]+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) cutWords.push(word[0]);
      }
    }
    const {left, right} = table.getBoundingClientRect();
    const room = table.parentElement.getBoundingClientRect();
    const fontSize = Math.min(...cells.map((cell) => parseFloat(getComputedStyle(cell).fontSize)));
    return {head: table.rows[0].innerText, left, right, room: room.right, fontSize, cutWords};
  })"""


def long(label):
    return f"{label}_that_customers_wrote_to_the_northern_office"


def thirty_classes(path):
    rng = random.Random(0)
    words = rng.choices(FILLER[:30], k=300)
    rows = [(" ".join([word, *rng.choices(FILLER, k=3)]), long(word)) for word in words]
    return write_csv(path, rows)


def several_labels(path):
    rng = random.Random(0)
    chosen = [rng.sample(list(TOPICS), rng.randint(1, 2)) for _ in range(150)]
    rows = [(sentence(rng, topics[0]), "|".join(map(long, topics))) for topics in chosen]
    return write_csv(path, rows, ("text", "labels"))


def numbers(path):
    rng = random.Random(0)
    rows = [
        (text, round(rng.gauss(250_000 if topic == "spam" else 1_500_000, 80_000), 2))
        for text, topic in messages(150)
    ]
    return write_csv(path, rows, ("text", "score"))


def pairs(path):
    rows = [
        (first, second, long(topic if number % 8 else other))
        for number, ((first, topic), (second, other)) in enumerate(
            zip(messages(150), messages(150, seed=1), strict=True)
        )
    ]
    return write_csv(path, rows, ("sentence1", "sentence2", "label"))


def tickets(path):
    return "sample-tickets"


def check_tables(page):
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        tables = page.evaluate(_TABLES)
        assert tables
        for table in tables:
            assert table["left"] >= 0 and table["right"] <= min(table["room"] + 1, width), table
            assert table["fontSize"] >= 13 and not table["cutWords"], table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "task", "parts"),
    [
        (thirty_classes, "multiclass", ["% right", "Most often confused", "Confusion matrix"]),
        (several_labels, "multilabel", ["of all labels", "Classes, the weakest first"]),
        (numbers, "regression", ["is off by", "Predicted against labelled"]),
        (pairs, "binary", ["% right", "Confusion matrix"]),
        (tickets, "multiclass", ["By level", "channel", "The most confident mistakes"]),
    ],
)
def test_a_report_with_long_names_can_be_read(run, registry, tmp_path, source, task, parts):
    settings = {"name": LONG_NAME, "effort": "quick", "data__task": task}
    rows = source(tmp_path / "rows.csv")
    run(rows, data__limit=100, **settings)  # so that there is a champion to compare with
    result = run(rows, **settings)
    record = registry.record(registry.get(f"{LONG_NAME}@2"))

    with browser_page() as page:
        page.goto(Path(result.model.report).as_uri())
        page.eval_on_selector_all("details", "all => all.forEach((one) => one.open = true)")
        assert page.inner_text("#headline") == record.headline.in_words()
        text = page.inner_text("body")
        assert [part for part in parts if part not in text] == []

        check_fits(page, f"report-{source.__name__}")
        check_tables(page)


def test_the_dot_of_the_sure_answers_lies_on_their_curve():
    rng = np.random.default_rng(0)
    confidence = rng.random(2000)
    is_right = rng.random(2000) < confidence
    # The test rows' figures are far from the curve, as a few rows' may be.
    abstention = Abstention(0.7, 0.05, 1.0, certified=False, target=0.95, rows=9, rows_needed=None)

    address = plots.coverage(confidence, is_right, abstention)
    picture = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    [dot] = picture.findall(".//{*}circle")
    curve = picture.find(".//{*}polyline[@class='line']").get("points").split()
    assert f"{dot.get('cx')},{dot.get('cy')}" in curve

    is_sure = confidence > 0.7
    assert f"{is_right[is_sure].sum()} of {is_sure.sum()} right" in picture.itertext()
