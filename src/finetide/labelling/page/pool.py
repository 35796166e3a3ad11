"""The page's texts and their vectors, which are read a chunk at a time and kept in the store."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.sections import AUTO, ModelConfig
from finetide.evaluation.scores import Array
from finetide.labelling.scored import TEXT_CHARACTERS
from finetide.models import catalog
from finetide.models.ridge import bert
from finetide.models.ridge.tokens import cut, whole_text_tokenizer
from finetide.steps.context import Context
from finetide.steps.embed import LONG_TEXT_TOKENS
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import digest_of_json

STEP = "page-vectors"
MANY_ROWS = 10_000  # with more, one encoder reads them, three times as fast as the usual two
Row = tuple[str, ...]  # a text, or the two of a pair


class Encoder:
    def __init__(self, context: Context, model: ModelConfig, rows: list[Row]) -> None:
        bases = [fetch_model(context, one) for one in _models(context, model, rows)]
        folders = [context.store.folder(base) for base in bases]
        berts = list(map(bert.Bert.at, folders))
        self.digest = digest_of_json([base.digest() for base in bases])
        self._sides, self._tokenizer = len(rows[0]), whole_text_tokenizer(folders[0])
        self._length = min(LONG_TEXT_TOKENS, berts[0].config["max_position_embeddings"])
        self._readers = list(map(bert.reader, berts))

    def tokens(self, rows: Sequence[Row]) -> list[Array]:
        texts = [" ".join(text[:TEXT_CHARACTERS] for text in row) for row in rows]
        return [np.array(one.ids, np.int32) for one in self._tokenizer.encode_batch_fast(texts)]

    def vectors(self, rows: Sequence[Row]) -> Array:
        """[rows, encoders, width]. Among pairs, a single text stands for both of its sides."""
        sides = []
        for side in (0, -1)[: self._sides]:
            tokens = [cut(ids, self._length) for ids in self.tokens([(r[side],) for r in rows])]
            means = np.stack([read(tokens)[:, 1] for read in self._readers], 1)
            sides.append(means / np.linalg.norm(means, axis=2, keepdims=True))
        if len(sides) == 1:
            return np.asarray(sides[0])
        first, second = sides  # what a pair is about, where it differs, and by how much
        apart = np.linalg.norm(first - second, axis=2, keepdims=True)
        return np.concatenate([(first + second) / 2, abs(first - second), 2 * apart], 2)


def _models(context: Context, model: ModelConfig, rows: list[Row]) -> list[ModelConfig]:
    is_own = model.checkpoint not in (AUTO, catalog.E5.checkpoint, catalog.BERT.checkpoint)
    if is_own and bert.Bert.at(context.store.folder(fetch_model(context, model))).is_supported:
        return [model]
    model = ModelConfig()
    quick = catalog.MINILM.in_config(model)
    vocabulary = whole_text_tokenizer(context.store.folder(fetch_model(context, quick))).get_vocab()
    if not catalog.are_english([text for row in rows[:1000] for text in row], vocabulary):
        return [catalog.MULTILINGUAL.in_config(model)]
    return [quick] if len(rows) > MANY_ROWS else catalog.with_companion(catalog.E5.in_config(model))


class Pool:
    """In the order of their ids, which is as good as shuffled, and the same at every start."""

    def __init__(self, context: Context, model: ModelConfig, texts: dict[int, Row]) -> None:
        self.ids = sorted(texts)
        self.rows = [texts[key] for key in self.ids]
        self.places = {key: at for at, key in enumerate(self.ids)}
        self.encoder, self._store = Encoder(context, model, self.rows), context.store
        shape = self.encoder.vectors(self.rows[:1]).shape[1:]
        self.vectors = np.zeros((len(texts), *shape), np.float16)
        self.is_read = np.zeros(len(texts), bool)
        self._whole = pa.array(map("\n".join, self.rows), pa.large_string())
        self._file = f"{self.encoder.digest[:16]}-{len(self.rows[0])}.npz"
        for path in self._store.local_root.glob(f"{STEP}/*/*/{self._file}"):
            if ref := self._store.find(STEP, path.parents[1].name):
                self._take(self._store.folder(ref))

    def read(self, places: Iterable[int]) -> None:
        ids, rows = zip(*((self.ids[at], self.rows[at]) for at in places), strict=True)

        def build(folder: Path) -> None:
            vectors = self.encoder.vectors(rows).astype(np.float16)
            np.savez(folder / self._file, ids=np.array(ids, np.uint64), vectors=vectors)

        inputs = {"base": self.encoder.digest, "rows": digest_of_json(ids)}
        self._take(self._store.folder(self._store.put(Step(STEP, 1, build, inputs))))

    def _take(self, folder: Path) -> None:
        with np.load(folder / self._file) as kept:
            places = np.array([self.places.get(key, -1) for key in kept["ids"].tolist()])
            self.vectors[places[places >= 0]] = kept["vectors"][places >= 0]
        self.is_read[places[places >= 0]] = True

    def with_words(self, query: str) -> Array:
        found = np.ones(len(self.ids), bool)
        for word in query.split():
            found &= np.asarray(pc.match_substring(self._whole, word, ignore_case=True))
        return np.flatnonzero(found)

    def nearest(self, to: int | str, among: Array) -> Array:
        """Those of these rows that are read, the nearest in meaning to a row or a text first."""
        if isinstance(to, int) and self.is_read[to]:
            vector = self.vectors[to]
        else:
            vector = self.encoder.vectors([self.rows[to] if isinstance(to, int) else (to,)])[0]
        among = among[self.is_read[among]]
        distances = np.linalg.norm(self.vectors[among, -1] - vector[-1].astype("f"), axis=1)
        return np.asarray(among[np.argsort(distances, kind="stable")])
