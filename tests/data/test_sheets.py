from datetime import date

import openpyxl
import pyarrow as pa
import pytest

from finetide.data.batch import outputs, sheets
from finetide.errors import UserError


def written(path, cells, parts=1):
    results = [pa.table({"score": [0.5] * (len(cells) // parts)})] * parts
    outputs.write(cells, results, path)
    return openpyxl.load_workbook(path)


def test_texts_stay_text_and_other_cells_keep_their_type(tmp_path):
    texts = ["=SUM(A1)", "007", "https://example.org", "<r>a</r>", "🙂" * 16_383]
    others = {"id": [2**60, 1, None, 3, 4], "=day": [date(2024, 2, 1)] * 5, "x": [float("nan")] * 5}
    sheet = written(tmp_path / "out.xlsx", pa.table({"text": texts} | others)).active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:E6")
    assert {cell.data_type for cell in (*sheet["A"], *sheet[1])} == {"s"}
    assert [cell.value for cell in sheet["A"][1:]] == texts
    assert [cell.value for cell in sheet["B"][1:4]] == [str(2**60), 1, None]
    assert sheet["C2"].is_date and (sheet["D2"].value, sheet["E2"].value) == (None, 0.5)


def test_a_sheet_may_be_larger_than_a_plain_zip_file_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("zipfile.ZIP64_LIMIT", 10_000)  # in place of 2 GiB
    sheet = written(tmp_path / "out.xlsx", pa.table({"text": ["a long text"] * 1000})).active
    assert sheet.max_row == 1001


def test_rows_go_on_in_another_sheet_and_too_many_columns_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 4)
    cells = pa.table({"n": range(6)})
    book = written(path := tmp_path / "out.xlsx", cells, parts=2)
    assert [[row[0] for row in sheet.values] for sheet in book] == [["n", 0, 1, 2, 3], ["n", 4, 5]]
    monkeypatch.setattr(sheets, "MAX_COLUMNS", 1)
    before = path.read_bytes()
    with pytest.raises(UserError, match=r"Write a \.csv"):
        written(path, cells)
    assert path.read_bytes() == before
