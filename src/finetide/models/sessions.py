"""Running texts through an ONNX graph, with no torch."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetide.models.transformer.cpu import asked_threads
from finetide.models.transformer.loading import clip, in_chunks
from finetide.system.environment import NO_TELEMETRY, set_defaults
from finetide.system.resources import usable_cores

TOKENIZER_FILE = "tokenizer.json"
BATCH_TOKENS = 512
SPARE_TOKENS = 32  # this much padding costs about as much as another call
Arrays = list[NDArray[Any]]


def thread_count() -> int:
    """More threads than cores would only take memory, as each has a batch of its own."""
    cores = usable_cores()
    return min(asked_threads() or cores, cores)


def session(model: Path | bytes, threads: int, weights: Path | None = None) -> Any:
    """`weights` is the folder of the files that a graph given as bytes points into."""
    set_defaults(NO_TELEMETRY)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Between calls, waiting threads would take the cores from whatever else there is to do.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # one would be kept for every shape of batch
    if weights:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(weights))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def encoded(tokenizer: Any, texts: Sequence[Sequence[str]]) -> Iterator[list[Any]]:
    """One or two columns' encodings, in chunks of bounded size."""
    limit, side = (tokenizer.truncation[key] for key in ("max_length", "direction"))

    def count(part: str) -> int:
        whole = tokenizer.encode(part)
        return sum(map(len, [whole, *whole.overflowing]))

    columns = [[clip(text, limit, count, side) for text in column] for column in texts]
    for chunk in in_chunks(zip(*columns, strict=True)):
        yield tokenizer.encode_batch_fast([row if len(row) == 2 else row[0] for row in chunk])


def in_batches(run: Callable[[list[Any]], Arrays], rows: Sequence[Any], at_once: int) -> Arrays:
    """`run` gets rows of like length, the longest first. Its outputs come in the rows' order."""
    batches = list(_batches(list(map(len, rows))))
    work = ([rows[index] for index in batch] for batch in batches)
    with ThreadPoolExecutor(at_once) as pool:
        results = list((pool.map if min(at_once, len(batches)) > 1 else map)(run, work))
    back = np.concatenate(batches).argsort()
    return [np.concatenate(parts)[back] for parts in zip(*results, strict=True)]


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Here padding is computed like any other token."""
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
