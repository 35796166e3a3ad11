"""A classifier in ONNX form, run by ONNX Runtime with no torch."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from finetide.data.dataset import Texts
from finetide.encoder.loading import clip
from finetide.errors import UserError
from finetide.evaluation.scores import Array, scores_of
from finetide.inference.model import Model, Outputs
from finetide.registry.versions import Version
from finetide.spec import SPEC_FILE, Spec
from finetide.system.environment import NO_TELEMETRY, home_path, set_defaults

ONNX_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
ROW_BY_ROW = "row by row"  # the name of an int8 model's graph
CHUNK_ROWS, BATCH_TOKENS = 2048, 1024
SPARE_TOKENS = 32  # this much padding costs about as much as another call
_PADDING = ("direction", "pad_id", "pad_type_id")
_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


@dataclass
class OnnxModel(Model):
    folder: Path
    session: Any
    spec: Spec
    tokenizer: Any  # cuts, and does not pad
    counter: Any  # does not cut
    padding: dict[str, Any]
    side_by_side: int  # batches

    runtime: str = "onnx"

    def outputs(self, texts: Texts) -> Outputs:
        places, results = list[int](), list[list[Array]]()
        with ThreadPoolExecutor(self.side_by_side) as pool:
            for start in range(0, len(texts[0]), CHUNK_ROWS):
                rows = self._encoded([column[start : start + CHUNK_ROWS] for column in texts])
                batches = list(_batches([len(row) for row in rows]))
                run = pool.map if self.side_by_side > 1 else map
                results += run(self._outputs, [[rows[n] for n in batch] for batch in batches])
                places += [start + index for batch in batches for index in batch]
        back = np.argsort(places)
        names = [one.name for one in self.session.get_outputs()]
        parts = (np.concatenate(one)[back] for one in zip(*results, strict=True))
        found = dict(zip(names, parts, strict=True))
        features = found["features" if "features" in found else "logits"]  # 0.2.0 exported none
        return Outputs(scores_of(found["logits"], self.spec), features, found.get("distance"))

    def save(self, folder: Path) -> None:
        for name in (ONNX_FILE, TOKENIZER_FILE):
            shutil.copyfile(self.folder / name, folder / name)
        self.spec.save(folder)

    def _outputs(self, batch: list[Any]) -> list[Array]:
        for row in batch:
            row.pad(len(batch[0]), **self.padding)
        inputs = {
            one.name: np.array([getattr(row, _FIELDS[one.name]) for row in batch], np.int64)
            for one in self.session.get_inputs()
        }
        return list(self.session.run(None, inputs))

    def _encoded(self, texts: Texts) -> list[Any]:
        limit, side = (self.tokenizer.truncation[key] for key in ("max_length", "direction"))
        cut = [
            [clip(text, limit, lambda part: len(self.counter.encode(part)), side) for text in one]
            for one in texts
        ]
        rows = cut[0] if len(cut) == 1 else list(zip(*cut, strict=True))
        return list(self.tokenizer.encode_batch_fast(rows))


def load(folder: Path, *_: object, threads: int | None = None) -> OnnxModel:
    if lacking := [n for n in (TOKENIZER_FILE, SPEC_FILE) if not (folder / n).exists()]:
        raise UserError(
            f"{folder} has no {lacking[0]}. Give a folder that `finetide models export` wrote."
        )
    threads = threads or int(os.environ.get("OMP_NUM_THREADS") or 0)
    session, side_by_side = _session(folder / ONNX_FILE, threads), 1
    if session.get_modelmeta().graph_name == ROW_BY_ROW:  # one row is too little to share out
        session, side_by_side = _session(folder / ONNX_FILE, 1), threads or os.cpu_count() or 1
    tokenizer, counter = (Tokenizer.from_file(str(folder / TOKENIZER_FILE)) for _ in range(2))
    padding = {k: v for k, v in (tokenizer.padding or {}).items() if k in _PADDING}
    tokenizer.no_padding()
    counter.no_truncation()
    return OnnxModel(folder, session, Spec.load(folder), tokenizer, counter, padding, side_by_side)


def _session(path: Path, threads: int) -> Any:
    set_defaults(NO_TELEMETRY)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Between calls, waiting threads would take the cores from whatever else there is to do.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # one would be kept for every shape of batch
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Rows of like length, the longest first. Here padding is computed like any other token."""
    batch: list[int] = []
    spare = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[batch[0] if batch else index]
        spare += width - lengths[index]
        if batch and (spare > SPARE_TOKENS or width * (len(batch) + 1) > BATCH_TOKENS):
            yield batch
            batch, spare = [], 0
        batch.append(index)
    yield batch


def copy_folder(version: Version) -> Path:
    """Where the workspace keeps a version's ONNX form. It is empty if torch did better."""
    return home_path() / "onnx" / version.name / version.run_id


def faster_copy(version: Version) -> Path | None:
    is_there = (copy_folder(version) / ONNX_FILE).exists() and not version.is_pruned
    return copy_folder(version) if is_there else None
