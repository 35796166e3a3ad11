"""A model's outputs, by the packed pass where that is shown to be right, else the stock pass."""

import logging
from collections import defaultdict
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
from finetide.models.transformer.hardware import choose_device
from finetide.models.transformer.loading import (
    clipped,
    in_chunks,
    load_model,
    load_tokenizer,
    token_limit,
)
from finetide.models.transformer.memory import is_out_of_memory
from finetide.models.transformer.rows import Batch, Indexes, Rows, pad, send

BATCH_SIZE, GPU_TOKENS = 32, 2**15  # when no gradient is needed
# Apple's GPU keeps a compiled graph for every shape it has met, so rows are padded to a few widths.
FEW_SHAPES = ("mps",)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transformer:
    """A transformer with any head, ready to run."""

    model: Any
    tokenizer: Any
    is_packed: bool

    @cached_property
    def limit(self) -> int:
        return token_limit(self.model.config.to_dict())

    @property
    def max_length(self) -> int:
        return int(min(self.tokenizer.model_max_length, self.limit))

    def rows(self, *columns: Sequence[str]) -> Rows:
        """One or two columns of text, cut as in training."""
        texts = (clipped(self.tokenizer, column, self.max_length) for column in columns)
        encoded: dict[str, list[Any]] = defaultdict(list)
        for chunk in in_chunks(zip(*texts, strict=True)):
            sides = map(list, zip(*chunk, strict=True))
            found = self.tokenizer(*sides, truncation=True, max_length=self.max_length)
            for name, values in found.items():
                encoded[name] += values
        return Rows(pa.table(encoded), self.tokenizer)

    @property
    def batch_size(self) -> int:
        """When no gradient is needed. A GPU takes about as long over a large batch as a small."""
        is_cpu = self.model.device.type == "cpu"
        return BATCH_SIZE if is_cpu else max(GPU_TOKENS // self.max_length, BATCH_SIZE)

    def logits(self, batch: Batch) -> Tensor:
        """A sequence classifier's outputs, [rows, labels]."""
        if self.is_packed:
            return self.head(self._encode(batch))
        logits: Tensor = self.model(**self._inputs(batch)).logits
        return logits.float()

    def token_logits(self, batch: Batch, wanted: Tensor) -> Tensor:
        """A masked language model's outputs at the wanted positions, [positions, vocabulary]."""
        if self.is_packed:
            return self.head(self._encode(batch, wanted))
        return self._stock_token_logits(batch, wanted).float()

    def head(self, states: Tensor) -> Tensor:
        """A packed model's outputs from last hidden states: first tokens, or masked ones."""
        model, is_bert = self.model, self.model.config.model_type == "bert"
        if not hasattr(model, "classifier"):
            logits: Tensor = (model.cls if is_bert else model.lm_head)(states)
        elif is_bert:
            logits = model.classifier(model.dropout(model.bert.pooler(states[:, None])))
        else:
            logits = model.classifier(states[:, None])
        return logits.float()

    def hidden_states(self, batch: Batch, wanted: Tensor) -> Tensor:
        """Last hidden states at the wanted positions, [positions, hidden]."""
        return (self._encode if self.is_packed else self._stock_states)(batch, wanted).float()

    @torch.no_grad()
    def pooled(self, rows: Rows, batches: Iterable[Indexes], pooling: str) -> Tensor:
        """Each row's `first` or `mean` hidden state, in the order of the batches."""
        by_row = (self.states_by_row(rows.batch(indexes), pooling) for indexes in batches)
        return torch.stack([tokens.mean(0) for states in by_row for tokens in states])

    def states_by_row(self, batch: Batch, pooling: str) -> Sequence[Tensor]:
        real = batch["attention_mask"].bool()
        wanted = real & (real.cumsum(1) == 1) if pooling == "first" else real
        states: Sequence[Tensor] = self.hidden_states(batch, wanted).split(wanted.sum(1).tolist())
        return states

    @torch.no_grad()
    def all_logits(self, rows: Rows, batches: list[Indexes]) -> NDArray[np.float32]:
        """Logits in the rows' own order, with zeros for rows that are in none of the batches."""
        logits = np.zeros((len(rows), self.model.config.num_labels), dtype=np.float32)
        waiting, done = list(reversed(batches)), []
        while waiting:
            indexes = waiting.pop()
            try:
                done.append((indexes, self.logits(rows.batch(indexes))))
            except (RuntimeError, MemoryError) as error:
                if len(indexes) == 1 or not is_out_of_memory(error):
                    raise
                waiting += reversed(np.array_split(indexes, 2))
        if done:  # only now is a GPU waited for
            places, outputs = zip(*done, strict=True)
            logits[np.concatenate(places)] = torch.cat(outputs).cpu().numpy()
        return logits

    def _stock_token_logits(self, batch: Batch, wanted: Tensor) -> Tensor:
        places, output_layer = self._places(wanted), self.model.get_output_embeddings()
        with output_layer.register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[places]):
            logits: Tensor = self.model(**self._inputs(batch)).logits
        # A few models use their output layer's weights without calling it.
        return logits if logits.dim() == 2 else logits.flatten(0, 1)[places]

    def _encode(self, batch: Batch, wanted: Tensor | None = None) -> Tensor:
        if self.model.device.type not in FEW_SHAPES:
            fused = self.model.device.type != "cpu"
            return packed.encode(self.model.base_model, batch, wanted, fused)
        return self._stock_states(batch, wanted)

    def _stock_states(self, batch: Batch, wanted: Tensor | None) -> Tensor:
        states: Tensor = self.model.base_model(**self._inputs(batch)).last_hidden_state
        return states[:, 0] if wanted is None else states.flatten(0, 1)[self._places(wanted)]

    def _inputs(self, batch: Batch) -> Batch:
        fillers = {"input_ids": self.tokenizer.pad_token_id or 0}
        return {
            name: send(self._widened(values, fillers.get(name, 0)), self.model.device)
            for name, values in batch.items()
            if name != "labels"
        }

    def _places(self, wanted: Tensor) -> Tensor:
        return send(self._widened(wanted, 0).flatten().nonzero()[:, 0], self.model.device)

    def _widened(self, values: Tensor, filler: int) -> Tensor:
        if self.model.device.type not in FEW_SHAPES:
            return values
        width = values.shape[1]
        more = min(max(2 ** (width - 1).bit_length(), 16), self.limit) - width
        sides = (0, more) if self.tokenizer.padding_side == "right" else (more, 0)
        return torch.nn.functional.pad(values, sides, value=filler)


