from pathlib import Path

import pytest

from support.toys import messages, write_csv


def test_little_data_is_called_so_and_a_class_without_test_rows_is_not_measured(run, tmp_path):
    write_csv(tmp_path / "d/train.csv", messages(400, ["ham", "spam", "news"]))
    write_csv(tmp_path / "d/test.csv", messages(30, seed=1))
    result = run(tmp_path / "d", train__epochs=6)
    assert result.unmeasured_classes == ["news"] and result.metrics["test"]["macro_f1"] > 0.9
    assert "only 30 test rows" in result.advice[0] and "1 of 3: 'news'" in result.advice[0]
    assert "not measured<td" in Path(result.model.report).read_text()


@pytest.mark.slow
def test_a_model_that_loses_to_tf_idf_or_stops_too_soon_is_told_what_to_try(run, inbox, registry):
    assert "TF-IDF won" not in str(run(inbox, train__epochs=6).advice)
    short = run(inbox, train__recipe="classic", train__epochs=1, train__learning_rate=1e-9)
    assert short.yardstick["test"]["accuracy"] == 1 and "falling" not in str(short.advice)
    assert "TF-IDF won" in short.advice[-1] and "train.recipe=blend" in short.advice[-1]
    assert "train.epochs=2" in run(inbox, train__epochs=1, train__learning_rate=2e-3).advice[-1]
    assert len(registry.versions("toy")) == 3 and registry.names() == ["toy"]
