"""A frozen encoder: from token ids to vectors, each of which is computed only once.

Training, the labelling page, `review` and `monitor` all take their vectors from here. They lie
in the store in chunks, by the encoder and by a hash of each row's ids.
"""

import hashlib
import io
import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from finetide.evaluation.scores import Array
from finetide.models import sessions
from finetide.models.encoders import catalog
from finetide.models.encoders.architecture import (
    FACTS_FILE,
    LOWER_STATES,
    VECTORS,
    Architecture,
    EncoderOptions,
)
from finetide.models.encoders.base import Base
from finetide.models.encoders.tokens import Tokens, Translation, Windows, plain_tokenizer
from finetide.models.transformer.cpu import release_memory
from finetide.store.store import Ref, Step, Store
from finetide.system import workspace
from finetide.system.files import digest_of_json

EXPORT_VERSION = 2  # raise it when an export starts to give other files, or other vectors
WEIGHTS_FILE = "model.safetensors"
VECTORS_STEP = "vectors"
VECTORS_FILE = "vectors.npy"
# A row has three vectors: from below the top layers, from the last layer, and the one that the
# stock classifier's output layer reads.
LOWER = 0
LAST = 1
HEAD_INPUT = 2
BATCH_ROWS = 256  # between two reports of progress
CHUNK_ROWS = 16_384  # at most, in one output of the store

Progress = Callable[[int, int], None]  # the texts that are done, and all that are new
log = logging.getLogger(__name__)


