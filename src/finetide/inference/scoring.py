"""What a masked language model makes of a text: its likelihood, and what fills a gap."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from finetide.errors import UserError
from finetide.inference.loading import Loaded
from finetide.text import shorten
from finetide.training.allocator import reusing_memory
from finetide.training.batches import pad
from finetide.training.masking import mask_at_indexes

_TOKENS_AT_ONCE = 4096


@torch.no_grad()
def pseudo_log_likelihoods(
    loaded: Loaded, texts: list[str], within_word: bool = False
) -> list[dict[str, Any]]:
    """Each token's log-probability while it is masked, and their sum.

    `within_word` masks the word's later pieces too, which would otherwise give it away.
    """
    tokenizer = loaded.tokenizer
    encoded = _encode(loaded, texts)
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

    with reusing_memory():
        for first in (waiting := copies()):
            batch = [first, *islice(waiting, _TOKENS_AT_ONCE // len(first[1]))]
            rows, sequences, places = zip(*batch, strict=True)
            ids = [
                encoded["input_ids"][row][place] for row, place in zip(rows, places, strict=True)
            ]
            wanted = torch.arange(len(first[1])) == torch.tensor(places)[:, None]
            scores = _logits(loaded, sequences, wanted).log_softmax(-1)[range(len(ids)), ids]
            for row, id_, score in zip(rows, ids, scores.tolist(), strict=True):
                results[row]["score"] += score
                results[row]["tokens"].append(
                    {"token": tokenizer.convert_ids_to_tokens(id_), "score": score}
                )
    return results


@torch.no_grad()
def fill_mask(loaded: Loaded, text: str, top: int) -> list[dict[str, Any]]:
    """The best candidates for each mask in a text, mask by mask."""
    tokenizer = loaded.tokenizer
    text = re.sub(r"\[MASK\]|<mask>", tokenizer.mask_token, text)
    ids = torch.tensor(_encode(loaded, [text])["input_ids"])
    wanted = ids == tokenizer.mask_token_id
    if not wanted.any():
        raise UserError("The text has no gap to fill. Write [MASK] where a word should go.")
    best = _logits(loaded, list(ids), wanted).softmax(-1).topk(min(top, len(tokenizer)))
    return [
        {"mask": mask, "token": tokenizer.decode(id_).strip(), "score": score}
        for mask in range(len(best.values))
        for score, id_ in zip(best.values[mask].tolist(), best.indices[mask].tolist(), strict=True)
    ]


def _encode(loaded: Loaded, texts: list[str]) -> Any:
    encoded = loaded.tokenizer(texts, return_special_tokens_mask=True)
    for text, ids in zip(texts, encoded["input_ids"], strict=True):
        if len(ids) > loaded.limit:  # cutting it would give the score of another text
            raise UserError(
                f"{shorten(text, 40)!r} has {len(ids):,} tokens, and the model takes "
                f"{loaded.limit:,}. Split it into shorter texts."
            )
    return encoded


def _logits(loaded: Loaded, sequences: Any, wanted: Tensor) -> Tensor:
    batch = {
        "input_ids": pad(sequences, loaded.tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(ids) for ids in sequences], 0),
    }
    return loaded.forward.token_logits(batch, wanted)
