import csv
import io
import shlex

import pytest

from finetide.config.loading import parse_assignment
from finetide.errors import UserError


@pytest.fixture
def with_labels(validated, write):
    def run(cells, column="label", **settings):
        file = io.StringIO()
        rows = ([f"text number {n}", cell] for n, cell in enumerate(cells))
        csv.writer(file).writerows([["text", column], *rows])
        return validated(write(file.getvalue()), **settings)

    return run


@pytest.mark.parametrize(
    ("cells", "task", "labels"),
    [
        (["TRUE", "false", "true", "true"], "binary", ["true", "false", "true", "true"]),
        (["1.0", "0.000000e+00", " 1", "+1"], "binary", ["1", "0", "1", "1"]),
        (["-1", "0", "1"], "multiclass", ["-1", "0", "1"]),
        (["Food, drink", "Travel", "Rent"], "multiclass", ["Food, drink", "Travel", "Rent"]),
        (["a|b", "b", "a", "c|a"], "multilabel", [["a", "b"], ["b"], ["a"], ["a", "c"]]),
        (["['a', 'b']", "[]", '["b"]'], "multilabel", [["a", "b"], [], ["b"]]),
        (['{"choices":["a","b"]}', "b"], "multilabel", [["a", "b"], ["b"]]),
        (["[0, 1, 1]", "[1, 0, 0]"], "multilabel", [["1", "2"], ["0"]]),
        (["4,27", "27", "4"], "multilabel", [["4", "27"], ["27"], ["4"]]),
        (["1,4,27", "3"], "multilabel", [["1", "4", "27"], ["3"]]),
        (["4,8", "0,2", "3,5"], "regression", [4.8, 0.2, 3.5]),
        (["3,5", "4,5", "1,5", "5", "4"], "regression", [3.5, 4.5, 1.5, 5, 4]),
        (["5,000", "0,400"], "regression", [5, 0.4]),
        (["1.234,5", "2.000", "−1 000,25"], "regression", [1234.5, 2000, -1000.25]),
        (["1,234.5", "7", "1e-3", "50%"], "regression", [1234.5, 7, 0.001, 0.5]),
    ],
)
def test_the_task_follows_from_the_labels(with_labels, cells, task, labels):
    result = with_labels(cells)
    assert (result.summary.task, result.labels) == (task, labels)


def test_a_comma_that_could_mean_either_is_not_guessed(with_labels):
    cells = ["1,5", "5", "1"]
    with pytest.raises(UserError, match=r"data.decimal=comma or .*data.task=multilabel"):
        with_labels(cells)
    assert with_labels(cells, decimal="comma").labels == [1.5, 5, 1]
    assert with_labels(cells, task="multilabel").labels == [["1", "5"], ["5"], ["1"]]
    with pytest.raises(UserError, match="decimals or thousands"):
        with_labels(["1,234", "2,500"], column="score")
    assert with_labels(["1,234", "2,500"], decimal="point").labels == [1234, 2500]


def test_ratings_are_classes_in_numeric_order_unless_told_otherwise(with_labels):
    cells = ["10", "9", "2", "9"]
    result = with_labels(cells, column="rating")
    assert list(result.summary.labels) == ["2", "9", "10"]
    assert "data.task=regression" in result.warnings
    assert with_labels(cells, column="rating", task="regression").labels == [10, 9, 2, 9]


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (["0", "NA", "1"], "is missing: 'NA'"),
        (["0.5", "high", "1.5"], "is not a number: 'high'"),
        (["0.5", "1e99", "1.5"], "is not a number: '1e99'"),
        (["a", "#REF!", "b"], "cannot be read as a class"),
    ],
)
def test_an_unusable_label_is_a_bad_row(with_labels, cells, fault):
    with pytest.raises(UserError, match=f"line 3, column 'label': the label {fault}"):
        with_labels(cells)


def test_label_map_renames_and_merges(with_labels):
    result = with_labels(["1", "2.0", "5", "Meh"], label_map={1: "bad", 2: "bad", "mah": "ok"})
    assert result.labels == ["bad", "bad", "5", "Meh"]
    assert "no row has: 'mah'" in result.warnings


def test_lookalike_classes_stay_apart_with_a_warning(with_labels):
    result = with_labels(["lost card", "lost_card", "other"])
    assert len(result.summary.labels) == 3
    assert "'lost card' and 'lost_card'" in result.warnings


def test_labels_that_cannot_be_classes_are_refused(with_labels):
    with pytest.raises(UserError, match="more than 10,000 classes"):
        with_labels([f"T{n}" for n in range(10_001)])
    with pytest.raises(UserError, match="amounts or the codes of classes"):
        with_labels(range(30))


