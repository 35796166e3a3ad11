import pytest

from finetide.errors import UserError

TEXTS = ["good value, all told", "it broke", "works well", "came late"]


@pytest.mark.parametrize("labels", [["1", "0"] * 2, ["NUM:date", "LOC:city"] * 2])
def test_a_code_before_each_text_is_its_label(validated, write, labels):
    path = write("".join(f"{a} {b}\n" for a, b in zip(labels, TEXTS, strict=True)), "all.label")
    found = validated(path)
    assert (found.texts, found.labels) == (TEXTS, labels)
    assert validated(path, labelled=False).texts[1] == f"{labels[1]} it broke"


def test_a_first_word_is_a_label_only_when_told(validated, write):
    path = write("What is it\nWhere is my new card\nWhat now\nWhere to go next\n", "all.txt")
    with pytest.raises(UserError, match=r"data\.separator=space"):
        validated(path)
    assert validated(path, separator="space").labels == ["What", "Where"] * 2


def test_fasttext_has_any_number_of_labels_anywhere(validated, write):
    path = write("__label__a __label__b one, two\n\nthree, four __label__b\nfive, six\n", "x.train")
    with pytest.raises(UserError, match=r"line 4.*missing"):
        validated(path)
    found = validated(path.parent, unlabelled="skip")
    assert (found.texts, found.labels) == (["one, two", "three, four"], [["a", "b"], ["b"]])


@pytest.mark.parametrize("form", ["__label__{} , {}", "__label__{}, {}", "__label__{}\t,\t{}"])
def test_the_comma_after_a_fasttext_label_is_no_part_of_the_text(validated, write, form):
    lines = [form.format(label, text) for label, text in zip("abab", TEXTS, strict=True)]
    found = validated(write("\n".join(lines), "x.train"))
    assert (found.texts, found.labels) == (TEXTS, list("abab"))


@pytest.mark.parametrize("ending", [".txt", ""])
def test_class_folders_may_lie_in_folders_for_the_splits(validated, write, ending):
    paths = [f"{split}/{label}" for split in ("train", "test") for label in ("dev", "ops")]
    for number, path in enumerate(paths * 2):
        root = write(f"text {number},\nin two lines\n", f"{path}/{number}{ending}").parents[2]
    found = validated(root)
    assert found.summary.labels == {"dev": 4, "ops": 4} and found.summary.rows["test"] == 4
    assert "text 0,\nin two lines" in found.texts and validated(root).cached
    write("", f"train/ops/9{ending}")
    with pytest.raises(UserError, match=rf"in/train/ops/9{ending}, column 'text'"):
        validated(root)


def test_tables_and_plain_text_in_folders_are_read_as_elsewhere(validated, write):
    for year in ("2023", "2024"):
        root = write(f"text\tlabel\none {year}\ta\ntwo {year}\tb\n", f"{year}/export.txt").parents[
            1
        ]
    assert validated(root).labels == ["a", "b"] * 2
    for year in ("2023", "2024"):
        write(f"one {year}\ntwo {year}\n", f"{year}/export.txt")
    assert len(validated(root, labelled=False).texts) == 4


def test_files_side_by_side_must_be_equally_long(validated, write):
    write("\n".join(TEXTS), "texts.txt")
    assert validated(write("a\nb\na\nb\n\n", "labels.txt").parent).labels == ["a", "b"] * 2
    with pytest.raises(UserError, match=r"texts.txt has 4 lines and labels.txt has 3"):
        validated(write("a\nb\na\n", "labels.txt").parent)


@pytest.mark.parametrize("name", ["reviews.xml", "reviews.txt"])
def test_a_folder_whose_data_is_nearly_all_ignored_is_refused(validated, write, name):
    write("a line of the real data\n" * 500, name)
    with pytest.raises(UserError, match=rf"(?s)Nearly all .* ignored.*{name}"):
        validated(write("text,label\nan example,a\nanother one,b\n", "example.csv").parent)
