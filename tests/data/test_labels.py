import csv
import io
import random
import re
import shlex
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetide.config.data import DataConfig
from finetide.config.loading import parse_assignment
from finetide.data.labels.task import parse_labels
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
        (["a", "['a', 'b", "b"], "cannot be read as a class"),
        (["a;b", "a;nan", "b", "a"], "cannot be read as a class"),
    ],
)
def test_an_unusable_label_is_a_bad_row(with_labels, cells, fault):
    with pytest.raises(UserError, match=f"line 3, column 'label': the label {fault}"):
        with_labels(cells)


def test_label_map_renames_and_merges(with_labels):
    result = with_labels(["1", "2.0", "5", "Meh"], label_map={1: "bad", 2: "bad", "mah": "ok"})
    assert result.labels == ["bad", "bad", "5", "Meh"]
    assert "no row has: 'mah'" in result.warnings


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


def test_a_label_given_null_leaves_the_rows_that_have_others(with_labels):
    found = with_labels(["a;b", "b;c", "c", "a"], label_map={"c": None})
    assert (found.labels, found.summary.set_aside) == ([["a", "b"], ["b"], ["a"]], 1)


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


def choices(read, cells, **settings):
    """The settings that the error about these cells offers, as a shell would pass them on."""
    with pytest.raises(UserError) as error:
        read(cells, **settings)
    offers = re.findall(r"""--set ('[^']*'|\S*[^\s.])""", str(error.value))
    assignments = (parse_assignment(shlex.split(offer)[0]) for offer in offers)
    return [{key.removeprefix("data."): value} for key, value in assignments]


@pytest.mark.parametrize(
    "classes",
    [
        ["C", "C#", "C++"],
        ["A", "A-", "A+", "A*"],
        ["-1", "0", "1"],
        ["-2", "-1", "0", "1", "2"],
        ["+", "-", "mixed"],
        ["None", "NA", "EMEA"],
        ["[bug]", "fee (card)", ":)", ":("],
        ["<none>", "<some>"],
        ["<5", "5-10", ">10"],
        ["relevant", "irrelevant"],
        ["very positive", "positive", "very negative", "negative"],
        ["Science", "Fiction", "Science Fiction"],
        ["Credit reporting", "Credit reporting, credit repair, or other", "Loan, title loan"],
        ["Austin, TX", "Dallas, TX", "Reno, NV"],
        ["ARM, OTHER", "ARM, MULTIPLE", "LEG, OTHER", "LEG, MULTIPLE", "HIP"],
        ["food#price", "food#taste", "drink#price", "other"],
        ["0", "0.5", "1"],
        ["1", "10", "100", "1,000"],
        [f"{group}.{item}" for group in range(1, 4) for item in range(1, 12)],
        [f"{code:03}.{code % 7}" for code in range(3, 300, 9)],
    ],
)
def test_classes_come_back_as_written_with_no_setting(with_labels, classes):
    assert with_labels(classes * 6).labels == classes * 6


def drawn(draw, rows):
    generator = random.Random(0)
    return [draw(generator) for _ in range(rows)]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("label", drawn(lambda one: f"{one.uniform(10, 90):.2f}", 100)),
        ("label", drawn(lambda one: f"{one.uniform(0, 5):.1f}", 600)),
        ("label", drawn(lambda one: f"{one.uniform(1, 5):.1f}", 600)),
        ("label", drawn(lambda one: f"{one.lognormvariate(3, 0.5):.1f}", 2000)),
        ("label", [str(7 / 3), "3", str(8 / 3)] * 20),
        ("score", ["1.5", "2", "2.5"] * 20),
        ("meanRating", ["1.5", "2", "2.5"] * 20),
    ],
)
def test_measured_values_are_a_regression(with_labels, column, cells):
    assert with_labels(cells, column=column).labels == list(map(float, cells))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{group}.{item}" for group in range(1, 8) for item in range(1, 5)] * 6,
        ["1.1", "1.10", "1.2", "2.1"],
        [f"{group}.{item}" for group in range(3) for item in range(1, 12)] * 6,
    ],
)
def test_numbers_that_may_be_codes_stop_with_both_readings(with_labels, cells):
    amounts, codes = choices(with_labels, cells)
    assert with_labels(cells, **amounts).labels == list(map(float, cells))
    assert with_labels(cells, **codes).labels == cells


