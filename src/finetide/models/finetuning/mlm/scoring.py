"""What a masked language model makes of a text: its likelihood, and what fills a gap."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from finetide.errors import UserError
from finetide.models.transformer.cpu import reusing_memory, sharing_cores
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.rows import pad
from finetide.system.text import shorten

BATCH_TOKENS = 4096  # about so many go through the model at once
GAP = re.compile(r"\[MASK\]|<mask>")  # either spelling will do, whatever the model's own is


@dataclass(frozen=True)
class _MaskedCopy:
    """A copy of a text in which one token is hidden, to be scored."""

    row: int
    ids: Tensor
    position: int
    hidden_id: int


@torch.no_grad()
def pseudo_log_likelihoods(
    transformer: Transformer, texts: list[str], within_word: bool = False
) -> list[dict[str, Any]]:
    """For each text, its tokens' log-probabilities while each is masked, and their sum.

        score = sum over t of log P(token t | the text with token t masked)

    (Salazar et al., "Masked Language Model Scoring", 2020). `within_word` masks the word's later
    pieces too, which would otherwise give it away (Kauf and Ivanova, "A Better Way to Do Masked
    Language Model Scoring", 2023).
    """
    tokenizer = transformer.tokenizer
    encoding = _tokenize_whole(transformer, texts)
    copies = _masked_copies(encoding, tokenizer.mask_token_id, within_word=within_word)

    results: list[dict[str, Any]] = [{"score": 0.0, "tokens": []} for _ in texts]
    with reusing_memory(), sharing_cores():
        for batch in _in_batches(copies):
            for copy, score in zip(batch, _log_probabilities(transformer, batch), strict=True):
                token = tokenizer.convert_ids_to_tokens(copy.hidden_id)
                results[copy.row]["tokens"].append({"token": token, "score": score})
                results[copy.row]["score"] += score
    return results


def _masked_copies(encoding: Any, mask_id: int, *, within_word: bool) -> Iterator[_MaskedCopy]:
    """One copy for each ordinary token of each text, the longest text first."""
    ids_by_row = encoding["input_ids"]
    for row in sorted(range(len(ids_by_row)), key=lambda row: -len(ids_by_row[row])):
        ids = ids_by_row[row]
        eligible = [not is_special for is_special in encoding["special_tokens_mask"][row]]
        positions = [position for position in range(len(ids)) if eligible[position]]
        word_ids = encoding.word_ids(row) if within_word else range(len(ids))
        words = [word_ids[position] for position in positions]

        for index, position in enumerate(positions):
            later = range(index, len(positions))
            rest_of_word = [other for other in later if words[other] == words[index]]
            masked = mask_at_indexes(ids, eligible, rest_of_word, mask_id)
            yield _MaskedCopy(row, masked, position, ids[position])


def _in_batches(copies: Iterator[_MaskedCopy]) -> Iterator[list[_MaskedCopy]]:
    """The copies come longest first, so a batch's first one says how many more fit."""
    for longest in copies:
        yield [longest, *islice(copies, BATCH_TOKENS // len(longest.ids))]


def _log_probabilities(transformer: Transformer, batch: list[_MaskedCopy]) -> list[float]:
    """How likely the model finds each copy's hidden token."""
    positions = torch.tensor([copy.position for copy in batch])
    wanted = torch.arange(len(batch[0].ids)) == positions[:, None]
    logits = _logits(transformer, [copy.ids for copy in batch], wanted)
    hidden_ids = [copy.hidden_id for copy in batch]
    return logits.log_softmax(-1)[range(len(batch)), hidden_ids].tolist()


def score_table(results: list[dict[str, Any]]) -> pa.Table:
    """The results of `pseudo_log_likelihoods`, as columns."""
    token = pa.struct({"token": pa.string(), "score": pa.float64()})
    schema = pa.schema({"score": pa.float64(), "tokens": pa.list_(token)})
    return pa.Table.from_pylist(results, schema)


@torch.no_grad()
def fill_mask(transformer: Transformer, text: str, top: int) -> list[dict[str, Any]]:
    """The `top` likeliest tokens for each mask in a text, mask by mask."""
    tokenizer = transformer.tokenizer
    text = GAP.sub(tokenizer.mask_token, text)
    ids = torch.tensor(_tokenize_whole(transformer, [text])["input_ids"])
    is_gap = ids == tokenizer.mask_token_id
    if not is_gap.any():
        raise UserError("The text has no gap to fill. Write [MASK] where a word should go.")

    probabilities = _logits(transformer, list(ids), is_gap).softmax(-1)
    candidates = []
    for mask, by_token in enumerate(probabilities):
        best = by_token.topk(min(top, len(tokenizer)))
        for token_id, score in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            token = tokenizer.decode(token_id).strip()
            candidates.append({"mask": mask, "token": token, "score": score})
    return candidates


def _tokenize_whole(transformer: Transformer, texts: list[str]) -> Any:
    """A text that is too long is refused, as cutting it would give the score of another text."""
    encoding = transformer.tokenizer(texts, return_special_tokens_mask=True)
    for text, ids in zip(texts, encoding["input_ids"], strict=True):
        if len(ids) > transformer.limit:
            raise UserError(
                f"{shorten(text, 40)!r} has {len(ids):,} tokens, and the model takes "
                f"{transformer.limit:,}. Split it into shorter texts."
            )
    return encoding


def _logits(transformer: Transformer, sequences: list[Tensor], wanted: Tensor) -> Tensor:
    batch = {
        "input_ids": pad(sequences, transformer.tokenizer.pad_token_id),
        "attention_mask": pad([torch.ones_like(ids) for ids in sequences], 0),
    }
    return transformer.token_logits(batch, wanted)


def mask_at_indexes(
    ids: Tensor | Sequence[int],
    eligible: Tensor | Sequence[bool],
    indexes: Tensor | Sequence[int],
    mask_id: int,
) -> Tensor:
    """A copy of `ids` with `mask_id` at `indexes`, which count only the eligible tokens, from 0.

    In a batch, the count runs on from row to row.
    """
    masked = torch.as_tensor(ids).clone(memory_format=torch.contiguous_format)
    is_eligible = torch.as_tensor(eligible, dtype=torch.bool, device=masked.device)
    if is_eligible.shape != masked.shape:
        raise ValueError(
            f"eligible has shape {list(is_eligible.shape)}, but ids have shape {list(masked.shape)}"
        )

    positions = is_eligible.flatten().nonzero()[:, 0]
    chosen = torch.as_tensor(indexes, dtype=torch.long, device=masked.device)
    if ((chosen < 0) | (chosen >= len(positions))).any():
        raise IndexError(f"{chosen.tolist()} is not within the {len(positions)} eligible tokens")

    masked.view(-1)[positions[chosen]] = mask_id
    return masked
