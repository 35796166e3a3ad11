"""The steps that turn texts into a ridge's examples: their token ids, and their vectors."""

import hashlib
import logging
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.predictions import blocks_of, numbers_of
from finetide.evaluation.scores import Array
from finetide.models import catalog, sessions
from finetide.models.hub import is_weights
from finetide.models.plan import Base
from finetide.models.ridge.tokens import Tokens, cut, whole_text_tokenizer
from finetide.models.transformer.loading import checked_limit
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.steps.select import SUMMARY_FILE
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store
from finetide.system.files import read_json, write_json
from finetide.system.progress import progress_bar

if TYPE_CHECKING:
    from finetide.models.ridge.kernel import Examples

TOKENS_FILE, KEYS_FILE, BLOCKS_FILE, SECONDS_FILE = (
    "ids.arrow",
    "keys.npy",
    "blocks.npy",
    "seconds.json",
)
# Where over a tenth of the texts are longer, the encoders read this much, and the words the rest.
LONG_TEXT_TOKENS = 192
EARLIER_OUTPUTS = 6  # that are searched for a text's vectors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Embedded:
    """Some of a data set's rows, and its classes' names, as the store holds them."""

    bases: list[Base]
    tokenized: Ref
    vectors: list[Ref]  # by encoder
    rows: Array
    length: int  # of what the encoders read

    def digests(self) -> dict[str, str]:
        vectors = (
            ref.digest(_vectors_file(b)) for b, ref in zip(self.bases, self.vectors, strict=True)
        )
        rows = hashlib.sha256(self.rows.astype("<i8").tobytes()).hexdigest()
        return {"tokens": self.tokenized.digest(), "rows": rows, "vectors": " ".join(vectors)}

    def examples(
        self, store: Store, dataset: Dataset, blocks: Array, config: Config, lower: bool = False
    ) -> "Examples":
        """With `lower`, the first encoder's vectors are those from below its top layers."""
        from finetide.models.ridge.kernel import Examples

        spec, truth = dataset.spec, dataset.truth(*SPLITS)[self.rows]
        named = np.array(store.read_json(self.tokenized, SUMMARY_FILE)["named"], np.int64)
        if spec.task == "regression":
            spread, mean = self.units(dataset)
            truth = (truth - mean) / spread
        else:
            marks = named if spec.is_single_label else np.eye(len(spec.labels), dtype="f")[named]
            truth = np.concatenate([truth, marks])
        vectors = [
            np.load(store.folder(ref) / _vectors_file(base), "r")[:, int(not lower or at > 0)]
            for at, (base, ref) in enumerate(zip(self.bases, self.vectors, strict=True))
        ]
        tokens = _tokens(store, self.tokenized, self.rows)
        return Examples(spec, tokens, vectors, truth, blocks[self.rows], lean_of(config, dataset))

    def units(self, dataset: Dataset) -> tuple[float, float]:
        values = dataset.truth(*SPLITS)[self.rows].astype(np.float64)
        return (1.0, 0.0) if dataset.spec.labels else (values.std() or 1.0, values.mean())


def lean_of(config: Config, dataset: Dataset) -> float:
    """Macro-F1 counts every class alike, and is best about half way to that."""
    if config.train.class_weights == "balanced":
        return 1.0
    return 0.0 if (config.metric or dataset.spec.metrics[0]) in ("accuracy", "micro_f1") else 0.5


def embedded(context: Context, dataset: Dataset, config: Config, rows: Array) -> Embedded:
    bases = [fetch_model(context, model) for model in catalog.with_companion(config.model)]
    tokenized = tokenize(context, dataset, bases[0], config)
    length = context.store.read_json(tokenized, SUMMARY_FILE)["max_length"]
    vectors = [encode(context, base, tokenized, rows, length) for base in bases]
    return Embedded(bases, tokenized, vectors, rows, length)


@step
def find_blocks(context: Context, dataset: Dataset) -> Array:
    """Which rows have to be left out together: repeats, near-duplicates and groups."""

    def build(folder: Path) -> None:
        hashes, groups = dataset.hashes(*SPLITS), dataset.context(*SPLITS)["group"]
        texts = dataset.texts_at(np.arange(len(hashes)))
        np.save(folder / BLOCKS_FILE, blocks_of(texts, hashes, groups))

    wanted = Step("blocks", 1, build, {"rows": dataset.digest("context")}, {"limit": dataset.limit})
    return np.asarray(np.load(context.store.folder(context.store.run(wanted)) / BLOCKS_FILE))


