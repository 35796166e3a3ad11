"""Loading a checkpoint's tokenizer, and how long its inputs may be."""

from pathlib import Path
from typing import Any

from finetide.errors import UserError
from finetide.files import read_json

# These number their positions from the padding id, so the first two are never used.
_ROBERTA_LIKE = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")


def load_tokenizer(folder: Path | str, trust_remote_code: bool = False) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (ValueError, OSError, ImportError, TypeError) as error:
        raise unloadable("tokenizer", error) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes up an empty one
        raise UserError("The model has no tokenizer files. Save its tokenizer into its folder.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def unloadable(part: str, error: Exception) -> UserError:
    if "trust_remote_code" in str(error):
        return UserError(
            "The model needs its own Python code to be run. If you trust its authors, "
            "add --set model.trust_remote_code=true."
        )
    return UserError(
        f"The checkpoint cannot be loaded as a {part}: {str(error).strip().splitlines()[0]} "
        "Check its files, or choose an encoder such as BERT, DistilBERT, RoBERTa or ModernBERT."
    )


def model_limit(folder: Path) -> int:
    """The most tokens that a model can take."""
    config = read_json(folder / "config.json")
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 512
    return int(positions) - (2 if config.get("model_type") in _ROBERTA_LIKE else 0)
