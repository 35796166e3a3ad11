"""Dates order the rows, and are never read in an order that is a guess."""

import datetime
import random
import re
import shlex

import pytest

from finetide.errors import UserError

NEWEST_HELD_OUT = ["train"] * 80 + ["validation"] * 10 + ["test"] * 10


def dated(days, spelling="%Y-%m-%d"):
    first = datetime.date(2024, 1, 1)
    return with_dates({n: (first + datetime.timedelta(n)).strftime(spelling) for n in days})


def with_dates(dates):
    rows = (f'ticket {n},{"ab"[n % 2]},"{date}"\n' for n, date in dates.items())
    return "text,label,created\n" + "".join(rows)


def splits_of(found):
    return [found.splits[f"ticket {n}"] for n in range(len(found.splits))]


@pytest.mark.parametrize(("spelling", "choice"), [("%d%m%Y", 0), ("%m%d%Y", 1)])
def test_dates_without_marks_are_not_ordered_as_numbers(validated, write, spelling, choice):
    path = write(dated(range(0, 700, 7), spelling))
    with pytest.raises(UserError, match="may be a date that begins with") as error:
        validated(path, time="created")
    date_format = re.findall("date_format=(.*)", str(error.value))[choice]
    found = validated(path, time="created", date_format=date_format)
    assert [found.splits[f"ticket {n}"] for n in range(0, 700, 7)] == NEWEST_HELD_OUT


def test_dates_that_cannot_be_read_are_answered_with_the_setting(validated, write):
    path = write(dated(range(100), "%Y年%m月%d日"))
    with pytest.raises(UserError, match=r"data\.date_format"):
        validated(path, time="created")
    found = validated(path, time="created", date_format="%Y年%m月%d日")
    assert splits_of(found) == NEWEST_HELD_OUT


def moments_of(found):
    tables = [(found.table(one), found.table(f"context/{one}")) for one in found.summary.rows]
    by_text = {
        text: datetime.datetime.fromtimestamp(moment, datetime.UTC)
        for rows, context in tables
        for text, moment in zip(
            rows["sentence1"].to_pylist(), context["moment"].to_pylist(), strict=True
        )
    }
    return [f"{by_text[text]:%Y-%m-%d %H:%M}" for text in found.texts]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT08:00:00+02:00",
        "%Y-%m-%d 08:00:00 EST",
        "%d/%m/%Y",
        "%m/%d/%y 3:04 PM",
        "%d.%m.%Y",
        "%d/%b/%y",
        "%d-%b-%y",
        "%Y%m%d",
        "%a, %d %b %Y 08:00:00 EST",
    ],
)
def test_with_a_time_the_newest_rows_are_held_out(validated, write, spelling):
    days = random.Random(0).sample(range(100), 100)
    assert splits_of(validated(write(dated(days, spelling)), time="created")) == NEWEST_HELD_OUT


def test_dates_of_mail_are_read_with_their_zones(validated, write):
    dates = [
        "Mon, 15 Jan 2024 22:30:00 EST",
        "15 Jan 2024 22:30 PDT",
        "Mon, 15 Jan 24 22:30:00 +0100 (CET)",
        "Mon, 15 Jan 2024 22:30:00 -0000",
        "Mon Jan 15 22:30:00 EST 2024",
    ]
    found = validated(write(with_dates(dict(enumerate(dates)))), time="created")
    assert moments_of(found) == [
        "2024-01-16 03:30",
        "2024-01-16 05:30",
        "2024-01-15 21:30",
        "2024-01-15 22:30",
        "2024-01-16 03:30",
    ]


@pytest.mark.parametrize(
    ("dates", "readings"),
    [
        (["24/01/15", "24/02/20"], {"2015-01-24", "2024-01-15"}),
        (["24-01-15 10:00", "24-02-20 11:00"], {"2015-01-24", "2024-01-15"}),
        (["01/02/2024", "03/04/2024"], {"2024-02-01", "2024-01-02"}),
        (["01.02.03", "02.02.03"], {"2003-02-01", "2003-01-02", "2001-02-03"}),
    ],
)
def test_dates_that_fit_two_orders_stop_and_each_setting_offered_works(
    validated, write, dates, readings
):
    path = write(with_dates(dict(enumerate(dates))))
    with pytest.raises(UserError, match=f"'{dates[0]}' may be") as error:
        validated(path, time="created")
    settings = [shlex.split(one)[0] for one in re.findall("--set (.*)", str(error.value))]
    formats = [one.removeprefix("data.date_format=") for one in settings]
    firsts = {moments_of(validated(path, time="created", date_format=one))[0] for one in formats}
    assert {first[:10] for first in firsts} == readings


@pytest.mark.parametrize(
    ("dates", "first"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01"),
        (["01/02/24", "01/13/24"], "2024-01-02"),
        (["24/01/15", "99/12/31"], "2024-01-15"),
    ],
)
def test_a_date_that_fits_one_order_settles_the_column(validated, write, dates, first):
    found = validated(write(with_dates(dict(enumerate(dates)))), time="created")
    assert moments_of(found)[0].startswith(first)


def test_a_majority_does_not_settle_dates_in_both_orders(validated, write):
    dates = [*(f"{day}/01/2024" for day in range(13, 29)), "1/25/2024", "01/02/2024"]
    with pytest.raises(UserError, match=r"(?s)'01/02/2024' may be.*No one order fits"):
        validated(write(with_dates(dict(enumerate(dates)))), time="created")


def test_a_format_that_fits_no_date_is_refused(validated, write):
    with pytest.raises(UserError, match=r"No date in 'created' fits data\.date_format"):
        validated(write(dated(range(9), "%d/%m/%Y")), time="created", date_format="DD/MM/YYYY")


def test_a_row_without_a_date_is_bad(validated, write):
    with pytest.raises(UserError, match=r"(?s)line 22, column 'created': the date .*line 23"):
        validated(write(dated(range(20)) + "late,a,May\nlater,b,\n"), time="created")


def test_a_text_that_comes_again_in_the_newest_rows_is_not_trained_on(validated, write):
    write(dated(range(900, 910)), "validation.csv")
    path = write(dated(range(50)) + "ticket 0,a,2030-01-01\n", "train.csv")
    result = validated(path.parent, time="created")
    assert (result.splits["ticket 0"], result.texts.count("ticket 0")) == ("test", 1)
    assert (result.summary.rows["test"], result.summary.rows["validation"]) == (6, 10)
