"""Loading a checkpoint's model and tokenizer. The libraries are imported on first use."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from finetide.errors import UserError

# These number their positions from the padding id, so the first two are never used.
_ROBERTA_LIKE = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")
CHUNK_ROWS, CHUNK_CHARACTERS = 2048, 1_000_000
HEADS = {
    "classifier": "AutoModelForSequenceClassification",
    "masked language model": "AutoModelForMaskedLM",
    "encoder": "AutoModel",
}


def load_tokenizer(folder: Path | str, trust_remote_code: bool = False) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (ValueError, OSError, ImportError, TypeError) as error:
        raise _unloadable("tokenizer", error) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes up an empty one
        raise UserError("The model has no tokenizer files. Save its tokenizer into its folder.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def clipped(tokenizer: Any, texts: Iterable[str], tokens: int) -> list[str]:
    def count(text: str) -> int:
        return len(tokenizer(text, verbose=False)["input_ids"])

    return [clip(text, tokens, count, tokenizer.truncation_side) for text in texts]


def clip(text: str, tokens: int, count: Callable[[str], int], side: str) -> str:
    """As much of a text as gives more than so many tokens. A tokenizer reads all, then cuts."""
    wanted = tokens + 128  # so that the word that is cut through lies beyond them
    usual = 8 * wanted  # characters
    if len(text) <= usual:
        return text

    def part(width: int) -> str:
        return text[:width] if side == "right" else text[-width:]

    short, long = 0, usual
    while (found := count(part(long))) <= wanted and long < len(text):
        short, long = long, 2 * long
    # After a long gap, doubling may take in far too many tokens, which a pair pays for squared.
    while found > usual and long - short > usual:
        middle = (short + long) // 2
        if (fewer := count(part(middle))) > wanted:
            long, found = middle, fewer
        else:
            short = middle
    return part(long)


def in_chunks(rows: Iterable[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    """Rows of one or two texts, as many at a time as a tokenizer takes in bounded memory."""
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(map(len, row))
        if len(row) == 2:  # a tokenizer keeps each cut-off piece of one with each of the other
            size += len(row[0]) * len(row[1]) // 32
        if len(chunk) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _unloadable(part: str, error: Exception) -> UserError:
    if "trust_remote_code" in str(error):
        return UserError(
            "The model needs its own Python code to be run. If you trust its authors, "
            "add --set model.trust_remote_code=true."
        )
    return UserError(
        f"The checkpoint cannot be loaded as a {part}: {str(error).strip().splitlines()[0]} "
        "Check its files, or choose an encoder such as BERT, DistilBERT, RoBERTa or ModernBERT."
    )


def token_limit(config: dict[str, Any]) -> int:
    """The most tokens that a model with this config can take."""
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 512
    return int(positions) - (2 if config.get("model_type") in _ROBERTA_LIKE else 0)


def checked_limit(config: dict[str, Any], max_length: object, checkpoint: str) -> int:
    limit = token_limit(config)
    if isinstance(max_length, int) and max_length > limit:
        raise UserError(
            f"tokenize.max_length is {max_length}, but {checkpoint} takes at most "
            f"{limit} tokens. Lower it, or set it to null for the model's limit."
        )
    return limit


def load_model(
    folder: Path, head: str, random_init: bool = False, trust_remote_code: bool = False
) -> tuple[Any, set[str]]:
    """The model in fp32, and the names of the weights that the checkpoint did not have."""
    import torch
    import transformers
    from safetensors import SafetensorError

    transformers.utils.logging.disable_progress_bar()
    auto = getattr(transformers, HEADS[head])
    options = {"dtype": torch.float32, "trust_remote_code": trust_remote_code}
    try:
        if random_init:
            config = transformers.AutoConfig.from_pretrained(
                folder, trust_remote_code=trust_remote_code
            )
            model = auto.from_config(config, **options)
            return model, set(model.state_dict())
        model, report = auto.from_pretrained(folder, output_loading_info=True, **options)
    except (ValueError, OSError, SafetensorError) as error:
        raise _unloadable(head, error) from error
    _require_encoder(model, set(report["missing_keys"]), sorted(report["unexpected_keys"]))
    return model, set(report["missing_keys"])


def _require_encoder(model: Any, missing: set[str], unexpected: list[str]) -> None:
    """transformers fills in whatever it does not find with random numbers."""
    inner = {id(weights) for weights in model.base_model.parameters()}
    names = [n for n, w in model.named_parameters() if id(w) in inner and "pooler" not in n]
    if lost := [name for name in names if name in missing]:
        instead = f", and has names such as '{unexpected[0]}' instead" if unexpected else ""
        raise UserError(
            f"The checkpoint lacks {len(lost)} of its encoder's {len(names)} weights, such as "
            f"'{lost[0]}'{instead}. Save it again with `save_pretrained`, without any wrapper "
            "such as DataParallel, or set model.init=random to train from nothing."
        )


def if_present(device: str) -> str:
    """The device for training, if this machine has it: scoring may run on another."""
    if device in ("auto", "cpu"):  # and the model may need no torch
        return device
    from finetide.models.transformer.hardware import choose_device

    try:
        return str(choose_device(device))
    except UserError:
        return "auto"
