"""What became of the champion's rows and classes: renames, merges, and signs of a bad export."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from finetide.data.readers.names import name_key
from finetide.evaluation.comparison import refined_classes
from finetide.evaluation.record import Record
from finetide.registry.rows import labelled_hashes, used_as
from finetide.spec import Spec
from finetide.system.text import listed, quoted

MIN_ROWS = 3  # a class with fewer is a typo, and may go without a word
RENAMED_SHARE = 0.8  # of a class's rows must have gone to one class, for that to be its new name

# Beyond any of these, an export is held for a person.
MIN_SIZE = 0.7  # as a share of the champion's rows
MAX_RELABELLED = 0.25  # of the old rows
ONE_OFF_ROWS = 5  # new rows that each have a class of their own,
ONE_OFF_SHARE = 0.25  # and their share of all new rows
MIN_CORRELATION = 0.5  # of a regression's values with what they were,
CORRELATED_ROWS = 20  # where so many rows can show it

LabelsByRow = dict[int, set[str]]  # by the row's hash


@dataclass(frozen=True)
class DataChanges:
    """How today's rows differ from those that the champion was made from."""

    renames: dict[str, str] = field(default_factory=dict)  # the champion's classes in today's terms
    gone: list[str] = field(default_factory=list)  # those that it may answer and today has not
    doubts: list[str] = field(default_factory=list)  # what a person should look at
    relabelled: float = 0.0  # the share of the rows that both know

    def replaces_all(self, classes: list[str]) -> bool:
        """Whether none of the champion's classes is left, under any name."""
        return bool(classes) and self.gone == classes and not self.renames


class _History:
    """Each row's labels for the champion, and today."""

    def __init__(self, then: pa.Table, now: pa.Table) -> None:
        self.before = _labels_by_row(then)
        self.after = _labels_by_row(now)
        self.shared_rows = self.before.keys() & self.after.keys()
        self.old_members: dict[str, list[int]] = defaultdict(list)
        for row, labels in self.before.items():
            for label in labels:
                self.old_members[label].append(row)

    def survivors(self, old_class: str) -> list[int]:
        """The rows that had this class and are still there, under any label."""
        return [row for row in self.old_members[old_class] if row in self.after]


def changes_since(
    then: pa.Table, now: pa.Table, old: Spec, new: Spec, label_map: dict[str, str | None]
) -> DataChanges:
    """Compare the rows and spec that a version stored with today's."""
    then = used_as(then, "train", "validation", "test", "unused")
    history = _History(then, now)

    doubts = _other_columns(old, new)
    if len(now) < MIN_SIZE * len(then):
        doubts.append(f"there are {len(now):,} rows, where the champion had {len(then):,}")
    if not new.labels:
        doubts += _unrelated_values(history)
        return DataChanges(doubts=doubts, relabelled=_relabelled_share(history, {}))

    refined = set(refined_classes(new, old).values())
    gone = [name for name in old.labels if name not in new.labels and name not in refined]
    dropped = {name.casefold() for name, target in label_map.items() if target is None}
    missing = [name for name in gone if name.casefold() not in dropped]
    renames = _renames(history, missing, new, label_map)

    doubts += _lost_classes(history, [name for name in missing if name not in renames], old)
    doubts += _one_off_classes(history, set(old.labels))
    doubts += _swapped_labels(history, set(old.labels) & set(new.labels), renames)
    return DataChanges(renames, gone, doubts, _relabelled_share(history, renames))


def changes_since_import(changes: DataChanges, old: Spec, new: Spec) -> DataChanges:
    """The changes since an imported champion, which has only its classes' names to go by."""
    renames = changes.renames
    if changes.replaces_all(old.labels):
        if not old.is_numbered_by(new.labels):
            doubt = (
                f"its classes ({listed(map(quoted, new.labels))}) are not those of the imported "
                f"champion ({listed(map(quoted, old.labels))}), which `models import --class` names"
            )
            return replace(changes, doubts=[doubt])
        renames = {name: str(number) for number, name in enumerate(old.labels)}

    gone = [name for name in changes.gone if name not in renames]
    return DataChanges(renames, gone, _other_columns(old, new))


def is_update(challenger: Record, champion: Record) -> bool:
    """Whether a version is the champion's own recipe on other data."""
    has_other_data = challenger.data.digest != champion.data.digest
    return has_other_data and _recipe(challenger) == _recipe(champion)


def _recipe(record: Record) -> list[object]:
    config = record.settings
    # A model that is pretrained in the same run is another one each time the data grows.
    base = config.pretrain or record.settings_digest
    return [base, config.tokenize.keyed(), config.train.keyed(), config.evaluate.threshold]


