"""Pretraining is the same steps under another config. This derives it, and the one that follows."""

import logging

from finetide.config.data import DataConfig
from finetide.config.sections import Config, EvaluateConfig, PretrainConfig

log = logging.getLogger(__name__)


def pretraining_config(config: Config) -> Config:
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
