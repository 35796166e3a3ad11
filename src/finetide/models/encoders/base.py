"""A base model in the store, and what its authors declare about how to use it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers

from finetide.errors import UserError
from finetide.models.encoders.tokens import TOKENIZER_SETTINGS, tokenizer_settings
from finetide.models.hub import POOLING_FILE, is_weights
from finetide.models.sessions import TOKENIZER_FILE
from finetide.spec import SPEC_FILE
from finetide.store.store import Ref
from finetide.system.files import read_json, write_json

MODULES_FILE = "modules.json"  # a sentence encoder's parts, and their folders
PROMPTS_FILE = "config_sentence_transformers.json"
KNOWN_POOLINGS = ("mean", "first")
POOLINGS = {"cls": "first", "cls_token": "first", "mean": "mean", "mean_tokens": "mean"}
# The e5 models declare their prefix only in the prose of their cards.
E5_NAME = re.compile(r"(^|[/-])e5-(small|base|large)(-v2|-unsupervised)?$")
E5_PREFIX = "query: "


@dataclass(frozen=True)
class Base(Ref):
    """A base model's files in the store, and where they came from."""

    checkpoint: str = ""  # a hub id, a folder, or NAME@VERSION
    revision: str = ""  # the hub's commit, else the digest of the files
    is_registered: bool = False
    pooling: str | None = None  # such as `mean` or `first`, if it is a sentence encoder
    has_learned_labels: bool = False  # whether finetide trained it as a classifier

    @property
    def obstacle_to_a_ridge(self) -> str | None:
        """Why its frozen vectors cannot be learned from, as the end of a sentence about it."""
        if self.has_learned_labels:
            return "has learned labels, which would flatter a ridge's left-out scores"
        if self.pooling not in (None, *KNOWN_POOLINGS):
            return f"pools its tokens by {self.pooling}, which a ridge does not do"
        return None

    def pooling_for(self, is_pair: bool) -> str:
        """The pooling that it declares, or else the usual one for such rows."""
        return self.pooling or ("first" if is_pair else "mean")

    def digest_without_weights(self) -> str:
        names = [name for name in self.files if not is_weights(name)]
        return self.digest(*(name.split("/")[0] for name in names))


def declared_pooling(folder: Path) -> str | None:
    """How a sentence encoder sums a text up, for `embed`. Other models declare nothing."""
    file = pooling_file(folder)
    if not file:
        return None
    if not file.exists():
        raise UserError(
            f"The model lacks its {file.relative_to(folder)}, which says how it sums a text up. "
            "Download it again, or give --pooling."
        )
    pooling = pooling_in(file)
    if pooling not in KNOWN_POOLINGS:
        raise UserError(
            f"The model pools its tokens by {pooling}, which `embed` does not do. "
            "Give --pooling all, and pool its vectors yourself."
        )
    return pooling


def pooling_file(folder: Path) -> Path | None:
    """Where a sentence encoder says that its pooling is declared."""
    modules = read_json(folder / MODULES_FILE) if (folder / MODULES_FILE).exists() else []
    for module in modules:
        if module["type"].endswith(".Pooling"):
            return folder / str(module["path"]) / "config.json"
    return folder / POOLING_FILE if (folder / POOLING_FILE).exists() else None


def pooling_in(file: Path) -> str:
    """One of the known poolings, or else the declared ones in words."""
    modes = " and ".join(_pooling_modes(read_json(file))) or "no known mode"
    return POOLINGS.get(modes, modes)


def _pooling_modes(settings: dict[str, Any]) -> list[str]:
    """sentence-transformers has written them by name, and as one switch for each."""
    named = settings.get("pooling_mode")
    if named:
        return [named] if isinstance(named, str) else list(named)
    switch = "pooling_mode_"
    return [key.removeprefix(switch) for key, is_on in settings.items() if is_on and switch in key]


def declared_prefix(folder: Path, checkpoint: str) -> str:
    """The words that an encoder expects before a text that is to be classified."""
    if (folder / SPEC_FILE).exists():  # finetide saved it, with any prefix in its tokenizer
        return ""
    settings = read_json(folder / PROMPTS_FILE) if (folder / PROMPTS_FILE).exists() else {}
    prompts = {name.lower(): words for name, words in (settings.get("prompts") or {}).items()}
    default = str(settings.get("default_prompt_name")).lower()
    for name in ("classification", default, "query"):
        if prompts.get(name):
            return str(prompts[name])
    return E5_PREFIX if E5_NAME.search(checkpoint) else ""


def add_prefix(folder: Path, tokenizer: Tokenizer, prefix: str) -> None:
    """Save a tokenizer that puts the prefix before each text.

    Every trainer then reads it, and so does each stock tool that is given the trained model.
    """
    steps = [normalizers.Prepend(prefix)]
    if tokenizer.normalizer:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.no_truncation()
    tokenizer.save(str(folder / TOKENIZER_FILE))

    # A family's own class would build its normalizer anew, without the prefix.
    settings = tokenizer_settings(folder)
    if str(settings.get("tokenizer_class")).startswith("BertTokenizer"):
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    write_json(folder / TOKENIZER_SETTINGS, settings)
