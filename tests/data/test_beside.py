"""The columns beside the text: their kinds, their values, and the rows that they tell apart."""

import math
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from finetide.config.data import DataConfig
from finetide.data.batch.inputs import read_input
from finetide.data.beside import column_values
from finetide.data.cell_values import code_of, number_in
from finetide.data.column_kinds import read_column
from finetide.data.hashes import input_hash
from finetide.errors import UserError
from finetide.spec import Spec
from support.remedies import offered
from support.tables import dataset_of, rows_of, warnings_of


def purchases(count=120):
    """Merchants repeat, with other amounts and labels."""
    return [
        {
            "text": f"the shop number {number % 30}",
            "label": ["fuel", "food", "rent"][number // 30 % 3],
            "amount": f"{number * 37 % 101}.{number % 7}5",
            "channel": ["web", "till", ""][number % 7 % 3],
        }
        for number in range(count)
    ]


@pytest.mark.parametrize(
    "forms",
    [
        [1, 1.0, "1", " 1.0", True, "TRUE", np.True_, np.float32(1), Decimal("1.00")],
        [0, "0.0", False, "false"],
        [12.5, "12.50", Decimal("12.50"), np.float64(12.5)],
        [10**16, 1e16, "1e+16"],
    ],
)
def test_a_value_is_the_same_however_it_arrives(forms):
    assert len(set(map(code_of, forms))) == 1
    assert set(map(number_in, forms)) == {float(forms[0])}


def test_missing_values_and_codes():
    for cell in (None, math.nan, pd.NA, pd.NaT, "", " ", "NULL", "N/A", "\\N"):
        assert math.isnan(code_of(cell)) and math.isnan(number_in(cell))
    assert code_of(" New  York") == code_of("new york")
    assert code_of("Cafe\u0301") == code_of("\uff43af\u00e9")
    assert code_of("007") == code_of(7) != code_of("70")
    assert code_of("0a") != code_of("a")


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,50 €", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("CHF 1'234.50", 1234.5),
        ("1,23,456", 123456),
        ("12,5", 12.5),
        ("-£3", -3),
        ("(12.50)", -12.5),
        ("12 %", 0.12),
        (".5", 0.5),
        *((cell, None) for cell in ("abc", "1-2", "1.2.3", "12 kg", "inf", "1e999", "$", 10**400)),
    ],
)
def test_numbers_as_people_write_them(cell, number):
    assert number_in(cell) == number


@pytest.mark.parametrize(
    ("name", "cells", "content"),
    [
        ("age", ["3", "41", "NA", ""], "number"),
        ("salary", ["30000", "45000"], "number"),
        ("number of items", ["1", "2"], "number"),
        ("area", ["01234", "90210", "512"], "category"),
        ("area", ["41326", "41401"], "category"),
        ("customer_id", ["1", "22"], "category"),
        ("ZipCode", ["1010", "902"], "category"),
        ("rooms", ["1", "2", "3", "4", "5", "6+"], "category"),
        ("tags", ['["a", "b"]', "[]"], "lists"),
        ("paid", ["True", "False"], "category"),
        ("created", ["2024-01-05 10:00", "31/01/2024"], "dates"),
    ],
)
def test_kinds(name, cells, content):
    assert read_column(name, Counter(cells * 5)).content == content


@pytest.mark.parametrize("cell", ["1,234E-03", "1 234,567", "1'234,567"])
def test_an_exponent_or_another_mark_for_thousands_proves_a_decimal_comma(cell):
    assert read_column("weight", Counter([cell, "1,250"])).decimal_mark == ","


def test_the_cells_are_stored_and_read_as_in_answering(saved):
    rows = purchases()
    dataset = dataset_of(saved(rows), columns=["Amount", "channel"])
    assert dataset.spec.columns == {"amount": "number", "channel": "category"}

    found = rows_of(dataset)
    assert sorted([row[name] or "" for name in rows[0]] for row in found) == sorted(
        list(row.values()) for row in rows
    )
    as_json = {
        "amount": [float(row["amount"]) for row in found],
        "channel": [row["channel"] or None for row in found],
    }
    stored = dataset.columns("train", "validation", "test")
    np.testing.assert_array_equal(column_values(as_json, dataset.spec), stored)

    rows[0]["amount"] = "7"
    changed = dataset_of(saved(rows), columns=["Amount", "channel"])
    assert changed.digest() == dataset.digest()
    assert changed.digest("columns") != dataset.digest("columns")


def test_answering_says_which_cell_is_wrong():
    spec = Spec("binary", ["text"], "label", ["a", "b"], columns={"amount": "number"})
    with pytest.raises(UserError, match="'amount' holds 'lots', which is not a number"):
        column_values({"amount": [1, "lots"]}, spec)
    with pytest.raises(UserError, match="also reads the column 'amount'"):
        column_values({}, spec)


