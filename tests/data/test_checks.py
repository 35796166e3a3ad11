"""Rows that would be lost, or would leak between splits."""

import pytest

from finetide.errors import UserError


def tickets(numbers):
    rows = (f"ticket number {n},{'ab'[n % 2]},c{n % 20}\n" for n in numbers)
    return "text,label,customer\n" + "".join(rows)


def test_a_test_row_is_not_also_a_validation_row(validated, write):
    write(tickets(range(40)), "train.csv")
    write(tickets([50, 51, 52]), "validation.csv")
    found = validated(write(tickets([52, 53]), "test.csv").parent)
    assert (found.summary.rows["validation"], found.splits["ticket number 52"]) == (2, "test")


def test_given_splits_that_divide_a_group_stop(validated, write):
    write(tickets(range(40)), "train.csv")
    folder = write(tickets([41]), "test.csv").parent
    with pytest.raises(UserError, match=r"'c1' is in .*test.csv, line 2.*data.group=null"):
        validated(folder, group="customer")


def test_an_error_value_in_a_joined_column_is_bad_and_a_mention_of_one_is_not(validated, write):
    path = write("subject,body,label\n#NAME?,call me,a\nsums,I see #REF! in my sheet,b\n")
    found = validated(path, join=["subject", "body"], max_bad_rows=0.5)
    assert found.texts == ["sums\nI see #REF! in my sheet"]
