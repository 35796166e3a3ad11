"""A ridge's rows on their way in: whole texts as token ids, and then as examples with vectors."""

import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from finetide.data.dataset import Dataset, texts_of
from finetide.evaluation.scores import Array
from finetide.models import sessions
from finetide.models.encoders.encoder import BATCH_ROWS, HEAD_INPUT, LAST, LOWER, Encoder, Ensemble
from finetide.models.encoders.tokens import (
    LONG_TEXT_TOKENS,
    MAX_TOKENS,
    TOKENIZER_SETTINGS,
    Tokens,
    plain_tokenizer,
    tokenizer_settings,
)
from finetide.models.plan import Plan, TrainingRequest
from finetide.models.ridge.examples import Examples, MachineLabels, name_in_words
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.trainer import BESIDE_FILES, Encoded, Report, Tokenization, Update
from finetide.models.transformer.loading import checked_limit
from finetide.spec import Spec
from finetide.store.arrow import read_table
from finetide.store.store import Store
from finetide.system.files import read_json, write_json

NAMES_FILE = "class-names.json"
USUAL_LENGTH = 512
LONG_SHARE = 0.1  # if more of the texts are long, the encoders read less of each
SAMPLED_ROWS = 2000
HAS_A_WORD = re.compile(r"[^\W\d_]{2}")


def tokenization(plan: Plan, dataset: Dataset, base: Path, folder: Path) -> Tokenization:
    """The words read a single text whole, so its ids are not cut. A pair's are."""
    tokenizer = plain_tokenizer(base)  # once for all uses, as a multilingual one loads slowly
    length = _encoders_length(plan, dataset, base, tokenizer)
    _save_tokenizer(tokenizer, base, length, folder / "tokenizer")
    tokenizer.enable_truncation(MAX_TOKENS)

    names = [] if dataset.spec.is_pair else _class_names(dataset.spec, plan.classes)
    write_json(folder / NAMES_FILE, [(label, tokenizer.encode(text).ids) for label, text in names])
    if dataset.spec.is_pair:
        tokenizer.enable_truncation(length)
    return Tokenization(partial(_encode, tokenizer, length), length)


