import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from finetide.config.data import DataConfig
from finetide.data.readers.formats import read_file
from finetide.errors import UserError

ROWS = [("good value", "pos"), ("broke fast", "neg"), ("works well", "pos")]
BODY = "good value,pos\nbroke fast,neg\nworks well,pos\n"
CLEAN = "text,label\n" + BODY


@pytest.fixture
def read(write):
    def read_table(content, name="data.csv", **options):
        return read_file(write(content, name), name, DataConfig(**options))[0]

    return read_table


def rows_of(table):
    assert table.malformed == []
    return [tuple(row.values()) for row in table.cells.to_pylist()]


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",\n"),
        "text,label\n" + BODY.replace("\n", ",\n"),
        ",,\n" + "".join(f",{line}\n" for line in CLEAN.splitlines()),
        "# exported, by a script\n" + CLEAN,
        "Tickets\nExported,2024-03-01\n\n" + CLEAN,
        "Details,Values\n" + CLEAN,
        "Weekly report\nSatz,Klasse\n" + BODY,
        CLEAN.replace("works", "\ufeffText,Label\nworks"),
        CLEAN + "Total,3\n",
        CLEAN + "\x1a",
        "text,label\n----,-----\n" + BODY,
        "".join("'" + line.replace(",", "','") + "'\n" for line in CLEAN.splitlines()),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        gzip.compress(CLEAN.encode(), mtime=0),
        BODY,
    ],
)
def test_ways_of_saving_give_the_clean_rows(read, content):
    assert rows_of(read(content)) == ROWS


texts = st.text("ab é,;|\t\"'\\\n", max_size=12).map("x{}".format)
texts |= texts.map(lambda text: text[::-1])


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    rows=st.lists(st.tuples(texts, st.sampled_from(["pos", "neg"])), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Export"]], [["Export", ""], []]]),
    order=st.sampled_from([1, -1]),
)
def test_a_written_table_reads_back_unless_its_quotes_leave_a_doubt(
    read, rows, separator, quoting, line_end, encoding, title, order
):
    rows, file = [row[::order] for row in rows], io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerows([*title, ("text", "label")[::order], *rows])
    try:
        table = read(file.getvalue().encode(encoding))
    except UserError as error:
        # Tab-separated text is often written without quoting, so there a break can be either.
        assert separator == "\t" and "\n" in "".join(map("".join, rows)), error
        assert "data.quoting=double" in str(error)
        table = read(file.getvalue().encode(encoding), quoting="double")
    assert rows_of(table) == rows


@settings(
    deadline=None,
    max_examples=200,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(st.text('a ,"', max_size=6).filter(str.strip), min_size=1, max_size=6))
