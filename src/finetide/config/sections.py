"""The config and its sections, apart from `data`."""

import copy
import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from finetide.config.data import AUTO as AUTO
from finetide.config.data import DataConfig, Names
from finetide.config.keys import Section
from finetide.config.llm import LlmConfig
from finetide.config.predict import PredictConfig
from finetide.system.names import is_model_name
from finetide.system.text import without_secrets

# The settings that hold a path or a URL, or a list of them.
SOURCE_KEYS = (
    ("data", "source"),
    ("data", "validation"),
    ("data", "test"),
    ("data", "corrections"),
    ("pretrain", "source"),
    ("monitor", "source"),
    ("predict", "source"),
    ("predict", "output"),
    ("llm", "url"),
)
# Sections about what happens around a training. A change to them starts no run.
OPERATIONAL = {"retrain", "retention", "serve", "monitor", "predict"}
Threshold = float | str | dict[str, float] | None
Metric = Literal["accuracy", "f1", "macro_f1", "micro_f1", "mcc", "pearson", "spearman"]


class ModelConfig(Section):
    checkpoint: str = Field(default=AUTO, min_length=1)
    """The model to start from: `auto`, a registered name, a folder or a hub id."""
    search: bool = False
    """Choose the base model by the rows alone, whichever the name's latest version has."""
    revision: str | None = None
    """A hub branch, tag or commit. It is resolved once and then remembered."""
    init: Literal["pretrained", "random"] = "pretrained"
    """`random` takes only the checkpoint's architecture and tokenizer."""
    trust_remote_code: bool = False
    """Run the Python code that comes with a checkpoint."""
    stock_only: bool = False
    """Train only what transformers can load whole: no word counts, and no second encoder."""


class TokenizeConfig(Section):
    max_length: Annotated[int, Field(ge=8)] | Literal["auto"] | None = "auto"
    """Longer rows are cut to this many tokens. `auto` follows the texts; `null` is the limit."""
    padding: Literal["dynamic", "fixed"] = "dynamic"
    """Pad to each batch's longest row, or always to `max_length`."""


class TrainConfig(Section):
    # These change where and how fast a model is trained, not what it learns.
    never_keyed = (
        "micro_batch_size",
        "workers",
        "device",
        "processes",
        "checkpoint_seconds",
        "cuda_graphs",
    )

    recipe: Literal["adaptive", "classic", "ridge", "blend"] | None = None
    """How to train. By default, what suits the rows and the effort."""
    epochs: int | None = Field(default=None, gt=0)
    """Passes over the training rows. By default 3, and more for few rows."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` makes every class count alike, however few rows it has."""
    batch_size: int = Field(default=16, gt=0)
    """Rows in one optimizer step, over all processes."""
    micro_batch_size: int | None = Field(default=None, gt=0)
    """Rows in memory at once; the gradient is the same. Halved when memory runs out."""
    learning_rate: float | None = Field(default=None, gt=0)
    """The peak rate. By default, one that suits the model's size."""
    warmup: float = Field(default=0.1, ge=0, le=1)
    """The fraction of steps over which the rate rises; it then falls linearly to 0."""
    weight_decay: float = Field(default=0.01, ge=0)
    """AdamW's weight decay, applied to matrices only."""
    seed: int = Field(default=42, ge=0, lt=2**32)
    """Decides the new head's weights, the order of rows, dropout and masking."""
    keep: Literal["best", "last"] = "best"
    """Keep the epoch that did best on validation, or the last."""
    shuffle: bool = True
    """Take the rows in a new order each epoch."""
    drop_last: bool = False
    """Leave out each epoch's short last batch."""
    workers: int = Field(default=0, ge=0)
    """DataLoader processes."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` tunes in bf16 or fp16 where that is faster. `fp32` also keeps encoders out of int8."""
    processes: int = Field(default=1, gt=0)
    """Data-parallel processes on this machine, one for each GPU."""
    cuda_graphs: bool = True
    """On a GPU, replay each step as one CUDA graph, if that checks out against the usual step."""
    checkpoint_seconds: float = Field(default=300.0, ge=0)
    """Time between the checkpoints that a killed run resumes from."""


class EvaluateConfig(Section):
    threshold: Threshold = None
    """A number, `best_f1` or `precision>=X`; for multi-label also a number for each label."""
    target_accuracy: float | None = Field(default=None, gt=0, lt=1)
    """Such as 0.95: answers are marked `confident` only as far as those are this often right."""
    machine_margin: float = Field(default=0.02, ge=0, lt=1)
    """The accuracy that may be given up where the model stands in for the machine."""

    @field_validator("threshold")
    @classmethod
    def _check_threshold(cls, value: Threshold) -> Threshold:
        if isinstance(value, dict):
            if not all(0 < number <= 1 for number in value.values()):
                raise ValueError("give each label a number above 0 and up to 1")
            return value
        if value is None or value == "best_f1":
            return value
        match = re.fullmatch(r"(precision>=)?(\d*\.?\d+(e-\d+)?)", str(value).replace(" ", ""))
        if not match or not 0 < float(match[2]) <= 1:
            raise ValueError("give a number above 0 and up to 1, best_f1, or precision>=0.9")
        return f"precision>={float(match[2])}" if match[1] else float(match[2])


class GateConfig(Section):
    margin: float = Field(default=0.01, ge=0)
    """How much worse than the champion a promoted model may turn out to be."""
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    """The level of the one-sided bounds."""
    on_inconclusive: Literal["auto", "keep", "promote"] | None = None
    """When the test rows cannot tell. The default, `auto`, favours a model on newer data."""


