import json
import re
from pathlib import Path

import pytest

from support.toys import messages, write_csv

TOPICS = ("ham", "spam", "news")


@pytest.fixture
def ridge(cli, registry, toy, tmp_path):
    """Runs on some rows, and gives stdout and stderr."""

    def ridge(rows, *flags):
        source = write_csv(tmp_path / "inbox.csv", rows)
        status, output, notices = cli("run", source, "--model", toy, "--effort=quick", *flags)
        assert status == 0, notices
        return output, notices

    return ridge


def with_mistakes(count):
    rows = messages(count, TOPICS)
    return [(text, "ham" if row % 10 == 0 else label) for row, (text, label) in enumerate(rows)]


@pytest.mark.slow
def test_a_run_says_one_figure_in_few_lines_and_every_view_has_that_figure(ridge, cli, tmp_path):
    assert ridge(with_mistakes(150))[1] == ""
    output, notices = ridge(with_mistakes(300))
    lines = output.splitlines()
    assert len(lines) <= 15 and notices == "" and "F1" not in output
    assert "counting words" in lines[1] and "version 1" in lines[2] and "romoted: " in lines[3]
    assert lines[4] == "Weakest classes:" and lines[-1].startswith("Next: ")

    figure, span = re.match(r"inbox@2 gets (\d+%) right \(probably (.*?),", lines[0]).groups()
    result = json.loads(ridge(with_mistakes(300), "--json")[0])
    hits = sum(one["recall"] * one["rows"] for one in result["classes"])
    assert figure == f"{hits / result['headline']['rows']:.0%}"
    assert f"{figure} right ({span})" in cli("models", "list")[1]
    assert cli("models", "show", "inbox@2")[1].splitlines()[0] == lines[0]
    assert f"gets {figure} right (probably {span}" in Path(result["model"]["report"]).read_text()
    new_rows = write_csv(tmp_path / "new.csv", messages(60, TOPICS, seed=1))
    assert re.match(r"inbox@2 gets \d+% right", cli("evaluate", "inbox@2", new_rows)[1])

    details, notices = ridge(with_mistakes(300), "--verbose")
    assert "calibration_error" in details and "Rows: " in notices
    assert "Nothing has changed" in details or "as before" in details


@pytest.mark.slow
def test_hopeless_rows_do_not_read_as_a_success(ridge, cli, tmp_path):
    output, notices = ridge([*messages(99, ["ham"]), ("cash prize", "spam")])
    assert output.startswith("inbox@1 is no better than always giving one answer")
    assert "Not promoted" in output and "Warning: Rare classes" in notices
    assert output.endswith("label more rows of 'spam', and run again\n")
    assert "predict" not in output and "promote " not in output and "ahead" not in output
    assert "nothing" in cli("models", "list")[1]

    # Two of the four cannot be found. The gate may accept that, and the summary must not.
    rare = [("cash prize", "spam"), ("cash prize cash", "spam"), *messages(2, ["ham"], seed=1)]
    output, _ = ridge([*messages(396, ["ham"]), *((text, "spam") for text, _ in rare)], "--name=b")
    assert "always giving one answer" in output.splitlines()[0]
    assert "clearly" not in output and "Next:   label more rows of 'spam'" in output

    held_out = write_csv(tmp_path / "held-out.csv", messages(3, TOPICS, seed=1))
    output, _ = ridge(messages(6, TOPICS), "--name=few", f"--set=data.validation={held_out}")
    assert output.startswith("few@1 has too few rows to be measured well")
    assert "clearly" not in output and "Next:   label more rows" in output
