import pytest

from finetide.errors import UserError


@pytest.mark.parametrize(
    ("header", "text", "label"),
    [
        ("id,premise,hypothesis,gold_label", ["premise", "hypothesis"], "gold_label"),
        ("idx,question2,question1,is_duplicate", ["question1", "question2"], "is_duplicate"),
        ("Nr,Satz A,Satz B,Klasse", ["Satz A", "Satz B"], "Klasse"),
        ("ticket_id,text,notes,category", ["text"], "category"),
        (",sentence,label_text,label", ["sentence"], "label"),
    ],
)
def test_clear_columns_are_inferred(validated, write, header, text, label):
    rows = "".join(f"{n},first text {n},second text {n},{'ab'[n % 2]}\n" for n in range(12))
    summary = validated(write(f"{header}\n{rows}")).summary
    assert (summary.text, summary.label) == (text, label)


@pytest.mark.parametrize(
    "header", ["id,subject,body,label", "id,text,label,label", "id,text,text,label"]
)
def test_columns_that_could_be_either_are_not_guessed(validated, write, header):
    rows = "".join(f"{n},first text {n},second text {n},{'ab'[n % 2]}\n" for n in range(12))
    with pytest.raises(UserError, match="not clear which columns"):
        validated(write(f"{header}\n{rows}"))


def test_a_misspelled_column_gets_a_suggestion(validated, write):
    with pytest.raises(UserError, match=r"no column 'lable'\. Did you mean 'label'"):
        validated(write("text,label\na,b\n"), label="lable")


def test_one_column_for_each_label(validated, write):
    path = write("text,rude,spam,urgent\nfirst one,1,0,1\nsecond one,0,0,0\nthird one,0,1,0\n")
    assert validated(path).labels == [["rude", "urgent"], [], ["spam"]]
    assert validated(path, label="spam,rude").labels == [["rude"], [], ["spam"]]
    one_hot = write("text,rude,spam,urgent\nfirst one,x,,\nsecond one,,,x\nthird one,,x,\n")
    assert validated(one_hot).labels == ["rude", "urgent", "spam"]


def test_the_hint_is_the_likeliest_column_with_its_values(validated, write):
    queues = ["billing", "login", "shipping", *[""] * 9]
    rows = "".join(
        f"message number {n},{('mail', 'chat')[n % 2]},{queues[n % 12]},shop,\n" for n in range(24)
    )
    with pytest.raises(UserError) as error:
        validated(write("body,channel,queue,site,notes\n" + rows))
    assert "'queue'. It has 'billing', 'login', 'shipping', and is blank in 75%" in str(error.value)
    assert "--text body --label queue --set data.unlabelled=skip" in str(error.value)


def test_themes_are_a_likelier_label_than_a_place(validated, write):
    themes = ["food|staff", "parking", "staff", "food"]
    rows = "".join(f"remark number {n},{'NS'[n % 2]}HT,{themes[n % 4]}\n" for n in range(24))
    with pytest.raises(UserError, match="--label Themes"):
        validated(write("Comment,Trust,Themes\n" + rows))
