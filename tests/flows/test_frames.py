import pandas as pd
import polars as pl
import pytest

from finetide.config import Config
from finetide.data.sources.in_memory import frame_as_source
from finetide.errors import UserError
from finetide.flows import train_pipeline
from support.toys import messages


@pytest.mark.slow
def test_a_frame_trains_and_its_rows_are_no_parameters(prefect, registry, toy):
    rows = messages(80)
    config = Config(name="toy", effort="quick", model={"checkpoint": str(toy)})
    result = train_pipeline(config, pd.DataFrame(rows, columns=["text", "label"]))
    assert result.model.champion and sum(result.rows.values()) == 80

    run = prefect.read_flow_run(result.flow_run_id)
    assert run.name == "run toy" and rows[0][0] not in run.model_dump_json()

    again = train_pipeline(config, frame=pl.DataFrame(rows, ["text", "label"], orient="row"))
    assert again.model.version == 1 and again.steps["train"] == "cached"


def test_a_lazy_frame_is_collected():
    frame = pl.LazyFrame({"text": ["cash prize", "lunch"]}).head(1)
    with frame_as_source(frame, Config(name="toy")) as complete:
        assert pl.read_parquet(complete.data.source).rows() == [("cash prize",)]


def test_a_frame_replaces_the_source_with_its_named_index_and_mixed_cells():
    frame = pd.DataFrame({"label": [7, "other", None]}, pd.Index([4, 5, 6], name="id"))
    config = Config(name="toy", data={"source": "sqlite:///old.db", "table": "old"})
    with frame_as_source(frame, config) as complete:
        saved = pl.read_parquet(complete.data.source).to_dict(as_series=False)
    assert saved == {"id": [4, 5, 6], "label": ["7", "other", None]} and not complete.data.table

    for given, config, message in [(frame, Config(), "no name"), ("a.csv", complete, "not str")]:
        with pytest.raises(UserError, match=message), frame_as_source(given, config):
            pass
