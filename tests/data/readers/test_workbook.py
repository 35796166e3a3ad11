import io

import openpyxl
import pytest

from finetide.errors import UserError

ARRAYS = [["good value", "pos"], ["broke fast", "neg"], ["works well", "pos"]]


def workbook(sheets, change=lambda book: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file)
    return file.getvalue()


def test_workbook_cells_are_read_as_shown(validated, write):
    def merge(book):
        book["Tickets"].merge_cells("A1:B1")
        book["Tickets"].merge_cells("B4:B5")
        book["Old"].sheet_state = "hidden"

    rows = [["Tickets"], [], ["text", "label"], [2024, 1.0], ["007"], [True, 0]]
    sheets = {"Notes": [["About this file"]], "Tickets": rows, "Old": [rows[2], ["stale", 1]]}
    result = validated(write(workbook(sheets, merge), "data.xlsx"))
    assert (result.texts, result.labels) == (["2024", "007", "TRUE"], ["1", "1", "0"])
    assert [row["line"] for row in result.records] == [4, 5, 6]


def test_sheets_named_for_splits_are_those_splits(validated, write):
    sheets = {"Train": [["text", "label"], *ARRAYS], "Test": [["label", "text"], ["neg", "late"]]}
    path = write(workbook(sheets), "data.xlsx")
    assert validated(path).table("test")["sentence1"].to_pylist() == ["late"]
    assert validated(path, sheet="test").texts == ["late"]
    with pytest.raises(UserError, match=r"no sheet 'Dev'.*'Train', 'Test'"):
        validated(path, sheet="Dev")


def test_a_far_off_cell_is_refused_before_it_fills_memory(validated, write):
    content = workbook({"A": ARRAYS}, lambda book: book["A"].cell(1_000_000, 16_000, "x"))
    with pytest.raises(UserError, match="limit of 50,000,000 cells"):
        validated(write(content, "data.xlsx"))
