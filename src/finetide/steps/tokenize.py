"""The tokenize step: validated rows in, token ids and their tokenizer out."""

import shutil
from pathlib import Path

from finetide.config.sections import TokenizeConfig
from finetide.errors import UserError
from finetide.files import read_json, write_json
from finetide.spec import SPEC_FILE, SPLITS, Spec
from finetide.steps.base import Base
from finetide.store.step import Ref, Step
from finetide.store.store import Store
from finetide.tokenizer import load_tokenizer, model_limit

SUMMARY_FILE = "summary.json"


def tokenize(
    store: Store, validated: Ref, base: Base, config: TokenizeConfig, trust_remote_code: bool
) -> Step:
    def build(folder: Path) -> None:
        from finetide.data.tokens import tokenize_splits

        source, checkpoint = store.folder(validated), store.folder(base.ref)
        limit = model_limit(checkpoint)
        max_length = config.max_length or limit
        if max_length > limit:
            raise UserError(
                f"tokenize.max_length is {max_length}, but {base.checkpoint} takes at most "
                f"{limit} tokens. Lower it, or set it to null for the model's limit."
            )
        tokenizer = load_tokenizer(checkpoint, trust_remote_code)
        if not type(tokenizer).__module__.startswith("transformers."):
            raise UserError(
                f"{base.checkpoint} has a tokenizer class of its own, which MLflow cannot "
                "register. Choose a model with one of transformers' tokenizers."
            )
        if Spec.load(source).task == "mlm" and not (tokenizer.mask_token and tokenizer.is_fast):
            raise UserError(
                f"{base.checkpoint} has no fast tokenizer with a mask token. "
                "Pretrain a masked language model such as BERT or RoBERTa."
            )
        tokenizer.model_max_length = max_length  # so that every user of the model cuts alike
        tokenizer.save_pretrained(folder / "tokenizer")
        too_long = tokenize_splits(source, folder, tokenizer, max_length, config.padding == "fixed")
        write_json(folder / SUMMARY_FILE, {"max_length": max_length, "too_long": too_long})
        shutil.copyfile(source / SPEC_FILE, folder / SPEC_FILE)
        shutil.copytree(source / "rows", folder / "rows")

    rows = validated.digest(SPEC_FILE, "rows", *(f"{split}.arrow" for split in SPLITS))
    inputs = {"rows": rows, "tokenizer": base.tokenizer_digest()}
    return Step("tokenize", 1, build, inputs, config.model_dump())


def describe_cuts(folder: Path) -> str:
    summary = read_json(folder / SUMMARY_FILE)
    verb = "split" if Spec.load(folder).task == "mlm" else "cut"
    return f"{sum(summary['too_long'].values()):,} rows {verb} at {summary['max_length']} tokens"
