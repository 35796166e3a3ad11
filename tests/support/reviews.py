"""Review files, as a person sends them back."""

import csv
import json

import openpyxl

from finetide.data import review_format as c
from finetide.data.hashes import hash_row
from finetide.labelling import review_file
from finetide.labelling.review_file import ReviewRow
from finetide.spec import Spec
from support.toys import write_csv

SPEC = Spec("binary", ["text"], "label", ["ham", "spam"])


def row(text, reason, label=None, suggested="spam", pair=None):
    row_id = c.id_of(hash_row([text] if pair is None else [text, pair]))
    return ReviewRow(text, pair, suggested, 0.9, reason, row_id, label)


def filled(path, answers, spec=SPEC):
    """A review file with these rows, as a person sends it back."""
    review_file.write([one for one, _ in answers], spec, "toy@1", path)
    said = [answer for _, answer in answers]
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        column = [cell.value for cell in book.active[1]].index(c.ANSWER) + 1
        for number, answer in enumerate(said, 2):
            book.active.cell(number, column, answer).data_type = "s"
        book.save(path)
    elif path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *lines = csv.reader(file)
        for line, answer in zip(lines, said, strict=True):
            line[header.index(c.ANSWER)] = answer
        write_csv(path, lines, header)
    else:
        tasks = json.loads(path.read_text())
        for task, answer in zip(tasks, said, strict=True):
            result = [{"from_name": "label", "value": {"choices": [answer or "spam"]}}]
            task["annotations"] = [{"result": result, "was_cancelled": not answer}]
        path.write_text(json.dumps(tasks))
    return str(path)


def labels_of(found):
    return dict(zip(found.texts, found.labels, strict=True))