@dataclass
class Encoder:
    store: Store
    base: Base
    options: EncoderOptions
    device: str = "cpu"
    save_seconds: float = 300  # what a kill can cost
    rows_at_once: int = BATCH_ROWS
    _verified_chunks: dict[str, Ref | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, store: Store, base: Base, is_pair: bool, trust_remote_code: bool, exact: bool = False
    ) -> Self:
        """It runs in int8 if it is known to lose nothing by that, unless it must be `exact`."""
        in_int8 = base.checkpoint in catalog.GOOD_IN_INT8 and not exact
        options = EncoderOptions(base.pooling_for(is_pair), is_pair, trust_remote_code, in_int8)
        return cls(store, base, options)

    @cached_property
    def folder(self) -> Path:
        return self.store.folder(self.base)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return plain_tokenizer(self.folder)

    @cached_property
    def architecture(self) -> Architecture:
        """It is exported now, unless this machine has exported one like it."""
        files = self.base.digest_without_weights()
        key = digest_of_json([EXPORT_VERSION, files, asdict(replace(self.options, in_int8=False))])
        target = _export_cache() / key[:32]
        with FileLock(f"{target}.lock"):
            if not (target / FACTS_FILE).exists():
                log.info("Converting %s to ONNX, once for this machine.", self.base.checkpoint)
                self._export(target)
        return Architecture.load(target)

    @cached_property
    def weights_file(self) -> Path:
        """One safetensors file that has all of its weights, as its graph reads them."""
        if not self.options.in_int8:
            return self._fp32_file
        step = Step("int8-weights", 1, self._save_as_int8, {"base": self.base.digest()})
        return self.store.folder(self.store.run(step)) / WEIGHTS_FILE

    @cached_property
    def _fp32_file(self) -> Path:
        own = self.folder / WEIGHTS_FILE
        if own.exists() and len(self.architecture.tensors_in(own)) == len(
            self.architecture.weights
        ):
            return own
        step = Step("fp32-weights", 1, self._save_as_fp32, {"base": self.base.digest()})
        return self.store.folder(self.store.run(step)) / WEIGHTS_FILE

    def fp32_weights(self) -> dict[str, Array]:
        tensors = self.architecture.tensors_in(self._fp32_file)
        return {name: tensor.array() for name, tensor in tensors.items()}

    def vectors(
        self, ids: Tokens, types: Tokens | None = None, progress: Progress | None = None
    ) -> Array:
        """Each row's three vectors, as [rows, 3, width]. `types` mark a pair's second text."""
        hashes, first_rows, back = np.unique(hashes_of(ids), return_index=True, return_inverse=True)
        vectors = np.empty((len(hashes), 3, self.architecture.width), np.float32)
        missing = self._fill_from_store(hashes, vectors)
        if len(missing) and progress:
            log.info("%s reads %s new texts.", self.base.checkpoint, f"{len(missing):,}")

        # On a GPU, rows of like length need the least padding.
        missing = missing[
            np.argsort([-len(ids[row]) for row in first_rows[missing]], kind="stable")
        ]
        saved = 0
        saved_at = time.monotonic()
        for start in range(0, len(missing), self.rows_at_once):
            batch = missing[start : start + self.rows_at_once]
            batch_ids = [ids[row] for row in first_rows[batch]]
            batch_types = types and [types[row] for row in first_rows[batch]]
            vectors[batch] = self._compute(self.inputs(batch_ids, batch_types))
            done = start + len(batch)
            is_due = time.monotonic() - saved_at >= self.save_seconds or done - saved >= CHUNK_ROWS
            if is_due or done == len(missing):
                unsaved = missing[saved:done]
                self._save(hashes[unsaved], vectors[unsaved])
                saved = done
                saved_at = time.monotonic()
            if progress:
                progress(done, len(missing))
        return vectors[back]

    def lower_states(self, inputs: dict[str, Tokens]) -> list[Array]:
        """Each row's states below the top layers, as [tokens, width]. They are not stored."""
        return _run(self._session(LOWER_STATES), inputs)

    def has_vectors(self) -> bool:
        """Whether the store holds any of its vectors."""
        return bool(self._chunk_keys())

    def has_read(self, ids: Tokens) -> Array:
        """Whether the store holds each row's vectors."""
        known = [self._hashes_at(path) for path in self._chunk_keys()]
        return np.isin(hashes_of(ids), np.concatenate([hashes_of([]), *known]))

    def unload(self) -> None:
        """Free the memory that the weights take."""
        vars(self).pop("_compute", None)
        release_memory()

    def inputs(self, ids: Tokens, types: Tokens | None) -> dict[str, Tokens]:
        """Rows as transformers takes them, but for the padding."""
        inputs: dict[str, Tokens] = {
            "input_ids": ids,
            "attention_mask": [np.ones_like(row) for row in ids],
        }
        if types is not None and "token_type_ids" in self.architecture.inputs:
            inputs["token_type_ids"] = types
        return inputs

    @cached_property
    def _compute(self) -> Callable[[dict[str, Tokens]], Array]:
        """Torch on a GPU, and else ONNX Runtime, which loads faster and takes less memory."""
        if self.device != "cpu":
            from finetide.models.encoders.export import StatesAndVectors

            module = StatesAndVectors(self.folder, self.options)
            return lambda inputs: module.vectors(inputs, self.device)

        session = self._session(VECTORS)
        return lambda inputs: np.stack(_run(session, inputs))

    def _session(self, output: str) -> Any:
        tensors = self.architecture.tensors_in(self.weights_file)
        graph = self.architecture.bound(tensors, [output])
        return sessions.session(graph.SerializeToString(), 1, self.weights_file.parent)

    @cached_property
    def _hashes_file(self) -> str:
        """Its name tells whose vectors a chunk holds."""
        is_rounded = self.options.in_int8 and self.device == "cpu"  # a GPU computes them exactly
        options = replace(self.options, in_int8=is_rounded)
        key = digest_of_json([EXPORT_VERSION, self.base.digest(), asdict(options)])
        return f"hashes-{key[:16]}.npy"

    def _chunk_keys(self) -> dict[str, str]:
        """The keys of its chunks from any machine, by the paths of their hashes."""
        paths = self.store.fs.glob(f"{self.store.root}/{VECTORS_STEP}/*/*/{self._hashes_file}")
        return {path: path.split("/")[-3] for path in paths}

    def _hashes_at(self, path: str) -> Array:
        try:
            return np.asarray(np.load(io.BytesIO(self.store.fs.cat_file(path))))
        except (FileNotFoundError, ValueError, EOFError):  # it is being written, or pruned
            return hashes_of([])

    def _fill_from_store(self, hashes: Array, vectors: Array) -> Array:
        """Fill in the vectors that the store holds, and return the places of the others."""
        missing = np.arange(len(hashes))
        for path, key in self._chunk_keys().items():
            _, places, rows = np.intersect1d(
                hashes[missing], self._hashes_at(path), return_indices=True
            )
            chunk = self._verified(key) if len(rows) else None
            if chunk:
                stored = np.load(self.store.folder(chunk) / VECTORS_FILE, mmap_mode="r")
                vectors[missing[places]] = stored[rows]
                missing = np.delete(missing, places)
        return missing

    def _verified(self, key: str) -> Ref | None:
        """Checking a chunk means reading it whole, so that is done once while it lasts."""
        chunk = self._verified_chunks.get(key)
        if not chunk or not (self.store.local_root / chunk.path / VECTORS_FILE).exists():
            chunk = self.store.find(VECTORS_STEP, key)
            self._verified_chunks[key] = chunk
        return chunk

    def _save(self, hashes: Array, vectors: Array) -> None:
        def build(folder: Path) -> None:
            np.save(folder / VECTORS_FILE, vectors)
            np.save(folder / self._hashes_file, hashes)

        inputs = {"encoder": self._hashes_file, "rows": hashlib.sha256(hashes.data).hexdigest()}
        self.store.put(Step(VECTORS_STEP, 2, build, inputs))

    def _export(self, target: Path) -> None:
        from finetide.models.encoders.export import export  # only now, as it loads torch

        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            export(self.folder, self.options, draft)
            shutil.rmtree(target, ignore_errors=True)
            draft.rename(target)

    def _save_as_int8(self, folder: Path) -> None:
        save_file(self.architecture.quantized(self.fp32_weights()), folder / WEIGHTS_FILE)

    def _save_as_fp32(self, folder: Path) -> None:
        from safetensors.torch import save_model

        from finetide.models.transformer.loading import load_model

        model, _ = load_model(self.folder, "encoder", False, self.options.trust_remote_code)
        save_model(model, str(folder / WEIGHTS_FILE))


