"""`finetide validate` and `finetide init`."""

import json
from pathlib import Path

import pytest

from finetide.cli.data import init, validate
from finetide.config import load_config
from finetide.errors import UserError

CASES = Path(__file__).parent / "cases"


def test_validate_prints_json_and_writes_the_rows(capsys, tmp_path):
    validate(str(CASES / "excel-german.csv"), output=tmp_path / "rows.jsonl", as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert (printed["rows_read"], printed["task"], printed["label"]) == (3, "regression", "Score")
    assert json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[0]) == {
        "split": "train",
        "text": "Die Tür ist zu.",
        "text_pair": "Die Tür ist geschlossen.",
        "label": 4.8,
    }


def test_validate_never_writes_over_its_input(write):
    path = write('{"text": "one", "label": "a"}\n', "data.jsonl")
    with pytest.raises(UserError, match="would overwrite"):
        validate(str(path.parent), output=path)


def test_users_text_is_shown_literally(write, capsys):
    validate(str(write("text,label\none,[red]x[/red]\ntwo,\x1b[2J\n")))
    assert "\\x1b[2J (1), [red]x[/red] (1)" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"\\x1b\[2J"):
        validate(str(write("text,label\none,a\n\x1b[2J,b,c\n")))


def test_init_writes_a_config_that_gives_the_same_result(write, monkeypatch, capsys):
    path = write("Frage: #1;no\nwo ist das;007\nwie geht es;yes\n", "fragen.csv")
    monkeypatch.chdir(path.parent)
    settings = ["data.label_map={yes: 'no: ß'}", "data.separator=;", "train.epochs=7"]
    init("fragen.csv", settings=settings)
    config = load_config("fragen.yaml")
    assert (config.data.text, config.data.label, config.train.epochs) == (["Frage: #1"], "no", 7)
    assert "source: fragen.csv" in Path("fragen.yaml").read_text()
    capsys.readouterr()
    validate("fragen.yaml", as_json=True)
    assert json.loads(capsys.readouterr().out)["labels"] == {"007": 1, "no: ß": 1}
    with pytest.raises(UserError, match="exists already"):
        init("fragen.csv")
