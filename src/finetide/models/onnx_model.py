"""A classifier in ONNX form, run by ONNX Runtime with no torch."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array, scores_of
from finetide.models import sessions
from finetide.models.model import Model, Outputs
from finetide.models.sessions import TOKENIZER_FILE
from finetide.spec import SPEC_FILE, STATES, Spec

ONNX_FILE = "model.onnx"
ROW_BY_ROW = "row by row"  # the name of an int8 model's graph
_PADDING = ("direction", "pad_id", "pad_type_id")
_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


@dataclass
class OnnxModel(Model):
    files: list[Path]  # all but the spec
    session: Any
    spec: Spec
    tokenizer: Any  # cuts, and does not pad
    padding: dict[str, Any]
    side_by_side: int  # batches
    familiarity: OutlierScore | None = None  # unless the graph gives the distances
    runtime: str = "onnx"

    def outputs(self, texts: Texts) -> Outputs:
        names = [one.name for one in self.session.get_outputs() if one.name != STATES]
        chunks, run = sessions.encoded(self.tokenizer, texts), partial(self._outputs, names)
        results = [sessions.in_batches(run, rows, self.side_by_side) for rows in chunks]
        found = dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))
        features = found["features" if "features" in found else "logits"]  # 0.2.0 exported none
        distances = (
            self.familiarity.distances(features) if self.familiarity else found.get("distance")
        )
        return Outputs(scores_of(found["logits"], self.spec), features, distances)

    def tokens(self, row: Sequence[str]) -> tuple[int, int]:
        return len(self._uncut.encode(*row)), self.tokenizer.truncation["max_length"]

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for file in self.files:
            shutil.copyfile(file, folder / file.name)
        self.spec.save(folder)

    @cached_property
    def _uncut(self) -> Any:
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def _outputs(self, names: list[str], batch: list[Any]) -> list[Array]:
        for row in batch:
            row.pad(len(batch[0]), **self.padding)
        inputs = {
            one.name: np.array([getattr(row, _FIELDS[one.name]) for row in batch], np.int64)
            for one in self.session.get_inputs()
        }
        return list(self.session.run(names, inputs))


def load(folder: Path, *_: object) -> OnnxModel:
    require_files(folder, TOKENIZER_FILE, SPEC_FILE)
    threads = sessions.thread_count()
    session, side_by_side = sessions.session(folder / ONNX_FILE, threads), 1
    if session.get_modelmeta().graph_name == ROW_BY_ROW:  # one row is too little to share out
        session, side_by_side = sessions.session(folder / ONNX_FILE, 1), threads
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    padding = {k: v for k, v in (tokenizer.padding or {}).items() if k in _PADDING}
    tokenizer.no_padding()
    files = [folder / ONNX_FILE, folder / TOKENIZER_FILE]
    return OnnxModel(files, session, Spec.load(folder), tokenizer, padding, side_by_side)


def require_files(folder: Path, *names: str) -> None:
    if lacking := [name for name in names if not (folder / name).exists()]:
        raise UserError(
            f"{folder} has no {lacking[0]}. Give a folder that `finetide models export` wrote."
        )
