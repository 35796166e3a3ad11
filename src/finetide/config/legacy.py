"""What earlier releases did without saying so, as today's explicit settings."""

from pathlib import Path
from typing import Any

from finetide.config.data import DataConfig
from finetide.config.sections import AUTO, Config
from finetide.spec import SPEC_FILE, Spec

FORMAT_1_EPOCHS = 3


def stored_config(values: dict[str, Any]) -> Config:
    """A record's config. Format 1 had one recipe, and recorded epochs that are unset now."""
    config = Config.model_validate(values)
    config.train.recipe = config.train.recipe or "classic"
    return with_pretraining_epochs(config)


def with_pretraining_epochs(config: Config) -> Config:
    config = config.model_copy(deep=True)
    if config.pretrain:
        config.pretrain.train.epochs = config.pretrain.train.epochs or FORMAT_1_EPOCHS
    return config


def as_format_1(config: Config, then: Config) -> Config:
    """A name that release 0.1.0 trained keeps its base model, its recipe and its gate rule."""
    config = config.model_copy(deep=True)
    if config.model.checkpoint == AUTO:
        config.model.checkpoint = then.model.checkpoint
        config.model.revision = config.model.revision or then.model.revision
    config.train.recipe = "classic"
    config.gate.on_inconclusive = config.gate.on_inconclusive or "keep"
    return config


def predates_split_columns(values: dict[str, Any]) -> bool:
    """Whether a record's config is from a release that took no splits from a column."""
    return "split" not in values["data"]


def without_inferred_split(data: DataConfig) -> DataConfig:
    return data.model_copy(update={"split": None}) if data.split == AUTO else data


def kind_of(folder: Path) -> str:
    """Of the model in a folder. Release 0.2.0's ONNX exports do not say theirs."""
    if kind := (folder / SPEC_FILE).exists() and Spec.load(folder).kind:
        return kind
    is_onnx = (folder / "model.onnx").exists() and not (folder / "config.json").exists()
    return "onnx" if is_onnx else "transformer"
