"""What validation found, in a form that is quick to load."""

from dataclasses import dataclass

from finetide.errors import UserError
from finetide.spec import Task

SUMMARY_FILE = "summary.json"
SET_ASIDE_FILE = "set-aside.csv"


@dataclass(frozen=True)
class Summary:
    rows_read: int  # always the sum of `rows` and `set_aside`
    rows: dict[str, int]  # by split
    set_aside: int
    task: Task
    text: list[str]
    label: str | None
    labels: dict[str, int]  # rows in use, by class
    train_labels: dict[str, int]  # the same, in the training split
    warnings: list[str]
    reading: list[str]  # one line a file: how it was read, or why it was not
    set_aside_file: str | None = None


def require_trainable(summary: Summary) -> None:
    """Stop if the data is sound but too little to train on."""
    if empty := [split for split in ("train", "validation") if not summary.rows[split]]:
        counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
        raise UserError(
            f"There are too few rows to train on: the {empty[0]} split is empty ({counts}). Add "
            "rows (a few hundred is a good start), or give held-out rows as data.validation."
        )
    present = [name for name, count in summary.train_labels.items() if count]
    if summary.task not in ("regression", "mlm") and len(present) < 2:
        found = f"only the class '{present[0]}'" if present else "no class"
        raise UserError(
            f"The training rows have {found}, and a classifier needs two. Add rows of another "
            f"class, or give --label if '{summary.label}' is not the label column."
        )
