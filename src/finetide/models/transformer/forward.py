"""A model's outputs, by the packed pass where that is shown to be right, else the stock pass."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetide.errors import UserError
from finetide.models import hub
from finetide.models.transformer import packed
from finetide.models.transformer.hardware import choose_device, is_out_of_memory
from finetide.models.transformer.loading import (
    clipped,
    in_chunks,
    load_model,
    load_tokenizer,
    token_limit,
)
from finetide.models.transformer.rows import Batch, Indexes, Rows, pad, send

BATCH_SIZE = 32  # rows, when no gradient is needed
GPU_TOKENS = 2**15  # a GPU takes about as long over a batch this large as over a small one
# Apple's GPU keeps a compiled graph for every shape it has met, so rows are padded to a few widths.
FEW_SHAPES = ("mps",)
NARROWEST = 16  # of those widths

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transformer:
    """A model of transformers with any head, and its tokenizer, ready to run.

    Where a method takes `wanted`, that is a mask of [rows, length] over the batch's tokens.
    """

    model: Any
    tokenizer: Any
    is_packed: bool  # whether the packed pass stands in for the model's own

    @cached_property
    def limit(self) -> int:
        """The most tokens that the model can take."""
        return token_limit(self.model.config.to_dict())

    @property
    def max_length(self) -> int:
        """The number of tokens at which a text is cut."""
        return int(min(self.tokenizer.model_max_length, self.limit))

    @property
    def batch_size(self) -> int:
        """How many rows go at once when no gradient is needed."""
        if self.model.device.type == "cpu":
            return BATCH_SIZE
        return max(GPU_TOKENS // self.max_length, BATCH_SIZE)

    def rows(self, *columns: Sequence[str]) -> Rows:
        """One or two columns of text, tokenized and cut as in training."""
        short_columns = [clipped(self.tokenizer, column, self.max_length) for column in columns]
        tokenized: dict[str, list[Any]] = defaultdict(list)
        for chunk in in_chunks(zip(*short_columns, strict=True)):
            chunk_columns = map(list, zip(*chunk, strict=True))
            encoding = self.tokenizer(*chunk_columns, truncation=True, max_length=self.max_length)
            for name, values in encoding.items():
                tokenized[name] += values
        return Rows(pa.table(tokenized), self.tokenizer)

    def logits(self, batch: Batch) -> Tensor:
        """A sequence classifier's outputs, [rows, labels]."""
        if self.is_packed:
            return self.head(self._packed_states(batch))
        logits: Tensor = self.model(**self._stock_inputs(batch)).logits
        return logits.float()

    @torch.no_grad()
    def all_logits(self, rows: Rows, batches: list[Indexes]) -> NDArray[np.float32]:
        """Logits in the rows' own order, with zeros for rows that are in none of the batches.

        A batch that does not fit in memory is halved.
        """
        waiting = deque(batches)
        done = []
        outputs = []
        while waiting:
            indexes = waiting.popleft()
            try:
                outputs.append(self.logits(rows.batch(indexes)))
            except (RuntimeError, MemoryError) as error:
                if len(indexes) == 1 or not is_out_of_memory(error):
                    raise
                waiting.extendleft(reversed(np.array_split(indexes, 2)))
            else:
                done.append(indexes)

        logits = np.zeros((len(rows), self.model.config.num_labels), dtype=np.float32)
        if done:  # only now is a GPU waited for
            logits[np.concatenate(done)] = torch.cat(outputs).cpu().numpy()
        return logits

    def token_logits(self, batch: Batch, wanted: Tensor) -> Tensor:
        """A masked language model's outputs at the wanted positions, [positions, vocabulary]."""
        if self.is_packed:
            return self.head(self._packed_states(batch, wanted))
        return self._stock_token_logits(batch, wanted).float()

    def head(self, states: Tensor) -> Tensor:
        """A packed model's outputs from last hidden states: first tokens, or masked ones."""
        model = self.model
        is_bert = model.config.model_type == "bert"
        if not hasattr(model, "classifier"):
            token_head = model.cls if is_bert else model.lm_head
            logits: Tensor = token_head(states)
        elif is_bert:
            pooled = model.bert.pooler(states[:, None])  # as rows of one token
            logits = model.classifier(model.dropout(pooled))
        else:
            logits = model.classifier(states[:, None])
        return logits.float()

    def hidden_states(self, batch: Batch, wanted: Tensor) -> Tensor:
        """Last hidden states at the wanted positions, [positions, hidden]."""
        if self.is_packed:
            return self._packed_states(batch, wanted).float()
        return self._stock_states(batch, wanted).float()

    def states_by_row(self, batch: Batch, pooling: str) -> Sequence[Tensor]:
        """Each row's last hidden states: of its `first` token, or else of all its real ones."""
        wanted = batch["attention_mask"].bool()
        if pooling == "first":  # the padding may be on the left
            wanted = wanted & (wanted.cumsum(1) == 1)
        states: Sequence[Tensor] = self.hidden_states(batch, wanted).split(wanted.sum(1).tolist())
        return states

    @torch.no_grad()
    def pooled(self, rows: Rows, batches: Iterable[Indexes], pooling: str) -> Tensor:
        """Each row's `first` or `mean` hidden state, in the order of the batches."""
        vectors = []
        for indexes in batches:
            by_row = self.states_by_row(rows.batch(indexes), pooling)
            vectors += [states.mean(0) for states in by_row]
        return torch.stack(vectors)

    def _packed_states(self, batch: Batch, wanted: Tensor | None = None) -> Tensor:
        device = self.model.device.type
        if device in FEW_SHAPES:  # packing would give nearly every batch a shape of its own
            return self._stock_states(batch, wanted)
        return packed.encode(self.model.base_model, batch, wanted, fused=device != "cpu")

    def _stock_states(self, batch: Batch, wanted: Tensor | None) -> Tensor:
        states: Tensor = self.model.base_model(**self._stock_inputs(batch)).last_hidden_state
        if wanted is None:
            return states[:, 0]
        return states.flatten(0, 1)[self._flat_indexes(wanted)]

    def _stock_token_logits(self, batch: Batch, wanted: Tensor) -> Tensor:
        """The output layer is as wide as the vocabulary, so it gets only the wanted tokens."""
        indexes = self._flat_indexes(wanted)

        def keep_wanted(layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0].flatten(0, 1)[indexes]

        with self.model.get_output_embeddings().register_forward_pre_hook(keep_wanted):
            logits: Tensor = self.model(**self._stock_inputs(batch)).logits
        # A few models use their output layer's weights without calling it.
        return logits if logits.dim() == 2 else logits.flatten(0, 1)[indexes]

    def _stock_inputs(self, batch: Batch) -> Batch:
        padding_values = {"input_ids": self.tokenizer.pad_token_id or 0}
        return {
            name: send(self._widened(values, padding_values.get(name, 0)), self.model.device)
            for name, values in batch.items()
            if name != "labels"
        }

    def _flat_indexes(self, wanted: Tensor) -> Tensor:
        """Where the wanted tokens lie in the stock pass's flattened outputs."""
        indexes = self._widened(wanted, 0).flatten().nonzero()[:, 0]
        return send(indexes, self.model.device)

    def _widened(self, values: Tensor, padding_value: int) -> Tensor:
        """Padded further to a power of two, if the device is one that needs few shapes."""
        if self.model.device.type not in FEW_SHAPES:
            return values
        width = values.shape[1]
        power_of_two = 2 ** (width - 1).bit_length()
        extra = min(max(power_of_two, NARROWEST), self.limit) - width
        sides = (0, extra) if self.tokenizer.padding_side == "right" else (extra, 0)
        return torch.nn.functional.pad(values, sides, value=padding_value)


