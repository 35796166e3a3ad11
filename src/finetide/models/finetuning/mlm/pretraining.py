"""Pretraining is the usual steps under another config. This is where they differ."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.sections import EvaluateConfig, PretrainConfig
from finetide.data.dataset import texts_of
from finetide.errors import UserError
from finetide.evaluation.record import Metrics
from finetide.models.finetuning.job import Job
from finetide.models.transformer.loading import load_tokenizer
from finetide.store.arrow import read_table

log = logging.getLogger(__name__)


def pretraining_config(config: Config) -> Config:
    """Pretraining is the same steps under this config."""
    pretrain = config.pretrain or PretrainConfig()
    is_chained = bool(config.pretrain and config.data.source)
    data = config.data.model_copy(update={"limit": None}) if is_chained else config.data
    if pretrain.source:  # the settings for reading one source say nothing about another
        data = (DataConfig() if is_chained else data).model_copy(update={"source": pretrain.source})
    return config.model_copy(
        update={
            "name": f"{str(config.name)[:96]}-mlm" if is_chained else config.name,
            "data": data.model_copy(update={"text": pretrain.text or data.text}),
            "train": pretrain.train if config.pretrain else config.train,
            "evaluate": EvaluateConfig(),
            "pretrain": pretrain,
        }
    )


def after_pretraining(config: Config, name: str, champion: int | None) -> Config:
    """The config that fine-tunes from the pretrained model's champion."""
    if champion is None:
        log.warning("'%s' has no champion, so training starts from the base model.", name)
        return config
    start = {"checkpoint": f"{name}@{champion}", "revision": None, "init": "pretrained"}
    return config.model_copy(update={"model": config.model.model_copy(update=start)})


def encode(rows: pa.Table, tokenizer: Any, options: dict[str, Any]) -> tuple[pa.Table, Any, int]:
    """Each text stands alone, and a long one is split instead of cut."""
    if not (tokenizer.mask_token and tokenizer.is_fast):
        raise UserError(
            "The model has no fast tokenizer with a mask token. "
            "Pretrain a masked language model such as BERT or RoBERTa."
        )
    columns = texts_of(rows)
    texts = [text for row in zip(*columns, strict=True) for text in row]
    encoded = tokenizer(texts, return_overflowing_tokens=True, **options)
    origins = np.array(encoded["overflow_to_sample_mapping"])
    pieces = rows.select(["idx"]).take(origins // len(columns))
    return pieces, encoded, int((np.bincount(origins) > 1).sum())


def token_counts(selected: Path, trust_remote_code: bool) -> Any:
    size = len(load_tokenizer(selected / "tokenizer", trust_remote_code))
    counts = np.zeros(size, dtype=np.int64)
    for batch in read_table(selected / "train").to_batches():
        ids, real = (batch[name].flatten().to_numpy() for name in ("input_ids", "attention_mask"))
        counts += np.bincount(ids[real == 1], minlength=size)
    return counts


def figures(job: Job, model: Path | None, device: str) -> Metrics:
    """With None, those of the model that pretraining starts from."""
    from finetide.models.finetuning.mlm.masking import held_out_loss

    loss = held_out_loss(job, model, device)
    return {"validation": {"loss": loss, "perplexity": math.exp(min(loss, 700))}}


def share_vocabulary(first: Path, second: Path, trust_remote_code: bool) -> bool:
    """Else their losses cannot be compared."""
    ours, theirs = (load_tokenizer(one, trust_remote_code).get_vocab() for one in (first, second))
    return bool(ours == theirs)
