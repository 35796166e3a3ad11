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
BATCH_TOKENS = 512  # at most, with the padding, unless one row alone has more
PADDING_TOKENS = 32  # in a batch, at most: this much costs about as much as another call

Arrays = list[NDArray[Any]]  # a graph's outputs, each with a line for every row


def thread_count() -> int:
    """How many threads to use. More than the cores would only take memory, for their batches."""
    cores = usable_cores()
    return min(asked_threads() or cores, cores)


def session(model: Path | bytes, threads: int, weights: Path | None = None) -> Any:
    """A session of ONNX Runtime on the CPU.

    `weights` is the folder of the files that a graph given as bytes points into.
    """
    set_defaults(NO_TELEMETRY)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    # Between calls, waiting threads would take the cores from whatever else there is to do.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = False  # one would be kept for every shape of batch
    if weights:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(weights))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def encoded(tokenizer: Any, texts: Sequence[Sequence[str]]) -> Iterator[list[Any]]:
    """The encodings of one or two columns of text, in chunks of bounded size."""
    limit = tokenizer.truncation["max_length"]
    side = tokenizer.truncation["direction"]

    def count_tokens(text: str) -> int:
        encoding = tokenizer.encode(text)
        return len(encoding) + sum(map(len, encoding.overflowing))

    def clipped(column: Sequence[str]) -> list[str]:
        return [clip(text, limit, count_tokens, side) for text in column]

    for chunk in in_chunks(zip(*map(clipped, texts), strict=True)):
        pairs_or_texts = [row if len(row) == 2 else row[0] for row in chunk]
        yield tokenizer.encode_batch_fast(pairs_or_texts)


def in_batches(run: Callable[[list[Any]], Arrays], rows: Sequence[Any], at_once: int) -> Arrays:
    """The outputs of `run` for all rows, in their order, from up to `at_once` threads.

    Each call gets rows of like length, the longest first.
    """
    batches = list(_batches([len(row) for row in rows]))

    def run_batch(indexes: list[int]) -> Arrays:
        return run([rows[index] for index in indexes])

    if at_once > 1 and len(batches) > 1:
        with ThreadPoolExecutor(at_once) as pool:
            by_batch = list(pool.map(run_batch, batches))
    else:
        by_batch = [run_batch(indexes) for indexes in batches]

    inverse_order = np.concatenate(batches).argsort()
    return [np.concatenate(parts)[inverse_order] for parts in zip(*by_batch, strict=True)]


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Indexes of rows that need little padding, as a graph computes it like any other token."""
    batch: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[batch[0]] if batch else lengths[index]
        padding += width - lengths[index]
        overflows = padding > PADDING_TOKENS or width * (len(batch) + 1) > BATCH_TOKENS
        if batch and overflows:
            yield batch
            batch = []
            padding = 0
        batch.append(index)
    yield batch