def load_transformer(
    folder: Path, head: str, device: str = "auto", trust_remote_code: bool = False
) -> Transformer:
    """A checkpoint to use as it is, so its head must have been trained."""
    file_names = [path.name for path in folder.iterdir()]
    hub.needed_files(file_names, str(folder), weights=True, code=False)
    model, missing = load_model(folder, head, trust_remote_code=trust_remote_code)
    if missing and head != "encoder":  # its answers would be random
        command = "run" if head == "classifier" else "pretrain"
        raise UserError(
            f"The model is not a trained {head}. Choose one that is, "
            f"or train it by giving it as --model to `finetide {command} SOURCE`."
        )

    model = model.to(choose_device(device))
    transformer, _ = fastest(model, load_tokenizer(folder, trust_remote_code))
    return transformer


def fastest(model: Any, tokenizer: Any) -> tuple[Transformer, str | None]:
    """The model with its fastest right pass, and the reason if that is not the packed one.

    It leaves the model with dropout off.
    """
    model.eval()
    stock = Transformer(model, tokenizer, is_packed=False)
    if model.config.model_type not in packed.FAMILIES or tokenizer.padding_side != "right":
        return stock, f"there is no faster one for {model.config.model_type} models"

    fast = replace(stock, is_packed=True)
    if _agree(fast, stock, _probe_batch(model, tokenizer)):
        return fast, None
    return stock, "the faster one did not match it on this model"


def _probe_batch(model: Any, tokenizer: Any) -> Batch:
    """Rows that are out of order, padded, and in part equally long."""
    rows = [torch.arange(5, 5 + length) for length in (7, 3, 8, 3)]
    ids = pad(rows, tokenizer.pad_token_id or 0)
    return {
        "input_ids": ids,
        "token_type_ids": ids % model.config.type_vocab_size,
        "attention_mask": pad([torch.ones(len(row)) for row in rows], 0),
    }


def _agree(fast: Transformer, stock: Transformer, batch: Batch) -> bool:
    try:
        actual = _all_outputs(fast, batch)
        expected = _all_outputs(stock, batch)
        return torch.allclose(actual, expected, rtol=1e-3, atol=1e-3)
    except (AttributeError, TypeError, RuntimeError):  # the modules are not the ones it knows
        log.debug("The packed pass failed.", exc_info=True)
        return False


@torch.no_grad()
def _all_outputs(transformer: Transformer, batch: Batch) -> Tensor:
    """Hidden states and logits, flat. A new head's logits alone are too small to show a fault."""
    is_real = batch["attention_mask"].bool()
    outputs = [transformer.hidden_states(batch, is_real)]
    architecture = type(transformer.model).__name__
    if architecture.endswith("ForSequenceClassification"):
        outputs.append(transformer.logits(batch))
    elif architecture.endswith("ForMaskedLM"):
        outputs.append(transformer.token_logits(batch, is_real))
    return torch.cat([output.flatten() for output in outputs])


def pooled_states(transformer: Transformer, texts: list[list[str]]) -> NDArray[Any]:
    """What a bare encoder makes of each row: a text's mean, or a pair's first token."""
    rows = transformer.rows(*texts)
    batches = rows.by_length(transformer.batch_size)
    pooling = "mean" if len(texts) == 1 else "first"
    states = transformer.pooled(rows, batches, pooling).cpu().numpy()
    return np.asarray(states[np.concatenate(batches).argsort()])
