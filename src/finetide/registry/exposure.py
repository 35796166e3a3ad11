"""Which of today's rows a version has learned from, though their texts may have changed since."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from finetide.data.dataset import Dataset, Texts, texts_of
from finetide.data.hashes import hash_row
from finetide.data.markup import visible_text
from finetide.evaluation.likeness import successors
from finetide.evaluation.scores import Array
from finetide.registry.rows import rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPLITS

COPIED_SHARE = 0.25  # of the remaining texts; so many may resemble a new one by chance
LABELS_AGREE = 0.1  # the adjusted Rand index, which is 0 by chance

TextsByHash = dict[int, tuple[str, ...]]


@dataclass(frozen=True)
class Exposure:
    """What a version has seen of today's rows."""

    is_seen: Array  # for each of the train, validation and test rows
    untraced: float = 0  # about how many more it has seen, but keeps no text to know them by
    gone: int = 0  # its texts that nothing is left of: dropped, or rewritten beyond knowing


def exposure_of(
    registry: Registry, version: Version, stored_rows: pa.Table, dataset: Dataset
) -> Exposure:
    """What a version has seen. A row is known by its text, or else by its id or a similar text."""
    hashes = dataset.hashes(*SPLITS)
    learned = used_as(stored_rows, "train", "ancestor")
    is_seen = np.isin(hashes, learned["hash"])
    arrivals = np.flatnonzero(~np.isin(hashes, stored_rows["hash"]))
    if not len(learned) or not len(arrivals):
        return Exposure(is_seen)

    is_gone = ~np.isin(learned["hash"], hashes)
    gone = learned.filter(is_gone)
    if len(gone) and _ids_name_the_same_rows(stored_rows, rows_of(dataset)):
        arrival_ids = dataset.context(*SPLITS)["id"].take(arrivals)
        is_seen[arrivals] = _is_among(arrival_ids, gone["id"])
        gone = gone.filter(~_is_among(gone["id"], arrival_ids))

    kept_texts = _kept_texts(registry, version)
    arrival_texts = dataset.texts_at(arrivals)

    # Copies of texts that are still there, as when a folder has the old export and an edited one.
    matches = _successors(learned.filter(~is_gone), kept_texts, arrival_texts)
    copies = np.unique(matches[matches >= 0])
    if len(copies) > COPIED_SHARE * len(matches):
        is_seen[arrivals[copies]] = True

    # Edits of texts that are gone. Those of the sample stand for those that were not kept.
    gone_texts = len(gone["hash"].unique())
    matches = _successors(gone, kept_texts, arrival_texts)
    if not len(matches):
        return Exposure(is_seen, untraced=gone_texts)

    is_edited = matches >= 0
    is_seen[arrivals[matches[is_edited]]] = True
    untraced = float(is_edited.mean()) * (gone_texts - len(matches))
    return Exposure(is_seen, untraced, gone=int((~is_edited).sum()))


def _ids_name_the_same_rows(then: pa.Table, now: pa.Table) -> bool:
    """Whether ids are stable. If each export numbers anew, an id's labels agree only by chance."""
    from sklearn.metrics import adjusted_rand_score

    before = _labels_by_id(then)
    after = _labels_by_id(now)
    shared = list((before.keys() & after.keys()) - {None})
    if not shared:
        return False

    agreement = adjusted_rand_score([before[key] for key in shared], [after[key] for key in shared])
    return bool(agreement > LABELS_AGREE)


def _labels_by_id(rows: pa.Table) -> dict[int | None, str]:
    return dict(zip(rows["id"].to_pylist(), rows["label"].to_pylist(), strict=True))


def _is_among(ids: pa.ChunkedArray, others: pa.ChunkedArray) -> Array:
    known = set(others.drop_null().to_pylist())
    return np.array([key in known for key in ids.to_pylist()], bool)


def _kept_texts(registry: Registry, version: Version) -> TextsByHash:
    if not registry.has_sample(version):
        return {}
    rows = zip(*texts_of(registry.sample(version)), strict=True)
    return {hash_row(row): row for row in rows}


def _successors(rows: pa.Table, kept: TextsByHash, arrivals: Texts) -> Array:
    """For each of the rows whose text is kept, the arrival that it may have become, or -1."""
    texts = [kept[key] for key in rows["hash"].unique().to_pylist() if key in kept]
    if not texts:
        return np.empty(0, int)

    as_read_today = [list(map(visible_text, side)) for side in zip(*texts, strict=True)]
    return successors(as_read_today, arrivals)
