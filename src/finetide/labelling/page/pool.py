"""The page's texts and their vectors, which are read a chunk at a time."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.sections import ModelConfig
from finetide.data.dataset import RowTexts
from finetide.evaluation.scores import Array
from finetide.labelling.scored import TEXT_CHARACTERS
from finetide.models.encoders import catalog
from finetide.models.encoders.encoder import LAST, Encoder, Ensemble
from finetide.models.encoders.language import FOREIGN_SHARE, SAMPLED_ROWS, foreign_share
from finetide.models.encoders.tokens import LONG_TEXT_TOKENS
from finetide.models.transformer.loading import token_limit
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model, own_encoder
from finetide.system.files import read_json

MANY_ROWS = 10_000  # with more, one encoder reads them, three times as fast as the usual two
RESTORED_ROWS = 8192  # at once, from the store


class RowEncoder:
    """Gives rows the vectors that training would give them, and reads a pair's texts apart."""

    def __init__(self, context: Context, model: ModelConfig, rows: list[RowTexts]) -> None:
        encoders = _own_encoder(context, model) or _usual_encoders(context, rows)
        limit = token_limit(read_json(encoders[0].folder / "config.json"))
        self._ensemble = Ensemble(encoders, min(LONG_TEXT_TOKENS, limit))
        self._is_pair = len(rows[0]) == 2

    def tokens(self, rows: Sequence[RowTexts]) -> list[Array]:
        texts = [" ".join(text[:TEXT_CHARACTERS] for text in row) for row in rows]
        encodings = self._ensemble.first.tokenizer.encode_batch_fast(texts)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def vectors(self, rows: Sequence[RowTexts]) -> Array:
        """[rows, encoders, width]. Among pairs, a single text stands for both of its sides."""
        first = self._unit_vectors([row[:1] for row in rows])
        if not self._is_pair:
            return first

        # What a pair is about, where it differs, and by how much.
        second = self._unit_vectors([row[-1:] for row in rows])
        distance = np.linalg.norm(first - second, axis=2, keepdims=True)
        return np.concatenate([(first + second) / 2, abs(first - second), 2 * distance], axis=2)

    def has_read(self, rows: Sequence[RowTexts]) -> Array:
        """Whether the store holds all of each row's vectors."""
        if not self._ensemble.first.has_vectors():
            return np.zeros(len(rows), bool)
        ids = self.tokens([(text,) for row in rows for text in row])
        by_encoder = [encoder.has_read(own) for encoder, own in self._ensemble.tokens(ids)]
        return np.asarray(np.all(by_encoder, axis=0).reshape(len(rows), -1).all(axis=1))

    def _unit_vectors(self, texts: list[RowTexts]) -> Array:
        by_encoder = self._ensemble.tokens(self.tokens(texts))
        vectors = np.stack([encoder.vectors(ids)[:, LAST] for encoder, ids in by_encoder], axis=1)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=2, keepdims=True))


def _encoder(context: Context, model: ModelConfig) -> Encoder:
    base = fetch_model(context, model)
    return Encoder.of(context.store, base, is_pair=False, trust_remote_code=model.trust_remote_code)


def _own_encoder(context: Context, model: ModelConfig) -> list[Encoder]:
    """The encoder that the user named, unless the usual ones hold it or suit the page better."""
    if model.checkpoint in (catalog.E5.name, catalog.BERT.name):
        return []
    encoder = own_encoder(context, model, is_pair=False)
    return [encoder] if encoder else []


def _usual_encoders(context: Context, rows: list[RowTexts]) -> list[Encoder]:
    fastest = _encoder(context, catalog.MINILM.in_config(ModelConfig()))
    texts = [text for row in rows[:SAMPLED_ROWS] for text in row]
    if foreign_share(texts, fastest.tokenizer.get_vocab()) >= FOREIGN_SHARE:
        return [_encoder(context, catalog.MULTILINGUAL.in_config(ModelConfig()))]
    if len(rows) > MANY_ROWS:
        return [fastest]
    return [_encoder(context, catalog.E5.in_config(ModelConfig())), fastest]


class Pool:
    """The page's rows, sorted by id: that is as good as shuffled, and the same at every start."""

    def __init__(self, context: Context, model: ModelConfig, texts: dict[int, RowTexts]) -> None:
        self.ids = sorted(texts)
        self.rows = [texts[key] for key in self.ids]
        self.places = {key: place for place, key in enumerate(self.ids)}
        self._whole_texts = pa.array(map("\n".join, self.rows), pa.large_string())

        self.encoder = RowEncoder(context, model, self.rows)
        known = np.flatnonzero(self.encoder.has_read(self.rows))
        shape = self.encoder.vectors(self.rows[:1]).shape[1:]
        self.vectors = np.zeros((len(texts), *shape), np.float16)
        self.is_read = np.zeros(len(texts), bool)
        for start in range(0, len(known), RESTORED_ROWS):
            self.read(known[start : start + RESTORED_ROWS])

    def read(self, places: Iterable[int]) -> None:
        places = list(places)
        self.vectors[places] = self.encoder.vectors([self.rows[place] for place in places])
        self.is_read[places] = True

    def with_words(self, query: str) -> Array:
        has_all = np.ones(len(self.ids), bool)
        for word in query.split():
            has_all &= np.asarray(pc.match_substring(self._whole_texts, word, ignore_case=True))
        return np.flatnonzero(has_all)

    def nearest(self, to: int | str, among: Array) -> Array:
        """Those of these rows that are read, the nearest in meaning to a row or a text first."""
        if isinstance(to, str):
            [vector] = self.encoder.vectors([(to,)])
        elif self.is_read[to]:
            vector = self.vectors[to]
        else:
            [vector] = self.encoder.vectors([self.rows[to]])
        among = among[self.is_read[among]]
        distances = np.linalg.norm(self.vectors[among, -1] - vector[-1].astype("f"), axis=1)
        return np.asarray(among[np.argsort(distances, kind="stable")])
