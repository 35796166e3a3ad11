import logging

from finetide.data.remarks import needs_action, remark_on
from support.toys import messages, write_csv


def test_a_note_is_no_warning_and_nothing_is_said_twice_for_a_name(validated, tmp_path, caplog):
    def shown(rows, name="inbox"):
        summary = validated(write_csv(tmp_path / "rows.csv", rows), unlabelled="skip").summary
        caplog.clear()
        remark_on(summary, name, is_known=True)
        return [
            f"{record.levelname} {record.getMessage()}"
            for record in caplog.records
            if record.levelno > logging.INFO or hasattr(record, "is_always_shown")
        ]

    def rows_with(duplicates, rare):
        unlabelled = [(f"ticket {number}", "") for number in range(duplicates)]
        news = [(f"the {number}th goal", "news") for number in range(rare)]
        return messages(200) + messages(200)[: 20 * duplicates] + unlabelled + news

    first = shown(rows_with(duplicates=1, rare=2))
    [warning] = [line for line in first if not line.startswith("INFO Note: ")]
    assert warning.startswith("WARNING Rare classes")
    for note in ("Duplicate texts", "not yet labelled", "imbalanced"):
        assert note in str(first)

    [reminder] = shown(rows_with(duplicates=2, rare=2))
    assert reminder.startswith("INFO Earlier warnings about this data still hold (1)")
    [changed] = shown(rows_with(duplicates=2, rare=4))
    assert changed.startswith("WARNING Rare classes")
    assert shown(rows_with(duplicates=1, rare=2), name="other") == first
    assert "goal" not in (tmp_path / "home/remarks/inbox.json").read_text()


def test_bad_rows_need_action_though_they_are_set_aside_too():
    assert needs_action("Set aside 2 bad rows, such as line 3.")
    assert not needs_action("Set aside 2 rows of train that a held-out split has too, such as 'a'.")