def test_a_third_class_does_not_stop_a_config_written_for_two(with_labels):
    result = with_labels("abc", task="binary")
    assert result.summary.task == "multiclass" and "binary, but 'label' has 3" in result.warnings


@pytest.mark.parametrize(
    "cells",
    [
        ["['a b' 'c']", "['c']"],
        ["['a b'\n 'c']", "['c']"],
        ["('a b', 'c')", "('c',)"],
        ["{'a b', 'c'}", "{'c'}"],
        ["[np.str_('a b'), np.str_('c')]", "[np.str_('c')]"],
        ["array(['a b', 'c'], dtype=object)", "array(['c'], dtype='<U1')"],
        ["{'a b': 1.0, 'c': 1.0}", "{'a b': False, 'c': True}"],
        ['c("a b", "c")', "c"],
        ["[a b, c]", "[c]"],
        ['{"a b",c}', "{c}"],
    ],
)
def test_lists_are_read_however_they_were_printed(with_labels, cells):
    assert with_labels(cells).labels == [["a b", "c"], ["c"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["[ True  True]", "[False  True]"],
        ["tensor([1., 1.])", "tensor([0., 1.])"],
        ["[np.True_, np.True_]", "[np.False_, np.True_]"],
        ["[1.0, 1.0]", "[0.e+00 1.e+00]"],
    ],
)
def test_vectors_are_read_however_they_were_printed(with_labels, cells):
    assert with_labels(cells).labels == [["0", "1"], ["1"]]


def test_a_vector_of_scores_is_not_labels(with_labels):
    with pytest.raises(UserError, match="lists of scores"):
        with_labels(["[0.2, 0.8]", "[0.9, 0.1]"])


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["a", "b", "a+b"], "combinations of others: 'a+b'"),
        (["card", "fee", "card and fee"], "combinations of others: 'card and fee'"),
        (["['a', 'b", "c"], "stray brackets"),
        (["a]", "c"], "stray brackets: 'a]'"),
    ],
)
def test_doubtful_classes_never_pass_without_a_word(with_labels, cells, warning):
    assert warning in with_labels(cells, task="multiclass").warnings


@pytest.mark.parametrize(
    "cells", [["-1", "0", "1"], ["C#", "F#", "C"], ["[bug]", "fee (card)", ":)"], ["#a", "#b", "a"]]
)
def test_ordinary_classes_pass_without_one(with_labels, cells):
    found = with_labels(cells)
    assert found.labels == cells
    assert not [one for one in found.summary.warnings if "Classes" in one or "-1 is" in one]


def test_a_label_given_null_leaves_the_rows_that_have_others(with_labels):
    found = with_labels(["a;b", "b;c", "c", "a"], label_map={"c": None})
    assert (found.labels, found.summary.set_aside) == ([["a", "b"], ["b"], ["a"]], 1)


@pytest.mark.parametrize("gap", ["nan", "<NA>", "-", "None", "NULL", "\\N"])
def test_a_printed_gap_is_warned_of_with_a_remedy_that_works(with_labels, gap):
    warning = next(one for one in with_labels(["a", gap, "b"]).summary.warnings if "printed" in one)
    _, label_map = parse_assignment(shlex.split(warning.rpartition("--set ")[2][:-1])[0])
    assert with_labels(["a", gap, "b"], label_map=label_map).labels == ["a", "b"]


@pytest.mark.parametrize("mark", [" ", ",", ", ", "|", "", "\t"])
def test_the_prefix_of_fasttext_goes_however_labels_are_joined(with_labels, validated, write, mark):
    cells, labels = [f"__label__a{mark}__label__b", "__label__b"], [["a", "b"], ["b"]]
    assert with_labels(cells).labels == labels
    found = validated(write(f'{cells[0]} one two\n"{cells[1]} three, four"\n', "a.txt"))
    assert (found.texts, found.labels) == (["one two", "three, four"], labels)


@pytest.mark.parametrize(
    "content",
    [
        '__label__a,"one, two"\n__label__a,__label__b,three\n',
        "__label__a\tone, two\n__label__a\t__label__b\tthree\n",
        'text\n"__label__a one, two"\n__label__a __label__b three\n',
    ],
)
def test_fasttext_that_a_csv_writer_saved(validated, write, content):
    found = validated(write(content))
    assert (found.texts, found.labels) == (["one, two", "three"], [["a"], ["a", "b"]])


def test_labels_that_only_happen_to_stand_together_stay_apart(with_labels):
    cells = ["a, b", "a", "b", "a, c, d", "b, c"]
    assert list(with_labels(cells).summary.labels) == ["a", "b", "c", "d"]