def _encoders_length(plan: Plan, dataset: Dataset, base: Path, tokenizer: Tokenizer) -> int:
    limit = checked_limit(read_json(base / "config.json"), plan.max_length, plan.base.checkpoint)
    if plan.max_length != "auto":
        return plan.max_length or limit

    rows = dataset.table("train")
    sample = rows.take(np.arange(0, len(rows), len(rows) // SAMPLED_ROWS + 1))
    tokenizer.enable_truncation(LONG_TEXT_TOKENS + 1)
    long_rows = _encode(tokenizer, LONG_TEXT_TOKENS, sample).too_long
    usual = LONG_TEXT_TOKENS if long_rows > LONG_SHARE * len(sample) else USUAL_LENGTH
    return min(usual, limit)


def _save_tokenizer(tokenizer: Tokenizer, base: Path, length: int, folder: Path) -> None:
    folder.mkdir()
    tokenizer.no_truncation()
    tokenizer.save(str(folder / TOKENIZER_FILE))
    write_json(folder / TOKENIZER_SETTINGS, tokenizer_settings(base) | {"model_max_length": length})
    for file in base.glob("special_tokens_map.json"):
        shutil.copyfile(file, folder / file.name)


def _class_names(spec: Spec, descriptions: dict[str, str]) -> list[tuple[int, str]]:
    """Each class's name and description is one more row of that class, unless it is a code."""
    return [
        (number, text)
        for number, label in enumerate(spec.labels)
        for text in (name_in_words(label), descriptions.get(label, ""))
        if HAS_A_WORD.search(text)
    ]


def _encode(tokenizer: Tokenizer, length: int, rows: pa.Table) -> Encoded:
    columns: dict[str, list[Any]] = {"input_ids": [], "token_type_ids": [], "attention_mask": []}
    too_long = 0
    for chunk in sessions.encoded(tokenizer, texts_of(rows)):
        for row in chunk:
            columns["input_ids"].append(row.ids)
            columns["token_type_ids"].append(row.type_ids)
            columns["attention_mask"].append(row.attention_mask)
            too_long += len(row) > length or bool(row.overflowing)
    return Encoded(rows, columns, too_long)


@dataclass(frozen=True)
class Embedded:
    """Rows that the encoders have read."""

    ensemble: Ensemble
    examples: Examples  # with each encoder's last vectors
    types: Tokens | None  # which mark a pair's second text
    first_vectors: Array  # all three of the first encoder's
    # A regression's labels are `value * spread + mean`.
    spread: float
    mean: float

    @property
    def head_inputs(self) -> Array:
        return self.first_vectors[:, HEAD_INPUT]

    def below_top_layers(self) -> Examples:
        vectors = [self.first_vectors[:, LOWER], *self.examples.vectors[1:]]
        return replace(self.examples, vectors=vectors)


def embed(request: TrainingRequest, store: Store, blocks: Array, report: Report) -> Embedded:
    """Run the encoders on the labelled rows and on the classes' names.

    `blocks` has a number for each row that is wanted. Those are the first of the train, validation
    and test rows, in that order: training leaves the last ones out, and a review takes all.
    """
    spec = request.spec
    folder = store.folder(request.rows)
    splits = [folder / split for split in ("train", "validation", "test")]
    rows = pa.concat_tables(read_table(split) for split in splits if split.exists())[: len(blocks)]
    names = read_json(folder / NAMES_FILE)
    tokens = [*_arrays(rows["input_ids"]), *(np.array(ids, np.int32) for _, ids in names)]
    types = _arrays(rows["token_type_ids"]) if spec.is_pair else None

    length = tokenizer_settings(folder / "tokenizer")["model_max_length"]
    window_count = 1 if request.plan.stock_only else None
    ensemble = Ensemble(encoders_of(request.plan, spec, store), length, window_count)
    vectors = []
    for encoder, ids in ensemble.tokens(tokens):
        vectors.append(encoder.vectors(ids, types, partial(_report_texts, report, encoder)))
        encoder.unload()

    truth = np.array(rows["labels"].to_pylist(), np.int64 if spec.is_single_label else np.float32)
    spread = 1.0
    mean = 0.0
    if spec.labels:
        truth = np.concatenate([truth, _truth_of_names([label for label, _ in names], spec)])
    else:
        spread = float(truth.std(dtype=np.float64)) or 1.0
        mean = float(truth.mean(dtype=np.float64))
        truth = ((truth.astype(np.float64) - mean) / spread).astype(np.float32)

    last = [by_row[:, LAST].copy() for by_row in vectors]
    beside = pa.concat_tables(read_table(folder / name) for name in BESIDE_FILES.values())
    beside = beside[: len(blocks)]
    columns = None
    if spec.columns:
        values = np.array(beside["columns"].to_pylist())
        columns = np.pad(values, [(0, len(names)), (0, 0)], constant_values=np.nan)
    balance = _class_balance(request.plan)
    examples = Examples(
        spec, tokens, last, truth, blocks, balance, columns, _machine_labels(beside)
    )
    return Embedded(ensemble, examples, types, vectors[0], spread, mean)


def _machine_labels(beside: pa.Table) -> MachineLabels | None:
    is_only_label = np.asarray(beside["by_machine"])
    if not is_only_label.any():
        return None
    return MachineLabels(np.asarray(beside["machine"]), is_only_label, np.asarray(beside["picked"]))


def encoders_of(plan: Plan, spec: Spec, store: Store) -> list[Encoder]:
    device = _device(plan.settings.device)
    save_seconds = plan.settings.checkpoint_seconds
    rows_at_once = plan.settings.micro_batch_size or BATCH_ROWS
    # A stock checkpoint answers in fp32, so it must learn in fp32 if it is all of the model.
    exact = plan.stock_only or plan.settings.precision == "fp32"
    encoders = [
        Encoder.of(store, base, spec.is_pair, plan.trust_remote_code, exact)
        for base in plan.encoders
    ]
    return [
        replace(encoder, device=device, save_seconds=save_seconds, rows_at_once=rows_at_once)
        for encoder in encoders
    ]


def _device(asked: str) -> str:
    """Where the encoders run. Torch is asked only on a machine that may have a GPU."""
    may_have_gpu = any(map(shutil.which, ("nvidia-smi", "rocm-smi")))
    if asked == "cpu" or (asked == "auto" and not may_have_gpu):
        return "cpu"
    from finetide.models.transformer.hardware import choose_device

    return str(choose_device(asked))


def _class_balance(plan: Plan) -> float:
    """Macro-F1 counts every class alike, and is best about half way to an even prior."""
    if plan.settings.class_weights == "balanced":
        return 1.0
    return 0.0 if plan.metric in ("accuracy", "micro_f1") else 0.5


def _truth_of_names(labels: list[int], spec: Spec) -> Array:
    numbers = np.array(labels, np.int64)
    return numbers if spec.is_single_label else np.eye(len(spec.labels), dtype=np.float32)[numbers]


def _arrays(column: pa.ChunkedArray) -> list[Array]:
    return [cell.values.to_numpy() for cell in column]


def _report_texts(report: Report, encoder: Encoder, done: int, total: int) -> None:
    report(Update("Text", done, total, f"read by {encoder.base.checkpoint}"))