@pytest.mark.parametrize(("classes", "rows"), [(2, 12), (40, 400)])
def test_one_decimal_among_whole_numbers_stops_at_its_line(with_labels, classes, rows):
    with pytest.raises(UserError, match=r"(?s)line 2, .*'0\.5'.*data.task=regression"):
        with_labels(["0.5", *(n % classes for n in range(rows))])


@pytest.mark.parametrize(
    ("classes", "gap"),
    [
        *((["a", "b"], gap) for gap in ("nan", "NaN", "<NA>", "#N/A", "-", "NULL", "\\N")),
        (["0", "1", "2"], "-1"),
    ],
)
def test_a_word_for_no_label_stops_unless_it_is_left_out_or_vouched_for(with_labels, classes, gap):
    cells = [gap, *classes]
    leave_out, keep, _, skip = choices(with_labels, cells)
    assert with_labels(cells, **leave_out).labels == classes
    assert with_labels(cells, **skip).labels == classes
    assert with_labels(cells, **keep).labels == cells


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ("login", "log-in"),
        ("lost card", "lost_card"),
        ("billing", "**billing**"),
        ("billing", "<b>billing</b>"),
        ("billing", "Billing."),
        ("billing", "#billing"),
        ("1", "1.0"),
    ],
)
def test_classes_that_look_alike_stop_with_a_map_for_each_reading(with_labels, plain, other):
    cells = [plain, other, plain, "rest"]
    merge, keep = choices(with_labels, cells, label_map={"rest": "else"})
    assert with_labels(cells, **merge).labels == [plain, plain, plain, "else"]
    assert with_labels(cells, **keep).labels == [plain, other, plain, "else"]


def test_a_map_for_one_code_leaves_the_codes_of_equal_value(with_labels):
    found = with_labels(["250", "250.0", "E11.9"] * 5, label_map={"250": "any"})
    assert found.labels == ["any", "250.0", "E11.9"] * 5


def test_codes_in_a_list_stay_as_written(with_labels):
    assert with_labels(["[1.1, 1.10]", "[1.10]"]).labels == [["1.1", "1.10"], ["1.10"]]


@pytest.mark.parametrize(
    ("mark", "mixes"),
    [
        ("+", ["a", "b", "ab"]),
        (" and ", ["a", "b", "ab"]),
        ("~", ["a", "b", "ab"]),
        ("•", ["a", "b", "ab"]),
        (" ", ["a", "b", "c", "ab", "bc"]),
        (";", ["ab", "bc", "ac"]),
        (",", ["ac", "acd", "bc", "bd"]),
        ("|", ["a", "ab", "abc", "d", "de"]),
    ],
)
def test_a_cell_that_may_be_one_class_or_several_stops_with_both_readings(with_labels, mark, mixes):
    cells = [mark.join(mix) for mix in mixes]
    one, several = choices(with_labels, cells)
    assert with_labels(cells, **one).labels == cells
    assert with_labels(cells, **several).labels == list(map(list, mixes))


@pytest.mark.parametrize("mark", ["、", "，", "；", "،"])
def test_other_scripts_have_their_own_separators(with_labels, mark):
    mixes = [["価格"], ["品質"], ["価格", "品質"], ["品質", "配送"], ["価格", "品質", "配送"]]
    assert with_labels([mark.join(mix) for mix in mixes]).labels == mixes


