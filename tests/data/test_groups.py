from datetime import datetime

import pyarrow as pa
import pytest

from finetide.data.groups import groups_in
from finetide.errors import UserError


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2024-03-01T00:30+01:00", "2023-12-31", "2024-03-09"], ["2023-12", "2024-03"]),
        (["01/02/2024", "13/02/2024", "", "unknown"], [None, "2024-02", "unknown"]),
        (["2024-02-01", "2024-02-09", "2024-02-31"], ["2024-02", "(unreadable date)"]),
        (["12/Mar/24 9:15 AM", "Jan 5, 2024"], ["2024-01", "2024-03"]),
        ([datetime(2024, 5, 6, 7), None], [None, "2024-05"]),
        (["Wed, 31 Jan 2024 23:00:00 EST", "1 Mar 2024 08:00 GMT"], ["2024-01", "2024-03"]),
        (["Ward 10", "ward 9", "Ward 10 "], ["ward 9", "Ward 10"]),
        (["1.2.10", "2024"], ["1.2.10", "2024"]),
        (["Apr 2024", "unknown", "Dec 2023", "April 2024"], ["Dec 2023", "Apr 2024", "unknown"]),
        (["01/2024", "11/2023", "2.2024", "2023M12"], ["11/2023", "2023M12", "01/2024", "2.2024"]),
        (["Feb-24", "Jan-24", "Sept '23"], ["Sept '23", "Jan-24", "Feb-24"]),
        (["März 2024", "févr. 2024", "2024 Jan"], ["2024 Jan", "févr. 2024", "März 2024"]),
        (["August", "January", "Apr"], ["January", "Apr", "August"]),
        (["May", "June", "Ann", "Bob", "Eve"], ["Ann", "Bob", "Eve", "June", "May"]),
        (["Marketing 2023", "Decor 2024"], ["Decor 2024", "Marketing 2023"]),
    ],
)
def test_dates_go_by_the_month_and_other_values_stay(cells, values):
    groups = groups_in(pa.table({"by": cells}), ["by"], "new.csv")
    assert [group["by"] for group, _ in groups] == values
    assert sorted(row for _, rows in groups for row in rows) == list(range(len(cells)))


@pytest.mark.parametrize(
    ("cells", "words"), [(["01/02/2024"], "date_format"), (range(2001), "2,001 groups")]
)
def test_what_cannot_be_grouped_is_refused(cells, words):
    with pytest.raises(UserError, match=words):
        groups_in(pa.table({"by": cells}), ["by"], "new.csv")


@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%y/%m/%d %H:%M"])
def test_a_format_chooses_between_two_orders(date_format):
    cells = pa.table({"by": ["24/01/15 10:00", "24/02/16 11:00"]})
    groups = groups_in(cells, ["by"], "new.csv", date_format)
    assert [group["by"] for group, _ in groups] == ["2024-01", "2024-02"]