def test_the_decimal_mark_of_training_holds_in_answering(saved):
    rows = [row | {"amount": f"{number % 9 + 1},250"} for number, row in enumerate(purchases())]
    with pytest.raises(UserError, match="decimals or thousands"):
        dataset_of(saved(rows), columns=["amount"])
    spec = dataset_of(saved(rows), columns=["amount"], decimal="point").spec
    assert column_values({"amount": ["1,250"]}, spec).tolist() == [[1250]]

    rows[0]["amount"] = "12,5"
    spec = dataset_of(saved(rows), columns=["amount"]).spec
    values = column_values({"amount": ["1,250", "1.250", 1.250]}, spec)
    assert values.tolist() == [[1.25], [1250], [1.25]]


@pytest.mark.parametrize("decimal_commas", [None, ["weight"]])
def test_a_table_of_new_rows_may_have_the_other_decimal_mark(tmp_path, decimal_commas):
    spec = Spec("binary", ["text"], "label", ["a", "b"], columns={"weight": "number"})
    spec = replace(spec, decimal_commas=decimal_commas)
    frame = pl.DataFrame({"text": ["a parcel", "a letter"], "weight": [1.234, 2.125]})
    frame.write_parquet(tmp_path / "typed.parquet")
    frame.write_excel(tmp_path / "typed.xlsx")
    frame.write_ndjson(tmp_path / "typed.jsonl")
    with closing(sqlite3.connect(tmp_path / "typed.db")) as database:
        pd.DataFrame(frame.to_dict(as_series=False)).to_sql("parcels", database, index=False)
    (tmp_path / "point.csv").write_text("text;weight\na parcel;1.234\na letter;2.1250\n")
    (tmp_path / "comma.csv").write_text("text;weight\na parcel;1,234\na letter;2,1250\n")

    def weights(name):
        data = DataConfig(source=str(tmp_path / name), table="parcels" if ".db" in name else None)
        found = read_input(str(tmp_path / name), data, spec, 1, every_row=True)
        return column_values(found.beside(spec).to_pydict(), spec).ravel().tolist()

    for name in (
        "typed.parquet",
        "typed.xlsx",
        "typed.jsonl",
        "typed.db",
        "point.csv",
        "comma.csv",
    ):
        assert weights(name) == [1.234, 2.125], name

    (tmp_path / "open.csv").write_text("text;weight\na parcel;1,234\n")
    assert weights("open.csv") == [1.234 if decimal_commas else 1234]


def test_cells_that_are_no_value_stop(saved):
    rows = purchases()
    rows[3]["amount"] = "ask Finance"
    with pytest.raises(UserError, match="line 5, column 'amount': the cell is not a number"):
        dataset_of(saved(rows), columns=["amount"])

    rows = [row | {"note": f"this is what was bought on day {n}"} for n, row in enumerate(rows)]
    with pytest.raises(UserError, match="free text") as error:
        dataset_of(saved(rows), text="text", columns=["note"])
    [joining] = offered(error)
    assert dataset_of(saved(rows), **joining).spec.join == ["note", "text"]


@pytest.mark.parametrize("settings", [{}, {"time": "day"}, {"annotator": "clerk"}])
def test_a_text_with_other_cells_is_another_row(saved, settings):
    rows = [row | {"day": n, "clerk": f"c{n // 30}"} for n, row in enumerate(purchases())]
    dataset = dataset_of(saved(rows), columns=["amount"], **settings)
    assert dataset.summary().set_aside == 0
    assert "uplicate" not in warnings_of(dataset)
    assert "different labels" not in warnings_of(dataset)
    assert dataset_of(saved(rows), time="day").summary().set_aside > 20


def test_a_text_with_the_same_cells_is_a_repeat(saved):
    rows = purchases()
    held_out = [rows[0] | {"amount": rows[0]["amount"] + "0"}, rows[1] | {"amount": "999"}]
    dataset = dataset_of(saved(rows), test=saved(held_out), columns=["amount"])
    assert dataset.summary().set_aside == 1


@pytest.mark.parametrize(
    ("correction", "corrected", "added"),
    [
        ({"id": 31}, 1, 0),
        ({"text": "the shop number 1", "amount": "36.35"}, 1, 0),
        ({"text": "the shop number 1", "about: amount": "36,35 €"}, 1, 0),
        ({"text": "the shop number 1", "amount": "5", "channel": "web"}, 1, 1),
        ({"text": "the shop number 1"}, 4, 0),
    ],
)
def test_a_correction_is_about_the_row_with_its_cells(saved, correction, corrected, added):
    rows = [row | {"id": number} for number, row in enumerate(purchases())]
    corrections = saved([correction | {"label": "gifts"}])
    settings = {"columns": ["amount", "channel"], "classes": ["gifts"], "corrections": corrections}
    dataset = dataset_of(saved(rows), **settings)

    gifts = [row for row in rows_of(dataset) if row["label"] == "gifts"]
    assert (len(gifts), len(rows_of(dataset))) == (corrected, len(rows) + added)
    assert ("5" if added else "36.35") in [row["amount"] for row in gifts]
    assert (
        input_hash([gifts[0]["text"]], [gifts[0]["amount"], gifts[0]["channel"]])
        in dataset.reviewed()
    )
    assert ("count for several rows" in warnings_of(dataset)) == (corrected > 1)
