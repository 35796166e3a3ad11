"""What a masked language model makes of a text: its likelihood, and what fills a gap."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from finetide.errors import UserError
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.memory import reusing_memory
from finetide.models.transformer.rows import pad
from finetide.models.transformer.threads import sharing_cores
from finetide.system.text import shorten

_TOKENS_AT_ONCE = 4096


@torch.no_grad()
def pseudo_log_likelihoods(
    encoder: Transformer, texts: list[str], within_word: bool = False
) -> list[dict[str, Any]]:
    """Each token's log-probability while it is masked, and their sum.

    `within_word` masks the word's later pieces too, which would otherwise give it away.
    """
    tokenizer = encoder.tokenizer
    encoded = _encode(encoder, texts)
    results: list[dict[str, Any]] = [{"score": 0.0, "tokens": []} for _ in texts]

    def copies() -> Iterator[tuple[int, Tensor, int]]:
        for row in sorted(range(len(texts)), key=lambda row: -len(encoded["input_ids"][row])):
            eligible = [not special for special in encoded["special_tokens_mask"][row]]
            places = [place for place, yes in enumerate(eligible) if yes]
            words = [encoded.word_ids(row)[p] for p in places] if within_word else places
            for index, place in enumerate(places):
                hidden = [n for n in range(index, len(places)) if words[n] == words[index]]
                ids = encoded["input_ids"][row]
                yield row, mask_at_indexes(ids, eligible, hidden, tokenizer.mask_token_id), place

    with reusing_memory(), sharing_cores():
        for first in (waiting := copies()):
            batch = [first, *islice(waiting, _TOKENS_AT_ONCE // len(first[1]))]
            rows, sequences, places = zip(*batch, strict=True)
            ids = [
                encoded["input_ids"][row][place] for row, place in zip(rows, places, strict=True)
            ]
            wanted = torch.arange(len(first[1])) == torch.tensor(places)[:, None]
            scores = _logits(encoder, sequences, wanted).log_softmax(-1)[range(len(ids)), ids]
            for row, id_, score in zip(rows, ids, scores.tolist(), strict=True):
                results[row]["score"] += score
                results[row]["tokens"].append(
                    {"token": tokenizer.convert_ids_to_tokens(id_), "score": score}
                )
    return results


@torch.no_grad()
def fill_mask(encoder: Transformer, text: str, top: int) -> list[dict[str, Any]]:
    """The best candidates for each mask in a text, mask by mask."""
    tokenizer = encoder.tokenizer
    text = re.sub(r"\[MASK\]|<mask>", tokenizer.mask_token, text)
    ids = torch.tensor(_encode(encoder, [text])["input_ids"])
    wanted = ids == tokenizer.mask_token_id
    if not wanted.any():
        raise UserError("The text has no gap to fill. Write [MASK] where a word should go.")
    best = _logits(encoder, list(ids), wanted).softmax(-1).topk(min(top, len(tokenizer)))
    return [
        {"mask": mask, "token": tokenizer.decode(id_).strip(), "score": score}
        for mask in range(len(best.values))
        for score, id_ in zip(best.values[mask].tolist(), best.indices[mask].tolist(), strict=True)
    ]


def _encode(encoder: Transformer, texts: list[str]) -> Any:
    encoded = encoder.tokenizer(texts, return_special_tokens_mask=True)
    for text, ids in zip(texts, encoded["input_ids"], strict=True):
        if len(ids) > encoder.limit:  # cutting it would give the score of another text
            raise UserError(
                f"{shorten(text, 40)!r} has {len(ids):,} tokens, and the model takes "
                f"{encoder.limit:,}. Split it into shorter texts."
            )
    return encoded


def _logits(encoder: Transformer, sequences: Any, wanted: Tensor) -> Tensor:
    batch = {
        "input_ids": pad(sequences, encoder.tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(ids) for ids in sequences], 0),
    }
    return encoder.token_logits(batch, wanted)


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
    allowed = torch.as_tensor(eligible, dtype=torch.bool, device=masked.device)
    if allowed.shape != masked.shape:
        raise ValueError(
            f"eligible has shape {list(allowed.shape)}, but ids have shape {list(masked.shape)}"
        )
    places = allowed.flatten().nonzero()[:, 0]
    chosen = torch.as_tensor(indexes, dtype=torch.long, device=masked.device)
    if ((chosen < 0) | (chosen >= len(places))).any():
        raise IndexError(f"{chosen.tolist()} is not within the {len(places)} eligible tokens")
    masked.view(-1)[places[chosen]] = mask_id
    return masked


def score_table(results: list[dict[str, Any]]) -> pa.Table:
    token = pa.struct({"token": pa.string(), "score": pa.float64()})
    return pa.Table.from_pylist(
        results, pa.schema({"score": pa.float64(), "tokens": pa.list_(token)})
    )