@step
def tokenize(context: Context, dataset: Dataset, base: Base, config: Config) -> Ref:
    """Every row's whole text, and then the classes' names and descriptions."""
    store, asked, described = context.store, config.tokenize.max_length, config.data.classes
    names = [
        (number, words)
        for number, label in enumerate(dataset.spec.labels)
        for words in (name_in_words(label), described.get(label, ""))
        if re.search(r"[^\W\d_]{2}", words)
    ]

    def build(folder: Path) -> None:
        checkpoint = store.folder(base)
        limit = checked_limit(read_json(checkpoint / "config.json"), asked, base.checkpoint)
        texts = [text for split in SPLITS for text in dataset.texts(split)[0]]
        chunks = sessions.encoded(whole_text_tokenizer(checkpoint), [texts + [n for _, n in names]])
        parts = [pa.array([row.ids for row in chunk], pa.list_(pa.int32())) for chunk in chunks]
        write_table(pa.table({"input_ids": pa.chunked_array(parts)}), folder / TOKENS_FILE)
        lengths = np.concatenate([part.value_lengths() for part in parts])
        are_long = np.mean(lengths[numbers_of(dataset, "train")] > LONG_TEXT_TOKENS) > 0.1
        usual = min(LONG_TEXT_TOKENS, limit) if are_long else limit
        summary = {
            "rows": {split: len(dataset.table(split)) for split in SPLITS},
            "named": [number for number, _ in names],
            "max_length": usual if asked == "auto" else asked or limit,
        }
        write_json(folder / SUMMARY_FILE, summary)

    files = base.digest(*(name for name in base.files if not is_weights(name)))
    inputs = {"rows": dataset.digest(), "tokenizer": files}
    settings = {"limit": dataset.limit, "max_length": asked, "names": names}
    return store.run(Step("whole-texts", 1, build, inputs, settings))


@step
def encode(context: Context, base: Base, tokenized: Ref, rows: Array, length: int) -> Ref:
    """A frozen encoder's vectors. Those of texts that it has read lately are taken from there."""
    store, file = context.store, _vectors_file(base)

    def build(folder: Path) -> None:
        from finetide.models.ridge import bert

        started, model = time.monotonic(), bert.Bert.at(store.folder(base))
        tokens = [cut(ids, length) for ids in _tokens(store, tokenized, rows)]
        digests = [hashlib.blake2b(ids.tobytes(), digest_size=16).digest() for ids in tokens]
        keys, firsts, back = np.unique(digests, return_index=True, return_inverse=True)
        vectors = np.empty((len(keys), 2, model.config["hidden_size"]), np.float32)
        missing, done = _take_earlier(store, file, keys, vectors), 0
        missing = missing[np.argsort([-len(tokens[n]) for n in firsts[missing]], kind="stable")]
        if len(missing):
            log.info("%s reads %s new texts.", base.checkpoint, f"{len(missing):,}")
            with progress_bar("Encoding") as update, context.progress("Encoding") as show:
                for chunk in bert.encode(model, [tokens[n] for n in firsts[missing]]):
                    vectors[missing[done : done + len(chunk)]] = chunk
                    update(done := done + len(chunk), len(missing), "texts")
                    show(100 * done / len(missing), f"{done:,} of {len(missing):,} texts")
        np.save(folder / file, vectors[back])
        np.save(folder / KEYS_FILE, keys[back])
        write_json(folder / SECONDS_FILE, time.monotonic() - started)

    inputs = {"base": base.digest(), "tokens": tokenized.digest()}
    inputs["rows"] = hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()
    return store.run(Step("vectors", 1, build, inputs, {"length": length}))


def _take_earlier(store: Store, file: str, keys: Array, vectors: Array) -> Array:
    """Fill in what earlier outputs hold, and give the places of the rest."""
    found, missing = store.local_root.glob(f"vectors/*/*/{file}"), np.arange(len(keys))
    # An attempt's name begins with its time.
    for path in sorted(found, key=lambda path: path.parent.name)[::-1][:EARLIER_OUTPUTS]:
        if len(missing) and (ref := store.find("vectors", path.parents[1].name)):
            known = np.load(store.folder(ref) / KEYS_FILE)
            _, ours, theirs = np.intersect1d(keys[missing], known, return_indices=True)
            vectors[missing[ours]] = np.load(store.folder(ref) / file, "r")[theirs]
            missing = np.delete(missing, ours)
    return missing


def _vectors_file(base: Base) -> str:
    return f"{base.digest()[:16]}.npy"


def _tokens(store: Store, tokenized: Ref, rows: Array) -> Tokens:
    column = read_table(store.folder(tokenized) / TOKENS_FILE)["input_ids"]
    names = len(store.read_json(tokenized, SUMMARY_FILE)["named"])
    wanted = [*rows.tolist(), *range(len(column) - names, len(column))]
    return [column[number].values.to_numpy() for number in wanted]


def name_in_words(label: str) -> str:
    return re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", label)
