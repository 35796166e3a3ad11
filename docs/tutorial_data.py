"""Makes the tutorial's files from CLINC150: `python tutorial_data.py data_full.json`.

The questions and their labels are by Larson et al. (2019), under CC BY 3.0. Eight labels are
made wrong on purpose.
"""

import csv
import json
import random
import sys
from pathlib import Path

KNOWN = (
    *("balance", "bill_balance", "bill_due", "card_declined", "credit_limit", "damaged_card"),
    *("freeze_account", "pay_bill", "pin_change", "report_lost_card", "transactions", "transfer"),
)
NEW = ("report_fraud",)
TRAVEL = ("book_flight", "lost_luggage", "travel_alert")


def save(name, header, rows):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(row[: len(header)] for row in rows)])


if __name__ == "__main__":
    rows = [row for part in json.loads(Path(sys.argv[1]).read_bytes()).values() for row in part]
    random.Random(0).shuffle(rows)
    known, new, travel = ([r for r in rows if r[1] in group] for group in (KNOWN, NEW, TRAVEL))
    for row in known[:8]:
        row[1] = KNOWN[KNOWN.index(row[1]) - 5]
    save("exports/week1.csv", ["text", "label"], known[:300])
    save("inbox.csv", ["text"], known[300:1300])
    save("week2.csv", ["text", "label"], known[1300:1400] + new[:40])
    save("recent.csv", ["text"], known[1400:] + travel[:80])
