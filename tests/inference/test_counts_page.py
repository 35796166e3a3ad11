"""The counts page in Chromium. A regression has no classes, and so no such page."""

import numpy as np
import pytest

from finetide.inference.counts_page import write_page
from finetide.spec import Spec
from support.browsing import LONG_NAME, check_fits
from support.counts import counted, drawn, quantifier_for
from support.servers import browser_page

pytestmark = pytest.mark.slow
LABELS = ["Staff manner and personal attributes", LONG_NAME, "<b>parking</b>"]
USUAL = [0.6, 0.25, 0.15]
UNUSUAL = [0.25, 0.25, 0.5]


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def show(page, tmp_path):
    def show(spec, groups):
        """`groups` has each group with its number of rows and its true shares."""
        rng = np.random.default_rng(0)
        quantifier = quantifier_for(rng, spec, USUAL)
        scored = [(group, drawn(rng, spec, rows, shares)[1]) for group, rows, shares in groups]
        path = tmp_path / "counts.html"
        counts = counted(quantifier, scored, f"{LONG_NAME}@1")
        write_page(counts, "march.csv", path, is_pair=spec.is_pair)
        page.goto(path.as_uri())
        return page.locator(".class", has_text="<b>parking</b>")

    return show


def narrowest_on_a_phone(page, selector):
    page.set_viewport_size({"width": 390, "height": 900})
    widths = "charts => charts.map(chart => chart.getBoundingClientRect().width)"
    return min(page.locator(selector).evaluate_all(widths))


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("multilabel", Spec("multilabel", ["text"], "label", LABELS)),
        ("pairs", Spec("multiclass", ["first", "second"], "label", LABELS)),
    ],
)
def test_each_group_is_marked_beside_an_axis_and_the_overall_share(page, show, name, spec):
    wards = [
        (LONG_NAME, 900, USUAL),
        ("Ward 2", 200, UNUSUAL),
        ("Ward 3", 25, USUAL),
        (None, 1, USUAL),
    ]
    parking = show(spec, [({"ward": ward}, rows, shares) for ward, rows, shares in wards])
    check_fits(page, f"counts-{name}")

    title = f"The classes of 1,126 {'pairs' if spec.is_pair else 'texts'} in march.csv, by ward"
    assert page.title() == page.inner_text("h1") == title
    assert "<b>parking</b> is ▲ higher in Ward 2" in page.inner_text("#differences")
    marks = parking.locator(".mark").all_inner_texts()
    assert marks[1:] == ["▲ higher", "not clearly different", "too few to say"]
    assert narrowest_on_a_phone(page, ".plot") > 300

    # The bar and the overall line end where the axis has their figures.
    plot = parking.locator(".higher .plot").bounding_box()
    scale = plot["width"] / float(parking.locator(".axis span").last.inner_text().rstrip("%"))
    share = float(parking.locator(".higher b").inner_text().rstrip("%"))
    overall = float(parking.locator("h3 small").inner_text().removesuffix("% overall"))
    bar = parking.locator(".higher .share").bounding_box()
    line = parking.locator(".higher .overall").bounding_box()
    assert bar["width"] / scale == pytest.approx(share, abs=1)
    assert (line["x"] - plot["x"]) / scale == pytest.approx(overall, abs=1)
    assert parking.locator(".few .range").bounding_box()["width"] > plot["width"] / 2


def test_months_are_a_line_for_each_group_with_gaps(page, show):
    months = [
        ("Nov 2023", 150),
        ("Dec 2023", 150),
        ("Jan 2024", 1),
        ("Mar 2024", 150),
        ("Apr 2024", 150),
    ]
    groups = [
        ({"ward": ward, "month": month}, rows, USUAL)
        for ward in (LONG_NAME, "Ward 2")
        for month, rows in months
    ]
    groups.append(({"ward": "Ward 2", "month": "May 2024"}, 150, UNUSUAL))
    groups.append(({"ward": "Ward 2", "month": None}, 30, USUAL))
    parking = show(Spec("multiclass", ["text"], "label", LABELS), groups)
    parking.locator("summary").last.click()
    check_fits(page, "counts-months")

    assert parking.locator("figcaption").all_inner_texts() == [LONG_NAME, "Ward 2"]
    assert parking.locator(".name").inner_text().startswith("Ward 2, (blank)")
    line = parking.locator("figure").last
    titles = line.locator(".point title").all_text_contents()
    assert [title[:3] for title in titles] == ["Nov", "Dec", "Jan", "Mar", "Apr", "May"]
    assert titles[2].endswith("of 1 text, too few to say") and titles[5].endswith("higher")

    places = line.locator(".range").evaluate_all("ranges => ranges.map(one => one.getBBox().x)")
    steps = np.diff(places)
    assert steps / steps[0] == pytest.approx([1, 1, 2, 1, 1], abs=0.01)
    links = line.locator(".link").evaluate_all("links => links.map(link => link.getBBox().width)")
    assert links == pytest.approx([steps[0]] * len(links), abs=0.1) and len(links) >= 3
    assert narrowest_on_a_phone(page, "svg") > 300
    sides = "names => names.map(name => name.getBBox()).flatMap(box => [box.x, box.x + box.width])"
    assert np.diff(line.locator("text[dy]").evaluate_all(sides)).min() > 5  # no two names touch
