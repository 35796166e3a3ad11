import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from finetide.errors import UserError
from finetide.inference.records import is_table, read_table
from finetide.spec import Spec

SPEC = Spec(
    "binary", ["text"], "label", ["a", "b"], join=["subject", "body"], columns={"amount": "number"}
)
COLUMNS = {"id": [1, 2], "Body": ["Lost", None], "subject": [404, 7], "amount": [None, 2.5]}
FRAME = pd.DataFrame(COLUMNS, index=[9, 3])
TABLES = {
    "pandas": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "polars": pl.DataFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "lists": COLUMNS,
    "records": FRAME.to_dict("records"),
}


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_models_columns(form):
    assert is_table(TABLES[form])
    assert read_table(TABLES[form], SPEC) == ([["404", "7"], ["Lost", ""]], {"amount": [None, 2.5]})


def test_one_record_and_a_pair_for_a_model_that_names_no_columns():
    foreign = Spec("binary", [], None, ["a", "b"])
    assert read_table({"text_pair": "B", "text": "A"}, foreign) == ([["A"], ["B"]], {})


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (FRAME.drop(columns="amount"), "The table has no column 'amount'"),
        (pd.concat([FRAME, FRAME["amount"]], axis=1), "more than one column 'amount'"),
        ([*TABLES["records"], {"subject": "", "body": ""}], "Row 2 has no column 'amount'"),
        ([*TABLES["records"], "Lost"], "Row 2 is not a dict"),
        (COLUMNS | {"amount": [1]}, "differ in length"),
        (COLUMNS | {"Body": [["a", "b"], []]}, "holds list"),
    ],
)
def test_a_table_that_the_model_cannot_read_is_refused(table, words):
    with pytest.raises(UserError, match=words):
        read_table(table, SPEC)