class RetrainConfig(Section):
    schedule: str | None = None
    """A cron line, for a deployed config."""
    timezone: str = "UTC"
    """The schedule's time zone, such as `Europe/Berlin`."""
    min_new_rows: int = Field(default=0, ge=0)
    """A deployed run waits until this many rows were added, changed or removed."""
    mode: Literal["full", "warm"] = "full"
    """`warm` continues from the champion on the new rows and a sample of the old."""

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError) as error:
            raise ValueError("give a time zone such as UTC or Europe/Berlin") from error
        return name


class RetentionConfig(Section):
    versions: int | None = Field(default=None, ge=1)
    """`up` frees the weights of all but this many of the newest versions. By default, of none."""
    days: int | None = Field(default=90, ge=1)
    """`up` removes cached steps, logs and Prefect runs that are older. `null` keeps them."""


class ServeConfig(Section):
    host: str = "127.0.0.1"
    """Beyond loopback, FINETIDE_SERVE_TOKEN must be set."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port that answers requests."""
    log: str | None = None
    """A folder to keep texts and answers in. By default none are kept."""
    quote_rows: bool = False
    """Let explanations quote labelled rows to whoever asks."""


class MonitorConfig(Section):
    source: str | None = None
    """Recent texts. By default `serve.log`, or with a query or a table, `data.source`."""
    query: str | None = None
    """The SELECT that gives them, if they are in a database."""
    table: str | None = None
    """Or their table."""
    schedule: str = "@daily"
    """A cron line, in `retrain.timezone`."""

    @model_validator(mode="after")
    def _check_rivals(self) -> Self:
        if self.query and self.table:
            raise ValueError("query and table both choose the rows; give one of them")
        return self


class PretrainConfig(Section):
    source: str | None = None
    """The unlabelled text. By default, the training rows of `data`."""
    text: Names | None = None
    """The text columns of `source`. Inferred when that is clear."""
    proportion: float = Field(default=0.15, gt=0, le=1)
    """The share of each batch's tokens to predict."""
    smoothing: float = Field(default=0.7, ge=0)
    """How much more often rare tokens are drawn; 0 is uniform."""
    mask_share: float = Field(default=0.8, ge=0, le=1)
    """The share of drawn tokens that become the mask token."""
    random_share: float = Field(default=0.1, ge=0, le=1)
    """The share that become a random token. The rest stay as they are."""
    train: TrainConfig = TrainConfig()
    """Training settings for pretraining alone."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_frozen(cls, values: Any) -> Any:
        """Drop the recipe `frozen` from a stored config, as it means nothing for pretraining."""
        if _recipe_in(values) == "frozen":
            values = values | {"train": values["train"] | {"recipe": None}}
        return values

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise ValueError("mask_share and random_share add up to more than 1; lower one")
        return self


class Config(Section):
    name: str | None = None
    """The registered model's name. By default, the source's."""
    metric: Metric | None = None
    """Picks the best epoch and decides the gate. Default `macro_f1`; regression: `spearman`."""
    effort: Literal["quick", "standard", "thorough"] = "standard"
    """`quick` tunes no layer, `standard` those that pay, and `thorough` spends more on both."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    tokenize: TokenizeConfig = TokenizeConfig()
    train: TrainConfig = TrainConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    gate: GateConfig = GateConfig()
    retrain: RetrainConfig = RetrainConfig()
    retention: RetentionConfig = RetentionConfig()
    pretrain: PretrainConfig | None = None
    serve: ServeConfig | None = None
    monitor: MonitorConfig | None = None
    predict: PredictConfig | None = None
    llm: LlmConfig | None = None

    @property
    def monitored(self) -> str | None:
        """Where the recent texts are."""
        monitor = self.monitor or MonitorConfig()
        if monitor.query or monitor.table:
            return monitor.source or self.data.source
        return monitor.source or (self.serve and self.serve.log) or None

    @property
    def monitored_texts(self) -> DataConfig:
        """How to read the recent texts."""
        monitor = self.monitor or MonitorConfig()
        return DataConfig(source=self.monitored, query=monitor.query, table=monitor.table)

    @model_validator(mode="before")
    @classmethod
    def _migrate_frozen(cls, values: Any) -> Any:
        """A stored config may name the recipe `frozen`, which is a ridge's stock checkpoint."""
        if _recipe_in(values) == "frozen":
            values = values | {"train": values["train"] | {"recipe": "ridge"}}
            values["model"] = dict(values.get("model") or {}) | {"stock_only": True}
        return values

    @model_validator(mode="after")
    def _check_monitor(self) -> Self:
        if self.monitor and not self.monitored:
            raise ValueError("monitor needs recent texts; set monitor.source or serve.log")
        return self

    def shareable(self) -> dict[str, Any]:
        """The settings without the passwords and signatures that a URL may hold."""
        return without_source_secrets(self.model_dump(mode="json"))

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not is_model_name(name):
            raise ValueError("use up to 100 letters, digits, '_', '-' and '.'")
        return name


def _recipe_in(values: Any) -> Any:
    train = values.get("train") if isinstance(values, dict) else None
    return train.get("recipe") if isinstance(train, dict) else None


def without_source_secrets(values: dict[str, Any]) -> dict[str, Any]:
    values = copy.deepcopy(values)
    for name, key in SOURCE_KEYS:
        section = values.get(name)
        if isinstance(section, dict) and key in section:
            section[key] = as_shown(section[key])
    return values


def as_shown(places: Any) -> Any:
    """The value of one of SOURCE_KEYS, without its secrets."""
    if isinstance(places, list):
        return list(map(as_shown, places))
    return without_secrets(places) if isinstance(places, str) else places