@pytest.mark.parametrize(
    ("mark", "first", "second"),
    [("\n", "high price", "late delivery"), (" ", "101", "205"), (",", "1.1", "1.10")],
)
def test_lines_and_codes_in_a_cell_may_be_several_labels(with_labels, mark, first, second):
    cells = [first, second, first + mark + second] * 5
    _, several = choices(with_labels, cells)
    assert with_labels(cells, **several).labels == [[first], [second], [first, second]] * 5


def test_half_stars_with_a_comma_are_not_two_labels(with_labels):
    cells = ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"] * 5
    assert with_labels(cells).labels == cells


@pytest.mark.parametrize("people", [3, 7])
def test_rounded_means_are_a_regression(with_labels, people):
    means = [f"{total / people:.4f}" for total in range(people, 5 * people)]
    assert with_labels(means * 6).summary.task == "regression"


def test_many_codes_with_four_decimals_are_no_regression(with_labels):
    codes = [f"{group:03}.{5945 + group}" for group in range(4, 700, 25)]
    assert with_labels(codes * 6).labels == codes * 6


@pytest.mark.parametrize("decorated", ["bug*", "> bug", "bug<br>", "|bug|"])
def test_a_short_or_quoted_class_looks_like_the_plain_one(with_labels, decorated):
    with pytest.raises(UserError, match="classes look alike"):
        with_labels(["bug", decorated, "idea"])


@pytest.mark.parametrize(
    "cells", [["eng", "nan", "yue"], ["re-sign", "resign"], ["-1", "0", "1", "2"], ["None", "a"]]
)
def test_a_class_that_the_config_describes_is_meant(with_labels, cells):
    found = with_labels(cells, classes=cells)
    assert found.labels == cells
    assert "Read as a class" not in found.warnings


def test_a_list_of_objects_is_answered_with_their_fields(validated, tmp_path):
    tags = [[{"name": "a", "id": 1}], [{"name": "a", "id": 1}, {"name": "b", "id": 2}]]
    pq.write_table(pa.table({"text": ["one", "two"], "tags": tags}), tmp_path / "rows.parquet")
    with pytest.raises(UserError, match=r"--label: 'tags\.name', 'tags\.id'"):
        validated(tmp_path / "rows.parquet", label="tags")
    assert validated(tmp_path / "rows.parquet", label="tags.name").labels == [["a"], ["a", "b"]]


def test_two_separators_in_one_column_stop(with_labels):
    with pytest.raises(UserError, match="'a;c' may be one label or several"):
        with_labels(["a,b", "b,c", "a", "b", "c", "a;c"])


def merged_as_the_manual_says(labels):
    keys = [" ".join(unicodedata.normalize("NFKC", one).casefold().split()) for one in labels]
    wholes = [re.fullmatch(r"\+?(-?(?:0|[1-9]\d*))(?:[.,]0{1,2})?|(\d+)", key) for key in keys]
    return [found[1] or found[2] for found in wholes] if all(wholes) else keys


LABELS = st.one_of(
    st.from_regex(r"[-+]?[012]{1,2}([.,E][012]{1,2}){0,2}", fullmatch=True),
    st.from_regex(r"[*_<]?[aAbß٣é]{1,2}([-_ ./+:][abA1])?[*.#+>]?", fullmatch=True),
    st.sampled_from(["nan", "None", "NA", "-", "?", "true", "yes", "1", "1.0", "-1", "#REF!"]),
)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(LABELS, min_size=2, max_size=7, unique=True))
def test_labels_that_differ_come_back_as_those_classes_or_stop(labels):
    try:
        found = parse_labels(dict.fromkeys(labels, 10), "label", [], DataConfig())
    except UserError:
        return
    if found.values.keys() != set(labels):
        return  # the others are bad rows, which stop the run
    if found.task == "multilabel":
        assert any("," in label for label in labels)
        return
    assert found.task != "regression"
    keys = merged_as_the_manual_says(labels)
    assert len(found.names) == len(set(keys))
    assert merged_as_the_manual_says([found.names[found.values[one]] for one in labels]) == keys
