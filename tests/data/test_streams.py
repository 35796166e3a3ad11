"""A large file that is read in pieces gives what it would give if it were read whole."""

import csv
import gzip
import io
import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetide.config.data import DataConfig
from finetide.data.batch import outputs, pieces, streams
from finetide.data.batch.cells_in_pieces import CellsInPieces
from finetide.data.batch.input_cells import InputCells
from finetide.data.batch.inputs import read_input
from finetide.errors import UserError
from finetide.spec import Spec
from support.toys import messages

SPEC = Spec("binary", ["text"], "label", ["ham", "spam"])
TEXTS = [text for text, _ in messages(300)]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


def as_csv(texts=TEXTS, **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows([("id", "text"), *enumerate(texts)])
    return file.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def as_parquet(records):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), file)
    return file.getvalue()


QUOTING = [f'{text}, "é"\r\n\nmore' if len(text) % 3 else text for text in TEXTS]
# Late rows bring a new field, and other types for the earlier ones.
CHANGING = [
    *(record | {"size": 1, "code": 1} for record in RECORDS[:200]),
    *(record | {"size": 0.5, "code": "x", "late": {"a": 1}} for record in RECORDS[200:]),
]
REGULAR = {
    "quotes.csv": as_csv(QUOTING).encode("utf-8-sig"),
    "titles.csv": ("Export\n\n" + as_csv(delimiter=";").replace("7;", "\n7;", 1)).encode(),
    "wide.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(as_csv().encode()),
    "lines.txt": "\n".join([*TEXTS[:99], "", "", *TEXTS[99:]]).encode(),
    "changing.jsonl": as_jsonl(CHANGING),
    "rows.parquet": as_parquet(RECORDS),
}
IRREGULAR = {
    "western.csv": as_csv([*TEXTS, "café au lait"]).encode("cp1252"),
    "stray.csv": (as_csv(TEXTS[:200]) + '200,"half a quote\n201,more\n').encode(),
    "rows.json": json.dumps(RECORDS).encode(),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1500)
    monkeypatch.setattr(streams, "WHOLE_BYTES", 3000)
    monkeypatch.setattr(streams, "CHUNK_ROWS", 100)


def spooled(source, **settings):
    return streams.with_pieces(str(source), DataConfig(**settings), SPEC, 1, streams.Spool)


def written(inputs, path):
    results = [pa.table({"read": piece.texts[0]}) for piece in inputs]
    cells = CellsInPieces(lambda: (InputCells(piece.tables) for piece in inputs))
    outputs.write(cells, results, path)
    return pq.read_table(path) if path.suffix == ".parquet" else path.read_bytes()


def places(inputs):
    tables = [table for piece in inputs for table in piece.tables]
    return [table.place(line) for table in tables for line in table.lines.to_pylist()]


@pytest.mark.parametrize("name", [*REGULAR, *IRREGULAR, "folder"])
def test_pieces_give_the_same_rows_and_outputs_as_the_whole(name, tmp_path, caplog):
    source = tmp_path / name
    if name == "folder":
        source.mkdir()
        for member in ("quotes.csv", "changing.jsonl"):
            (source / member).write_bytes(REGULAR[member])
    else:
        source.write_bytes((REGULAR | IRREGULAR)[name])

    spool = spooled(source)
    whole = [read_input(str(source), DataConfig(), SPEC, 1, every_row=True)]
    is_streamed = len(list(spool)) > 2
    assert is_streamed == (name not in IRREGULAR) == ("read whole" not in caplog.text)
    assert spool.rows == len(whole[0]) and places(spool) == places(whole)
    for output in ("out.csv", "out.jsonl", "out.parquet"):
        assert written(spool, tmp_path / output) == written(whole, tmp_path / output)


@pytest.mark.parametrize("line", [150, 199])
def test_a_broken_row_is_named_wherever_a_piece_ends(line, tmp_path, monkeypatch):
    lines = as_csv().splitlines(keepends=True)
    monkeypatch.setattr(pieces, "PIECE_BYTES", len("".join(lines[: line - 1])) + 1)
    lines[line - 1] = "half\r\n"
    (tmp_path / "rows.csv").write_text("".join(lines), newline="")
    with pytest.raises(UserError, match=f"line {line}: 1 field"):
        spooled(tmp_path / "rows.csv")


def test_a_database_comes_in_pieces_that_read_the_same_column(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("CREATE TABLE mail (id, text)")
        connection.executemany("INSERT INTO mail VALUES (:id, :text)", RECORDS)
    spool = spooled(tmp_path / "shop.db", table="mail")
    table = written(spool, tmp_path / "out.parquet")
    assert len(list(spool)) == 3
    assert table.to_pydict() == {"id": list(range(300)), "text": TEXTS, "read": TEXTS}
