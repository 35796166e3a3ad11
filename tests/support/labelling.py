"""Standing in for the person who labels."""

import openpyxl


def fill_in(path, truth):
    """Answer every row of a review workbook. Returns why each text was asked about."""
    book, reasons = openpyxl.load_workbook(path), {}
    for text, answer, _, _, reason, *_ in book.active.iter_rows(2):
        answer.value, reasons[text.value] = truth[text.value], reason.value
    book.save(path)
    return reasons
