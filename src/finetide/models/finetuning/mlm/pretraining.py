"""Pretraining is the usual steps under another config. This is where they differ."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.sections import EvaluateConfig, PretrainConfig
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
    if pretrain.source:
        # The settings for reading one source say nothing about another.
        data = DataConfig() if is_chained else data
        data = data.model_copy(update={"source": pretrain.source})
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


def token_counts(selected: Path, trust_remote_code: bool) -> Any:
    size = len(load_tokenizer(selected / "tokenizer", trust_remote_code))
    counts = np.zeros(size, dtype=np.int64)
    for batch in read_table(selected / "train").to_batches():
        ids = batch["input_ids"].flatten().to_numpy()
        is_real = batch["attention_mask"].flatten().to_numpy() == 1
        counts += np.bincount(ids[is_real], minlength=size)
    return counts


def figures(job: Job, model: Path | None, device: str) -> Metrics:
    """A model's loss on the validation rows. None is the one that pretraining starts from."""
    from finetide.models.finetuning.mlm.masking import held_out_loss

    loss = held_out_loss(job, model, device)
    return {"validation": {"loss": loss, "perplexity": math.exp(min(loss, 700))}}


def share_vocabulary(first: Path, second: Path, trust_remote_code: bool) -> bool:
    """Whether two models' losses can be compared."""
    vocabularies = [
        load_tokenizer(model, trust_remote_code).get_vocab() for model in (first, second)
    ]
    return bool(vocabularies[0] == vocabularies[1])