@dataclass(frozen=True)
class Ensemble:
    """The encoders of one model. All read the first one's tokens, up to the same length."""

    encoders: list[Encoder]
    length: int
    window_count: int | None = None  # by default, as many as suit the length

    @cached_property
    def windows(self) -> Windows:
        if self.window_count:
            return Windows(self.length, self.window_count)
        return Windows.over_whole_text(self.length)

    @property
    def first(self) -> Encoder:
        return self.encoders[0]

    @cached_property
    def translations(self) -> list[Translation]:
        """One for each encoder after the first."""
        return [_translation(self.first.folder, other.folder) for other in self.encoders[1:]]

    def tokens(self, ids: Tokens) -> Iterator[tuple[Encoder, Tokens]]:
        """Each encoder, and what it reads of these rows."""
        read = [row[self.windows.places(len(row))] for row in ids]
        yield self.first, read
        for encoder, translate in zip(self.encoders[1:], self.translations, strict=True):
            yield encoder, [translate(row) for row in read]


@lru_cache(maxsize=8)
def _translation(first: Path, other: Path) -> Translation:
    """Kept from one fit to the next, as the store's folders never change."""
    return Translation.between(plain_tokenizer(first), plain_tokenizer(other))


def hashes_of(ids: Tokens) -> Array:
    digests = [hashlib.blake2b(row.astype("<i4").data, digest_size=16).digest() for row in ids]
    return np.array(digests, "S16")


def _run(session: Any, inputs: dict[str, Tokens]) -> list[Array]:
    """The graph's one output for each row, from all cores."""
    names = [graph_input.name for graph_input in session.get_inputs()]

    def run_row(row: int) -> Array:
        feed = {name: inputs[name][row][None].astype(np.int64) for name in names}
        [[output]] = session.run(None, feed)
        return np.asarray(output)

    with ThreadPoolExecutor(sessions.thread_count()) as pool:
        return list(pool.map(run_row, range(len(inputs["input_ids"]))))


def _export_cache() -> Path:
    """A folder beside Hugging Face's own cache, or in the workspace if that one is read-only."""
    with suppress(OSError):
        folder = Path(cached_assets_path("finetide", "encoders", "onnx"))
        with tempfile.TemporaryFile(dir=folder):
            return folder
    folder = workspace.home() / "encoders"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