def test_quotes_in_unquoted_tab_separated_text_never_change_silently(read, cells):
    rows = [(cell.replace('""', '" "').replace('""', '" "'), "pos") for cell in cells]
    table = read("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    assert len(rows_of(table)) == len(rows)
    assert rows_of(table) == rows or "data.quoting=none" in table.warnings[0]


def test_backslash_escapes_are_understood(read):
    table = read('"text","label"\n"say \\"hi\\", then go","a"\n"C:\\temp","b"\n')
    assert rows_of(table) == [('say "hi", then go', "a"), ("C:\\temp", "b")]


def test_one_stray_quote_leaves_the_other_rows_quoted(read):
    table = read('text,label\n"Hi there,a\n"well, yes",b\nplain,a\n')
    assert rows_of(table) == [('"Hi there', "a"), ("well, yes", "b"), ("plain", "a")]
    assert "line 2" in table.warnings[0]


def test_two_stray_quotes_do_not_swallow_the_rows_between(read):
    table = read('text,label\nfirst,a\n"Hi there,b\nmiddle,a\nlast one",b\n')
    assert [text for text, _ in rows_of(table)] == ["first", '"Hi there', "middle", 'last one"']


def test_a_text_over_two_lines_keeps_the_line_numbers(read):
    table = read('text,label\n"hello, world\nagain",a\nnext,b\n')
    assert rows_of(table) == [("hello, world\nagain", "a"), ("next", "b")]
    assert table.lines.to_pylist() == [2, 4]


def test_the_halves_of_a_quoted_text_are_not_taken_for_short_rows(read):
    table = read('id,text,label,note\n1,"3\n4",a,\n2,"5\n6",b,\n')
    assert rows_of(table) == [("1", "3\n4", "a", ""), ("2", "5\n6", "b", "")]


def test_a_true_tie_names_both_readings(read):
    content = 'text\tlabel\n"one\ttwo\nthree"\ta\nfour\tb\n'
    with pytest.raises(UserError, match=r"data.quoting=double or .*data.quoting=none"):
        read(content)
    assert rows_of(read(content, quoting="double"))[0] == ("one\ttwo\nthree", "a")
    with pytest.raises(UserError, match=r"data.separator=semicolon or .*data.separator=comma"):
        read("a,b;c\nd,e;f\n")


def test_a_file_cut_inside_quotes_has_a_malformed_last_row(read):
    table = read('label,text\na,"one, two"\nb,"three and')
    assert [(row.line, row.reason) for row in table.malformed] == [
        (3, "the file ends inside quotes")
    ]


def test_commas_in_most_texts_do_not_demote_the_header(read):
    table = read("text,label\nwell, yes,a\noh, no,b\nfine,a\n")
    assert [row.line for row in table.malformed] == [2, 3]


def test_a_last_text_that_says_total_is_data(read):
    assert rows_of(read("text,label\nfirst,1\nsecond,0\nTotal,1\n"))[-1] == ("Total", "1")


def test_a_label_that_is_also_a_column_name_does_not_make_a_header(read):
    rows = [("is it open", "query"), ("so slow", "complaint"), ("what time", "query")]
    assert rows_of(read("".join(f"{text},{label}\n" for text, label in rows))) == rows


def test_decimal_commas_are_not_separators(read):
    table = read("Die Tür ist zu;4,8\nDer Bär schläft;0,2\n")
    assert rows_of(table) == [("Die Tür ist zu", "4,8"), ("Der Bär schläft", "0,2")]


def test_each_detection_can_be_set(read):
    content = "a:b\r\nnot:this\r\nодин\nдва:1\r\n\r\nnotes:below\r\n".encode("cp1251")
    options = {"encoding": "cp1251", "separator": ":", "quoting": "none", "line_ends": "crlf"}
    table = read(content, header=False, title_rows=2, empty_rows="stop", **options)
    assert rows_of(table) == [("один\nдва", "1")]
    assert read(CLEAN.replace("neg\n", "neg\n\n"), empty_rows="error").malformed[0].line == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut off"),
        (b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"%PDF-1.7", "PDF"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (b"PAR1 and no more", "cut off, damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_limits_give_a_clear_refusal(read, monkeypatch):
    with pytest.raises(UserError, match="line 3: a field is larger than 10 MB"):
        read("text,label\nfine,a\n" + "x" * 10_000_001 + ",b\n", separator=",")
    monkeypatch.setattr("finetide.data.readers.table.ALWAYS_ALLOWED_BYTES", 2**20)
    with pytest.raises(UserError, match="unpacks to more than"):
        read(gzip.compress(b"a,b\n" * 2**20))


def test_another_quoting_is_tried_before_a_row_is_called_malformed(read):
    plain = [(f"text {n}", "a") for n in range(600)]
    body = "text;label\n" + "".join(f"{text};{label}\n" for text, label in plain)
    assert rows_of(read(body + "'it''s so; or not';b\n")) == [*plain, ("it's so; or not", "b")]
    doubtful = read(body + "'one; two; and\nthree';b\n")
    assert doubtful.malformed and "data.quoting=single, all 601 rows" in doubtful.advice


def test_a_name_in_the_column_map_shows_the_header(write):
    path = write("text,kind,verdict of the bank\nlate,a,open\nlost,b,closed\n")
    [table] = read_file(path, path.name, DataConfig(label="label", column_map={"kind": "label"}))
    assert table.cells.column_names == ["text", "kind", "verdict of the bank"]
