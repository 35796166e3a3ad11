"""Columns that help, columns that leak, and a column that is given as a second text."""

import random

import pytest

from finetide.config.sections import Config
from finetide.errors import UserError
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import validate
from support.remedies import offered
from support.tables import dataset_of

CLASSES = ["billing", "login", "delivery", "refund"]
TALLIES = [f"{name} so far" for name in CLASSES]


def tickets(count=500):
    draw = random.Random(0)

    def mostly(label, share):
        return label if draw.random() < share else draw.choice(CLASSES)

    rows = []
    for number in range(count):
        label = draw.choice(CLASSES)
        earlier = draw.choices(CLASSES, k=draw.choice([0, 1, 3]))
        row = {
            "text": f"this is the ticket number {number}",
            "label": label,
            "form": mostly(label, 0.75),
            "amount": round(draw.gauss(10 * CLASSES.index(label), 12), 2),
            "colour": draw.choice(["red", "green", "blue"]),
            "noise": draw.random(),
            "customer": f"c{number}",
            "handled by": f"team {mostly(label, 0.97)}",
            "closed as": label if number % 5 > 1 else "",
            "minutes": round(CLASSES.index(label) + draw.random(), 4),
        }
        tallies = [[*earlier, label].count(name) for name in CLASSES]
        rows.append(row | dict(zip(TALLIES, tallies, strict=True)))
    return rows


def checked(source, **settings):
    config = Config(name="tickets", data={"source": source, **settings})
    return validate(Context(), download(Context(), config.data), config)


def test_only_the_columns_that_help_and_do_not_leak_are_suggested(saved):
    summary = dataset_of(saved(tickets())).summary()
    assert summary.useful_columns == ["form", "amount"]
    assert summary.suggestions()[-1].endswith("--column form --column amount")


def test_columns_that_help_or_do_nothing_pass(saved):
    named = ["form", "amount", "colour", "noise", "customer", TALLIES[0]]
    assert dataset_of(saved(tickets()), columns=named).summary().stops == {}


@pytest.mark.parametrize("leaking", [["handled by"], ["closed as"], ["minutes"], TALLIES])
def test_a_leak_is_named(saved, leaking):
    summary = dataset_of(saved(tickets()), columns=["amount", *leaking]).summary()
    message = summary.stops["leaking_columns"]
    assert all(f"'{name}'" in message for name in leaking)
    assert "amount" not in message


def test_a_leak_of_the_top_level_is_named_and_not_suggested(saved):
    source = saved(tickets())
    levels = ["label", "colour"]
    assert dataset_of(source, levels=levels).summary().useful_columns == ["form", "amount"]
    summary = dataset_of(source, levels=levels, columns=["form", "handled by"]).summary()
    assert summary.stops["leaking_columns"].startswith("On its own, 'handled by' all")


def test_a_leak_of_a_number_is_named(saved):
    rows = [row | {"label": row["amount"], "rounded": round(row["amount"])} for row in tickets()]
    dataset = dataset_of(saved(rows), columns=["form", "rounded"], task="regression")
    assert dataset.summary().stops["leaking_columns"].startswith("On its own, 'rounded' all")


def test_a_run_stops_until_it_is_told(saved):
    source = saved(tickets(100))
    for settings, message in [
        ({"columns": ["handled by"]}, "all but gives the label away"),
        ({"text": ["colour", "text"]}, "--text text --column colour"),
        ({"text": ["text", "amount"]}, "--text text --column amount"),
    ]:
        with pytest.raises(UserError, match=message) as error:
            checked(source, **settings)
        [accepting] = offered(error)
        assert checked(source, **settings, **accepting).summary().stops == {}


def test_a_few_queries_against_many_documents_are_pairs(saved):
    rows = [row | {"query": row["colour"], "document": row["text"]} for row in tickets(100)]
    rows = [row | {"claim": f"it is said to be {row['colour']}"} for row in rows]
    for text in (["query", "document"], ["claim", "text"]):
        assert dataset_of(saved(rows), text=text).summary().stops == {}
