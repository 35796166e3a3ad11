"""Which of today's rows a version has learned from, though their texts may have changed since."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from finetide.data.dataset import Dataset, Texts, texts_of
from finetide.data.markup import visible_text
from finetide.data.splits import hash_row
from finetide.evaluation.likeness import successors
from finetide.evaluation.scores import Array
from finetide.registry.rows import rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPLITS

COPIED_SHARE = 0.25  # of the texts that are still there; fewer have a likeness by chance
LABELS_AGREE = 0.1  # the adjusted Rand index, which is 0 by chance


@dataclass(frozen=True)
class Exposure:
    is_seen: Array  # for each of the train, validation and test rows
    # About how many more may be among them. The version keeps no text to know those by.
    untraced: float = 0
    gone: int = 0  # its texts that nothing is left of: dropped, or rewritten beyond knowing


def exposure_of(registry: Registry, version: Version, dataset: Dataset) -> Exposure:
    """A row is known by its text, or where that has changed, by its id or its near-duplicate."""
    rows, hashes = registry.rows(version), dataset.hashes(*SPLITS)
    learned = used_as(rows, "train", "ancestor")
    is_seen = np.isin(hashes, learned["hash"])
    arrived = np.flatnonzero(~np.isin(hashes, rows["hash"]))
    if not len(learned) or not len(arrived):
        return Exposure(is_seen)

    is_gone = ~np.isin(learned["hash"], hashes)
    gone, staying = learned.filter(is_gone), learned.filter(~is_gone)
    if len(gone) and _ids_name_the_same_rows(rows, rows_of(dataset)):
        ids = dataset.context(*SPLITS)["id"].take(arrived)
        is_seen[arrived] = _is_among(ids, gone["id"])
        gone = gone.filter(~_is_among(gone["id"], ids))

    kept, new = _kept_texts(registry, version), dataset.texts_at(arrived)
    # As when a folder holds the old export beside an edited one.
    found = _successors_of(staying, kept, new)
    if len(copies := np.unique(found[found >= 0])) > COPIED_SHARE * len(found):
        is_seen[arrived[copies]] = True

    count = len(gone["hash"].unique())
    if not len(found := _successors_of(gone, kept, new)):
        return Exposure(is_seen, untraced=count)
    is_seen[arrived[found[found >= 0]]] = True
    share_edited = float(np.mean(found >= 0))
    return Exposure(is_seen, share_edited * (count - len(found)), int((found < 0).sum()))


def _ids_name_the_same_rows(then: pa.Table, now: pa.Table) -> bool:
    """Ids that start anew in each export do not, so the labels under them agree only by chance."""
    from sklearn.metrics import adjusted_rand_score

    before, after = (
        dict(zip(rows["id"].to_pylist(), rows["label"].to_pylist(), strict=True))
        for rows in (then, now)
    )
    shared = list((before.keys() & after.keys()) - {None})
    if not shared:
        return False
    agreement = adjusted_rand_score([before[n] for n in shared], [after[n] for n in shared])
    return bool(agreement > LABELS_AGREE)


def _is_among(ids: pa.ChunkedArray, others: pa.ChunkedArray) -> Array:
    known = set(others.drop_null().to_pylist())
    return np.array([one in known for one in ids.to_pylist()], bool)


def _kept_texts(registry: Registry, version: Version) -> dict[int, tuple[str, ...]]:
    """The version's sample, by hash."""
    if not registry.has_sample(version):
        return {}
    return {hash_row(row): row for row in zip(*texts_of(registry.sample(version)), strict=True)}


def _successors_of(rows: pa.Table, kept: dict[int, tuple[str, ...]], new: Texts) -> Array:
    """For those of the rows whose texts are kept, as they would be read today."""
    wanted = [kept[key] for key in rows["hash"].unique().to_pylist() if key in kept]
    old = [[visible_text(text) for text in side] for side in zip(*wanted, strict=True)]
    return successors(old, new) if old else np.empty(0, int)
