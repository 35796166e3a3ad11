import json

from finetide.data import review_format
from support.toys import messages, write_csv

SWAPPED = {"ham": "spam", "spam": "ham"}


def test_a_reviews_rows_do_not_tell_earlier_fits_of_a_later_change(run, tmp_path):
    """The labels swap half way. A model of the rows before could not have known."""
    rows = [
        (text, SWAPPED[label] if day >= 150 else label, day)
        for day, (text, label) in enumerate(messages(300))
    ]
    path = write_csv(tmp_path / "rows.csv", rows, ("text", "label", "day"))
    answers = [
        {"text": text, "label": SWAPPED[label], review_format.REASON: review_format.UNDECIDED}
        for text, label in messages(500, seed=1)
    ]
    review = tmp_path / "review.jsonl"
    review.write_text("\n".join(map(json.dumps, answers)))

    result = run(path, effort="quick", data__time="day", data__corrections=str(review))
    assert result.rows["train"] > 700
    assert result.estimate.method == "later"
    assert 150 <= result.estimate.rows <= 170  # the latest half of the dated rows
    assert result.estimate.high < 0.5  # mostly wrong, as the labels before the swap teach
