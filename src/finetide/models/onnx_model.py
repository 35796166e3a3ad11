"""A classifier in ONNX form, run by ONNX Runtime with no torch."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from finetide.data.beside import Columns
from finetide.data.texts import Texts
from finetide.errors import UserError
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array, scores_of
from finetide.models import sessions
from finetide.models.model import Model, Outputs
from finetide.models.sessions import TOKENIZER_FILE
from finetide.spec import SPEC_FILE, Spec

ONNX_FILE = "model.onnx"
COLUMNS = "columns"  # the graph's input for the columns beside the text
OUTPUTS = ("logits", "features", "distance")  # those of a graph's that an answer needs
ROW_BY_ROW = "row by row"  # the name of a graph that loops over its rows
# The settings of a tokenizer's padding that `Encoding.pad` takes.
_PADDING_SETTINGS = ("direction", "pad_id", "pad_type_id")
# For each input of a graph, the attribute of an `Encoding` that has its values.
_ENCODING_FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
}


@dataclass(frozen=True)
class Row:
    """What a graph reads of one row. Its length is that of its tokens."""

    encoding: Any
    columns: Array

    def __len__(self) -> int:
        return len(self.encoding)


@dataclass
class OnnxModel(Model):
    """A graph from token ids to logits, with the tokenizer that feeds it."""

    files: list[Path]  # all but the spec
    session: Any
    spec: Spec
    tokenizer: Any  # cuts, and does not pad
    padding: dict[str, Any]  # how each batch is padded
    side_by_side: int  # how many batches run at once
    outlier_score: OutlierScore | None = None  # unless the graph gives the distances
    runtime: str = "onnx"

    def outputs(self, texts: Texts, columns: Columns | None = None) -> Outputs:
        """Rows that are the same are computed once."""
        columns = self.checked(columns, len(texts[0]))
        first_places: dict[tuple[Any, ...], int] = {}
        rows = zip(*texts, map(np.ndarray.tobytes, columns), strict=True)
        firsts = [first_places.setdefault(row, place) for place, row in enumerate(rows)]
        distinct, back = np.unique(firsts, return_inverse=True)

        distinct_texts = [[side[place] for place in distinct] for side in texts]
        found = self._outputs(distinct_texts, columns[distinct])
        distances = None if found.distances is None else found.distances[back]
        return Outputs(found.scores[back], found.features[back], distances)

    def _outputs(self, texts: Texts, columns: Columns) -> Outputs:
        names = [output.name for output in self.session.get_outputs() if output.name in OUTPUTS]
        by_chunk = [
            sessions.in_batches(partial(self.run, names), rows, self.side_by_side)
            for rows in self._rows(texts, columns)
        ]
        arrays = [np.concatenate(parts) for parts in zip(*by_chunk, strict=True)]
        outputs: dict[str, Array] = dict(zip(names, arrays, strict=True))

        logits = outputs["logits"]
        features = outputs.get("features", logits)  # some stored exports have none
        distances = outputs.get("distance")
        if self.outlier_score:
            distances = self.outlier_score.distances(features)
        return Outputs(scores_of(logits, self.spec), features, distances)

    def features(self, texts: Texts) -> Array:
        """Columns have no part in them."""
        missing = np.full((len(texts[0]), len(self.spec.columns or ())), np.nan)
        return self.outputs(texts, missing).features

    def tokens(self, row: Sequence[str]) -> tuple[int, int]:
        limit = self.tokenizer.truncation["max_length"]
        count = len(self.tokenizer.encode(*row))
        if count >= limit:  # it may have been cut
            count = len(self._uncut_tokenizer.encode(*row))
        return count, limit

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for file in self.files:
            shutil.copyfile(file, folder / file.name)
        self.spec.save(folder)

    @cached_property
    def _uncut_tokenizer(self) -> Any:
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def _rows(self, texts: Texts, columns: Columns) -> Iterator[list[Row]]:
        """In chunks of bounded size."""
        values = iter(columns)
        for encodings in sessions.encoded(self.tokenizer, texts):
            yield [Row(encoding, next(values)) for encoding in encodings]

    def checked(self, columns: Columns | None, rows: int) -> Columns:
        """The columns' values, of which a model without any has none for each row."""
        if not self.spec.columns:
            return np.empty((rows, 0))
        if columns is None or columns.shape != (rows, len(self.spec.columns)):
            raise ValueError(f"The model needs each row's {', '.join(self.spec.columns)}.")
        return columns

    def run(self, names: list[str], batch: list[Row]) -> list[Array]:
        """The graph's outputs of these names, for rows of which the first is the longest."""
        for row in batch:
            row.encoding.pad(len(batch[0]), **self.padding)

        inputs = {}
        for graph_input in self.session.get_inputs():
            if graph_input.name == COLUMNS:
                inputs[COLUMNS] = np.array([row.columns for row in batch])
                continue
            field = _ENCODING_FIELDS[graph_input.name]
            values = [getattr(row.encoding, field) for row in batch]
            inputs[graph_input.name] = np.array(values, np.int64)
        return list(self.session.run(names, inputs))


def load(folder: Path, *_: object) -> OnnxModel:
    """An exported model. It runs on the CPU and has no code, so it takes no other argument."""
    require_files(folder, TOKENIZER_FILE, SPEC_FILE)
    graph_file = folder / ONNX_FILE
    tokenizer_file = folder / TOKENIZER_FILE

    # One row is too little to share out, so such a graph gets a batch for each core instead.
    session = sessions.session(graph_file, threads=1)
    side_by_side = sessions.thread_count()
    if session.get_modelmeta().graph_name != ROW_BY_ROW:
        session = sessions.session(graph_file, threads=side_by_side)
        side_by_side = 1

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    settings = tokenizer.padding or {}
    padding = {name: settings[name] for name in _PADDING_SETTINGS if name in settings}
    tokenizer.no_padding()

    files = [graph_file, tokenizer_file]
    return OnnxModel(files, session, Spec.load(folder), tokenizer, padding, side_by_side)


def require_files(folder: Path, *names: str) -> None:
    """Refuse a folder that lacks one of an export's files."""
    for name in names:
        if not (folder / name).exists():
            raise UserError(
                f"{folder} has no {name}. Give a folder that `finetide models export` wrote."
            )