def load_transformer(
    folder: Path, head: str, device: str = "auto", trust_remote_code: bool = False
) -> Transformer:
    """A checkpoint to use as it is, so its head must have been trained."""
    hub.needed_files(
        (path.name for path in folder.iterdir()), str(folder), weights=True, code=False
    )
    model, missing = load_model(folder, head, trust_remote_code=trust_remote_code)
    if missing and head != "encoder":  # its answers would be random
        command = "run" if head == "classifier" else "pretrain"
        raise UserError(
            f"The model is not a trained {head}. Choose one that is, "
            f"or train it by giving it as --model to `finetide {command} SOURCE`."
        )
    return fastest(model.to(choose_device(device)), load_tokenizer(folder, trust_remote_code))[0]


def fastest(model: Any, tokenizer: Any) -> tuple[Transformer, str | None]:
    """The pass to use, and why it is not the packed one if it is not. Leaves dropout off."""
    model.eval()
    stock = Transformer(model, tokenizer, is_packed=False)
    if model.config.model_type not in packed.FAMILIES or tokenizer.padding_side != "right":
        return stock, f"there is no faster one for {model.config.model_type} models"
    fast, batch = replace(stock, is_packed=True), _probe(model, tokenizer)
    try:
        agree = torch.allclose(_outputs(fast, batch), _outputs(stock, batch), rtol=1e-3, atol=1e-3)
    except (AttributeError, TypeError, RuntimeError):  # the modules are not the ones it knows
        log.debug("The packed pass failed.", exc_info=True)
        agree = False
    return (fast, None) if agree else (stock, "the faster one did not match it on this model")


def _probe(model: Any, tokenizer: Any) -> Batch:
    rows = [torch.arange(5, 5 + length) for length in (7, 3, 8, 3)]
    ids = pad(rows, tokenizer.pad_token_id or 0)
    return {
        "input_ids": ids,
        "token_type_ids": ids % model.config.type_vocab_size,
        "attention_mask": pad([torch.ones(len(row)) for row in rows], 0),
    }


@torch.no_grad()
def _outputs(encoder: Transformer, batch: Batch) -> Tensor:
    # Hidden states too: a new head's logits are so small that they would hide a mismatch.
    real, kind = batch["attention_mask"].bool(), type(encoder.model).__name__
    outputs = [encoder.hidden_states(batch, real)]
    if kind.endswith("ForSequenceClassification"):
        outputs.append(encoder.logits(batch))
    elif kind.endswith("ForMaskedLM"):
        outputs.append(encoder.token_logits(batch, real))
    return torch.cat([output.flatten() for output in outputs])


def pooled_states(encoder: Transformer, texts: list[list[str]]) -> NDArray[Any]:
    """What a bare encoder makes of each row: a text's mean, or a pair's first token."""
    rows = encoder.rows(*texts)
    batches = rows.by_length(encoder.batch_size)
    states = encoder.pooled(rows, batches, "mean" if len(texts) == 1 else "first").cpu().numpy()
    return np.asarray(states[np.concatenate(batches).argsort()])
