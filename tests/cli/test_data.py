"""`finetide validate` and `finetide init`."""

import json
from pathlib import Path

import pytest

from finetide.cli.data import init, validate
from finetide.config import load_config
from finetide.errors import UserError

CASES = Path(__file__).parents[1] / "data" / "cases"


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


def test_label_may_be_given_several_times(cli):
    path = CASES / "more-exports/label_words_in_columns.csv"
    assert "--label tag1 --label tag2" in cli("validate", path, "--label=tag1", "--label=tag2")[1]
    printed = json.loads(cli("validate", path, "--label=tag1", "--label=tag2", "--json")[1])
    assert (printed["task"], printed["label"]) == ("multilabel", "tag1,tag2")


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


def test_init_takes_a_name_and_a_model(write, cli, monkeypatch):
    monkeypatch.chdir(write("text,label\none,a\n").parent)
    assert "starts from me/small" in cli("init", "data.csv", "--name=n", "--model=me/small")[1]
    assert load_config("n.yaml").model.checkpoint == "me/small"


def test_validate_ends_with_the_command_that_trains(cli, inbox):
    shown = cli("validate", inbox, "--text=text", "--set=data.label_map={ham: fine}")[1]
    assert shown.endswith(
        f"finetide run {inbox} --text text --set 'data.label_map={{ham: fine}}'\n"
    )


def test_ids_do_not_pass_for_labels(write, cli):
    path = write("Package,Blurb\n" + "".join(f"p{n},what number {n} is for\n" for n in range(30)))
    status, _, message = cli("validate", path)
    assert status == 2 and "No column looks like labels: 'Package'" in message
    status, shown, _ = cli("validate", path, "--label=Blurb", "--text=Package")
    assert status == 0 and "--text is not swapped" in shown


def test_corrections_in_a_later_export_point_to_the_settings_for_them(write, cli):
    folder = write("id,text,label\n1,one,a\n2,two,b\n3,two,a\n", "week1.csv").parent
    assert "data.id" not in cli("validate", folder)[1]
    write("id,text,label\n1,one,b\n", "week2.csv")
    status, _, message = cli("validate", folder)
    assert status == 2 and "data.id" in message and "data.task" in message
    assert cli("validate", folder, "--set=data.id=id")[0] == 0