def _labels_by_row(rows: pa.Table) -> LabelsByRow:
    labels: LabelsByRow = {}
    for row, cell in labelled_hashes(rows):
        labels.setdefault(row, set()).update(filter(None, cell.split("\n")))
    return labels


def _renames(
    history: _History, missing: list[str], new: Spec, label_map: dict[str, str | None]
) -> dict[str, str]:
    """The missing classes' new names: by `label_map`, by their spelling, or by their rows."""
    spellings = {name.casefold(): name for name in new.labels}
    mapped = {name.casefold(): target.casefold() for name, target in label_map.items() if target}

    renames = {}
    for name in missing:
        folded = mapped.get(name.casefold(), name.casefold())
        successor = spellings.get(folded) or _successor(history, name)
        if successor is not None:
            renames[name] = successor
    return renames


def _successor(history: _History, old_class: str) -> str | None:
    """The label that nearly all of a class's rows have now, if there is one."""
    rows = history.survivors(old_class)
    gained: Counter[str] = Counter()
    for row in rows:
        gained.update(sorted(history.after[row] - history.before[row]))
    if not gained:
        return None

    [(label, _)] = gained.most_common(1)
    holders = sum(label in history.after[row] for row in rows)
    return label if holders >= RENAMED_SHARE * len(rows) else None


def _relabelled_share(history: _History, renames: dict[str, str]) -> float:
    changed = 0
    for row in history.shared_rows:
        expected = {renames.get(name, name) for name in history.before[row]}
        changed += expected != history.after[row]
    return changed / max(len(history.shared_rows), 1)


def _other_columns(old: Spec, new: Spec) -> list[str]:
    """A doubt if the text columns have changed.

    Clients send the champion's columns, and another column may give the label away.
    """
    before = old.join or old.text
    after = new.join or new.text
    if not before or list(map(name_key, before)) == list(map(name_key, after)):
        return []
    return [
        f"it reads {listed(map(quoted, after))}, where the champion reads "
        f"{listed(map(quoted, before))}"
    ]


def _lost_classes(history: _History, unexplained: list[str], old: Spec) -> list[str]:
    """A doubt if classes have gone with their rows. One whose rows remain has only been split."""
    lost = []
    for name in unexplained:
        rows = len(history.old_members[name])
        if rows >= MIN_ROWS and len(history.survivors(name)) < rows / 2:
            lost.append(name)

    if not lost:
        return []
    return [
        f"{len(lost)} of the champion's {len(old.labels)} classes have gone with their rows "
        f"({listed(map(quoted, lost))})"
    ]


def _swapped_labels(history: _History, kept: set[str], renames: dict[str, str]) -> list[str]:
    """A doubt if many rows have moved between old classes. A move to a new class is no sign."""
    old_classes = kept | set(renames.values())
    all_moved = 0
    all_rows = 0
    emptied = []
    for name in sorted(kept):
        labels_now = [history.after[row] for row in history.survivors(name)]
        moved = sum(name not in labels and labels <= old_classes for labels in labels_now)
        if moved >= MIN_ROWS and moved > len(labels_now) / 2:
            emptied.append(name)
        all_moved += moved
        all_rows += len(labels_now)

    if emptied:
        return [f"most of the old rows of {listed(map(quoted, emptied))} now have another label"]
    if all_moved >= MIN_ROWS and all_moved > MAX_RELABELLED * all_rows:
        return [f"{all_moved / all_rows:.0%} of the old rows now have another label"]
    return []


def _one_off_classes(history: _History, old_classes: set[str]) -> list[str]:
    """A doubt if many new rows have a class each, as when another column stands for the labels."""
    added = [labels for row, labels in history.after.items() if row not in history.before]
    sizes = Counter(name for labels in history.after.values() for name in labels - old_classes)
    one_offs = [
        min(labels) for labels in added if labels and all(sizes[name] == 1 for name in labels)
    ]
    if len(one_offs) < max(ONE_OFF_ROWS, ONE_OFF_SHARE * len(added)):
        return []

    examples = listed((quoted(name, 30) for name in one_offs), 2)
    return [
        f"{len(one_offs):,} of {len(added):,} new rows each have a class of their own ({examples})"
    ]


def _unrelated_values(history: _History) -> list[str]:
    rows = history.shared_rows
    old = np.array([float(min(history.before[row])) for row in rows])
    new = np.array([float(min(history.after[row])) for row in rows])

    can_tell = len(rows) >= CORRELATED_ROWS and old.std() and new.std()
    if can_tell and np.corrcoef(old, new)[0, 1] <= MIN_CORRELATION:
        return ["the values of the old rows have little to do with what they were"]
    return []
