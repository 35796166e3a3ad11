import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetide.config.data import DataConfig
from finetide.data.batch.inputs import read_input
from finetide.errors import UserError
from finetide.spec import Spec


def texts(path, prefer=(), count=1, joins=None, **settings):
    spec = Spec("binary", list(prefer), None, [], join=joins)
    found = read_input(str(path), DataConfig(**settings), spec, count)
    return [column.to_pylist() for column in found.texts]


def test_every_row_and_column_is_kept_as_it_is(write):
    path = write("id,text\n007,null\n2,\n\n007,null\n")
    found = read_input(str(path), DataConfig(), None, 1)
    assert found.table.to_pydict() == {"id": ["007", "2", "007"], "text": ["null", "", "null"]}


def test_typed_columns_keep_their_types(tmp_path):
    table = pa.table({"n": pa.array([1, 2], pa.int8()), "text": ["one", None]})
    pq.write_table(table, path := tmp_path / "in.parquet")
    assert read_input(str(path), DataConfig(), None, 1).table == table
    assert texts(path) == [["one", ""]]


def test_given_columns_win_over_the_models_and_those_over_inferred_ones(write):
    path = write("subject,body,text\nhello there,please call,other words\n")
    assert texts(path, ["body"], text="subject") == [["hello there"]]
    assert texts(path, ["Body"]) == [["please call"]]
    assert texts(path, ["absent"]) == [["other words"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.txt", 'Well, that was good.\n\n"No, it was not.\n'),
        ("in.csv", 'text\nWell, that was good.\n"No, it was not.\n'),
        ("in.csv", '"Well, that was good."\n"""No, it was not."\n'),
        ("in.json", '["Well, that was good.", "\\"No, it was not."]'),
    ],
)
def test_one_text_a_line_is_not_split_at_its_commas(write, name, content):
    assert texts(write(content, name), ["0"]) == [["Well, that was good.", '"No, it was not.']]


def test_two_columns_of_prose_are_a_pair_for_a_model_of_pairs(write):
    path = write("left,right\nthe first text,the second text\n")
    assert texts(path, count=2) == [["the first text"], ["the second text"]]
    with pytest.raises(UserError, match=r"(?s)left.*right.*--text COL"):
        texts(path)
    with pytest.raises(UserError, match="Give --text twice"):
        texts(path, count=2, text="left")


def test_a_malformed_row_stops_with_its_line(write):
    with pytest.raises(UserError, match=r"data\.csv, line 3: 3 fields"):
        texts(write("id,text\n1,fine\n2,not, fine\n"))


def test_the_models_own_column_shows_that_the_first_row_is_a_header(write, caplog):
    path = write("Package,Blurb\nvim,an editor\nmutt,mail reader\n")
    assert texts(path, text="1", header=True) == texts(path, ["Blurb"]) and not caplog.text


def test_a_model_of_joined_columns_gets_them_joined_or_one_plain_text(write):
    model = {"prefer": ["subject + body"], "joins": ["subject", "body"]}
    both = write("Body,id,Subject\nplease call,1,hello\n,2,only this\n")
    assert texts(both, **model) == [["hello\nplease call", "only this"]]
    assert texts(both, text="body", **model) == [["please call", ""]]
    assert texts(write("text\nall in one\n"), **model) == [["all in one"]]
    with pytest.raises(UserError, match="has no column 'subject'"):
        texts(write("id,body\n1,please call\n"), **model)


def test_a_column_whose_type_differs_between_files_is_text(write):
    write('{"text": "cash", "team": 7}\n{"text": "lunch", "team": 8}\n', "in/a.jsonl")
    folder = write("text,team\nprize,north\n", "in/b.csv").parent
    rows = read_input(str(folder), DataConfig(), None, 1, every_row=True)
    assert rows.table["team"].to_pylist() == ["7", "8", "north"]
