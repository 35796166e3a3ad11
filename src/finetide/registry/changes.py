"""What became of the champion's rows and classes: renames, merges, and signs of a bad export."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from finetide.data.readers.names import name_key
from finetide.evaluation.record import Record
from finetide.registry.rows import labelled_hashes, used_as
from finetide.spec import Spec
from finetide.system.text import listed, quoted

AGREEMENT = 0.8  # of a class's rows must have gone to one class, for that to be its new name
MIN_ROWS = 3  # a class with fewer is a typo, and may go without a word
ROWS_KEPT = 0.7
RELABELLED = 0.25
ONE_OFF_ROWS, ONE_OFF_SHARE = 5, 0.25  # of the new rows

Labels = dict[int, set[str]]  # by the row's hash


@dataclass(frozen=True)
class DataChanges:
    renames: dict[str, str] = field(default_factory=dict)  # the champion's classes in today's terms
    gone: list[str] = field(default_factory=list)  # those that it may answer and today has not
    doubts: list[str] = field(default_factory=list)  # what a person should look at
    relabelled: float = 0.0  # the share of the rows that both know


def changes_since(
    then: pa.Table, now: pa.Table, old: Spec, new: Spec, label_map: dict[str, str | None]
) -> DataChanges:
    then = used_as(then, "train", "validation", "test", "unused")
    before, after = _labels(then), _labels(now)
    doubts = _other_columns(old, new)
    if len(now) < ROWS_KEPT * len(then):
        doubts.append(f"there are {len(now):,} rows, where the champion had {len(then):,}")
    if not new.labels:
        return DataChanges({}, [], doubts + _moved_values(before, after), _share(before, after, {}))

    rows_of = defaultdict(list)
    for row, labels in before.items():
        for label in labels:
            rows_of[label].append(row)
    spellings = {name.casefold(): name for name in new.labels}
    mapped = {name.casefold(): to.casefold() for name, to in label_map.items() if to}
    dropped = {name.casefold() for name, to in label_map.items() if to is None}
    gone, renames, lost = [name for name in old.labels if name not in new.labels], {}, []
    for name in (name for name in gone if name.casefold() not in dropped):
        known = [row for row in rows_of[name] if row in after]
        told = spellings.get(mapped.get(name.casefold(), name.casefold()))
        if (successor := told or _successor(known, before, after)) is not None:
            renames[name] = successor
        # One whose rows are still there, under several other labels, has been split.
        elif len(rows_of[name]) >= MIN_ROWS and 2 * len(known) < len(rows_of[name]):
            lost.append(name)
    if lost:
        doubts.append(
            f"{len(lost)} of the champion's {len(old.labels)} classes have gone with their rows "
            f"({listed(map(quoted, lost))})"
        )
    doubts += _one_off_classes(before, after, set(old.labels))
    doubts += _relabelled(rows_of, after, set(old.labels) & set(new.labels), renames)
    return DataChanges(renames, gone, doubts, _share(before, after, renames))


def _other_columns(old: Spec, new: Spec) -> list[str]:
    """Clients send the champion's columns, and another one may give the label away."""
    before, after = old.join or old.text, new.join or new.text
    if not before or list(map(name_key, before)) == list(map(name_key, after)):
        return []
    return [
        f"it reads {listed(map(quoted, after))}, where the champion reads "
        f"{listed(map(quoted, before))}"
    ]


def of_imported(changes: DataChanges, old: Spec, new: Spec) -> DataChanges:
    """With no rows to go by, classes that have no name in common cannot be matched."""
    renames = changes.renames
    if old.labels and not renames and changes.gone == old.labels:
        if not old.is_numbered_by(new.labels):
            doubt = (
                f"its classes ({listed(map(quoted, new.labels))}) are not those of the imported "
                f"champion ({listed(map(quoted, old.labels))}), which `models import --class` names"
            )
            return replace(changes, doubts=[doubt])
        renames = {name: str(number) for number, name in enumerate(old.labels)}
    gone = [name for name in changes.gone if name not in renames]
    return DataChanges(renames, gone, _other_columns(old, new))


def is_update(ours: Record, theirs: Record) -> bool:
    """Whether a version is the champion's own recipe on other data."""
    recipes = []
    for record in (ours, theirs):
        config = record.settings
        # A model that is pretrained in the same run is another one each time the data grows.
        base = config.pretrain or record.settings_digest
        rule = config.evaluate.threshold
        recipes.append([base, config.tokenize.keyed(), config.train.keyed(), rule])
    return recipes[0] == recipes[1] and ours.data.digest != theirs.data.digest


def _labels(rows: pa.Table) -> Labels:
    labels: Labels = {}
    for row, cell in labelled_hashes(rows):
        labels.setdefault(row, set()).update(filter(None, cell.split("\n")))
    return labels


def _share(before: Labels, after: Labels, renames: dict[str, str]) -> float:
    rows = before.keys() & after.keys()
    changed = sum({renames.get(name, name) for name in before[row]} != after[row] for row in rows)
    return changed / max(len(rows), 1)


def _successor(rows: list[int], before: Labels, after: Labels) -> str | None:
    for label, _ in Counter(
        n for row in rows for n in sorted(after[row] - before[row])
    ).most_common(1):
        if sum(label in after[row] for row in rows) >= AGREEMENT * len(rows):
            return label
    return None


def _relabelled(
    rows_of: dict[str, list[int]], after: Labels, kept: set[str], renames: dict[str, str]
) -> list[str]:
    """Rows that moved between old classes. Those that went to a new class tell of that class."""
    old, moved, total, emptied = kept | set(renames.values()), 0, 0, []
    for name in sorted(kept):
        now = [after[row] for row in rows_of.get(name, ()) if row in after]
        count = sum(name not in labels and labels <= old for labels in now)
        moved, total = moved + count, total + len(now)
        emptied += [name] * (count >= MIN_ROWS and 2 * count > len(now))
    if emptied:
        return [f"most of the old rows of {listed(map(quoted, emptied))} now have another label"]
    if moved >= MIN_ROWS and moved > RELABELLED * total:
        return [f"{moved / total:.0%} of the old rows now have another label"]
    return []


def _one_off_classes(before: Labels, after: Labels, known: set[str]) -> list[str]:
    """As when an export has another column where the labels were."""
    added = [labels for row, labels in after.items() if row not in before]
    sizes = Counter(name for labels in after.values() for name in labels - known)
    odd = [min(labels) for labels in added if labels and all(sizes[n] == 1 for n in labels)]
    if len(odd) < max(ONE_OFF_ROWS, ONE_OFF_SHARE * len(added)):
        return []
    examples = listed((quoted(name, 30) for name in odd), 2)
    return [f"{len(odd):,} of {len(added):,} new rows each have a class of their own ({examples})"]


def _moved_values(before: Labels, after: Labels) -> list[str]:
    shared = before.keys() & after.keys()
    old, new = (np.array([float(min(rows[row])) for row in shared]) for rows in (before, after))
    if len(shared) < 20 or not (old.std() and new.std()) or np.corrcoef(old, new)[0, 1] > 0.5:
        return []
    return ["the values of the old rows have little to do with what they were"]
