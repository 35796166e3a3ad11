"""Loading a checkpoint's model and tokenizer, and giving them no more text than they can take.

torch and transformers are imported on first use.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from finetide.errors import UserError

# The class of transformers that loads a model with each head.
HEADS = {
    "classifier": "AutoModelForSequenceClassification",
    "masked language model": "AutoModelForMaskedLM",
    "encoder": "AutoModel",
}
# These number their positions from the padding id, so the first two are never used.
_ROBERTA_LIKE = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")

# One call of a tokenizer gets about this much at most, which bounds its memory.
CHUNK_ROWS = 2048
CHUNK_CHARACTERS = 1_000_000
CLIP_MARGIN = 128  # tokens, so that the word that is cut through lies beyond those that are read
CHARACTERS_A_TOKEN = 8  # more than nearly any text has


def load_model(
    folder: Path, head: str, random_init: bool = False, trust_remote_code: bool = False
) -> tuple[Any, set[str]]:
    """The model in fp32, and the names of the weights that the checkpoint did not have."""
    import torch
    import transformers
    from safetensors import SafetensorError

    transformers.utils.logging.disable_progress_bar()
    model_class = getattr(transformers, HEADS[head])
    options = {"dtype": torch.float32, "trust_remote_code": trust_remote_code}
    try:
        if random_init:
            config = transformers.AutoConfig.from_pretrained(
                folder, trust_remote_code=trust_remote_code
            )
            model = model_class.from_config(config, **options)
            return model, set(model.state_dict())
        model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    except (ValueError, OSError, SafetensorError) as error:
        raise _loading_error(head, error) from error

    missing = set(report["missing_keys"])
    _require_encoder(model, missing, unexpected=sorted(report["unexpected_keys"]))
    return model, missing


def _require_encoder(model: Any, missing: set[str], unexpected: list[str]) -> None:
    """transformers fills in whatever it does not find with random numbers."""
    in_encoder = {id(parameter) for parameter in model.base_model.parameters()}
    needed = [
        name
        for name, parameter in model.named_parameters()
        if id(parameter) in in_encoder and "pooler" not in name
    ]
    lacking = [name for name in needed if name in missing]
    if not lacking:
        return

    instead = f", and has names such as '{unexpected[0]}' instead" if unexpected else ""
    raise UserError(
        f"The checkpoint lacks {len(lacking)} of its encoder's {len(needed)} weights, such as "
        f"'{lacking[0]}'{instead}. Save it again with `save_pretrained`, without any wrapper "
        "such as DataParallel, or set model.init=random to train from nothing."
    )


def load_tokenizer(folder: Path | str, trust_remote_code: bool = False) -> Any:
    """The checkpoint's tokenizer, with a token to pad with."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (ValueError, OSError, ImportError, TypeError) as error:
        raise _loading_error("tokenizer", error) from error

    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes up an empty one
        raise UserError("The model has no tokenizer files. Save its tokenizer into its folder.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _loading_error(part: str, error: Exception) -> UserError:
    if "trust_remote_code" in str(error):  # transformers has no class for this error
        return UserError(
            "The model needs its own Python code to be run. If you trust its authors, "
            "add --set model.trust_remote_code=true."
        )
    cause = str(error).strip().splitlines()[0]
    return UserError(
        f"The checkpoint cannot be loaded as a {part}: {cause} "
        "Check its files, or choose an encoder such as BERT, DistilBERT, RoBERTa or ModernBERT."
    )


def if_present(device: str) -> str:
    """The training's device if this machine has it, or `auto`: scoring may run on another."""
    if device in ("auto", "cpu"):  # settled without torch, which the model may not need
        return device
    from finetide.models.transformer.hardware import choose_device

    try:
        return str(choose_device(device))
    except UserError:
        return "auto"


def token_limit(config: dict[str, Any]) -> int:
    """The most tokens that a model with this config can take."""
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 512
    unused = 2 if config.get("model_type") in _ROBERTA_LIKE else 0
    return int(positions) - unused


def checked_limit(config: dict[str, Any], max_length: object, checkpoint: str) -> int:
    """The model's token limit, which the user's `max_length` must not exceed."""
    limit = token_limit(config)
    if isinstance(max_length, int) and max_length > limit:
        raise UserError(
            f"tokenize.max_length is {max_length}, but {checkpoint} takes at most "
            f"{limit} tokens. Lower it, or set it to null for the model's limit."
        )
    return limit


def clipped(tokenizer: Any, texts: Iterable[str], tokens: int) -> list[str]:
    """Each text after `clip`, for a tokenizer of transformers."""

    def count_tokens(text: str) -> int:
        return len(tokenizer(text, verbose=False)["input_ids"])

    return [clip(text, tokens, count_tokens, tokenizer.truncation_side) for text in texts]


def clip(text: str, tokens: int, count_tokens: Callable[[str], int], side: str) -> str:
    """A part of a text that, cut to so many tokens on `side`, gives the same as the whole.

    A tokenizer reads all of a text before it cuts, which is costly for a very long one.
    """
    enough_tokens = tokens + CLIP_MARGIN
    first_guess = CHARACTERS_A_TOKEN * enough_tokens
    if len(text) <= first_guess:
        return text

    def part(characters: int) -> str:
        return text[:characters] if side == "right" else text[-characters:]

    too_short = 0
    length = first_guess
    count = count_tokens(part(length))
    while count <= enough_tokens and length < len(text):
        too_short = length
        length *= 2
        count = count_tokens(part(length))

    # After a long gap, doubling may take in far too many tokens, which a pair pays for squared.
    # Bisection leaves no more than the first guess could have had, at one for each character.
    while count > first_guess and length - too_short > first_guess:
        middle = (too_short + length) // 2
        middle_count = count_tokens(part(middle))
        if middle_count > enough_tokens:
            length = middle
            count = middle_count
        else:
            too_short = middle
    return part(length)


def in_chunks(rows: Iterable[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    """Rows of one or two texts, as many at a time as a tokenizer takes in bounded memory."""
    chunk = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += sum(map(len, row))
        if len(row) == 2:  # a tokenizer keeps each cut-off piece of one with each of the other
            characters += len(row[0]) * len(row[1]) // 32
        if len(chunk) == CHUNK_ROWS or characters > CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            characters = 0
    if chunk:
        yield chunk
