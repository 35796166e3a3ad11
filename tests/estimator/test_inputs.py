import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from finetide.estimator.inputs import Rows

COLUMNS = {"body": ["cash prize", None], "amount": [3.0, None]}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_every_kind_of_frame_gives_the_same_rows(make):
    rows = Rows(make(COLUMNS))
    assert len(rows) == 2
    assert {name: rows.column(name) for name in rows.names} == {
        "body": ["cash prize", None],
        "amount": ["3", None],
    }
