"""Which of today's rows a version has learned from, though their texts may have changed since."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from finetide.data.dataset import Dataset, Texts, texts_of
from finetide.data.markup import visible_text
from finetide.data.splits import hash_row
from finetide.evaluation.likeness import successors
from finetide.evaluation.scores import Array
from finetide.registry.record import used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPLITS


@dataclass(frozen=True)
class Exposure:
    is_seen: Array  # for each of the train, validation and test rows
    # About how many more may be among them. The version keeps no text to know those by.
    untraced: float = 0


def exposure_of(registry: Registry, version: Version, dataset: Dataset) -> Exposure:
    """A row is known by its text, or where that has changed, by its id or its near-duplicate."""
    rows, hashes = registry.rows(version), dataset.hashes(*SPLITS)
    learned = used_as(rows, "train", "ancestor")
    is_seen = np.isin(hashes, learned["hash"])
    gone = learned.filter(~np.isin(learned["hash"], hashes))
    arrived = np.flatnonzero(~np.isin(hashes, rows["hash"]))
    if not len(gone) or not len(arrived):
        return Exposure(is_seen)

    if "id" in gone.column_names:
        ids = dataset.context(*SPLITS)["id"].take(arrived)
        is_seen[arrived] = _is_among(ids, gone["id"])
        gone = gone.filter(~_is_among(gone["id"], ids))

    gone_hashes = set(gone["hash"].to_pylist())
    texts = _kept_texts(registry, version, gone_hashes)
    if not texts:
        return Exposure(is_seen, len(gone_hashes))
    found = successors(texts, dataset.texts_at(arrived))
    is_seen[arrived[found[found >= 0]]] = True
    share_edited = float(np.mean(found >= 0))
    return Exposure(is_seen, share_edited * (len(gone_hashes) - len(found)))


def _is_among(ids: pa.ChunkedArray, others: pa.ChunkedArray) -> Array:
    known = set(others.drop_null().to_pylist())
    return np.array([one in known for one in ids.to_pylist()], bool)


def _kept_texts(registry: Registry, version: Version, hashes: set[int]) -> Texts:
    """Those of the version's sample that have these hashes, as they would be read today."""
    if not registry.has_sample(version):
        return []
    rows = {hash_row(row): row for row in zip(*texts_of(registry.sample(version)), strict=True)}
    wanted = (row for key, row in rows.items() if key in hashes)
    return [[visible_text(text) for text in side] for side in zip(*wanted, strict=True)]
