"""What every trainer does. A new one is a class that meets `Trainer`, and a line in `TRAINERS`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol, cast

import pyarrow as pa

from finetide.data.dataset import Dataset
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.record import TrainingLog, Trial
from finetide.models.plan import PARENT_ROWS_FILE, Plan, TrainingRequest
from finetide.spec import SPLITS
from finetide.store.store import Store
from finetide.system.files import digest_of_json

# By recipe. Each is imported when it is needed.
TRAINERS = {
    "ridge": "finetide.models.ridge.trainer:RidgeTrainer",
    "blend": "finetide.models.ridge.trainer:BlendTrainer",
    "adaptive": "finetide.models.finetuning.trainer:FineTuningTrainer",
    "classic": "finetide.models.finetuning.trainer:FineTuningTrainer",
}
# In the selected rows' folder: the block and the moment of each row that may be learned from.
ROW_METADATA_FILE = "row-metadata.arrow"
# There too, for each split: the rows' columns, and who gave their labels.
BESIDE_FILES = {split: f"beside-{split}.arrow" for split in SPLITS}


@dataclass(frozen=True)
class Encoded:
    """Some rows as token ids."""

    rows: pa.Table  # more than were given, if long ones are split
    columns: dict[str, list[list[int]]]  # input_ids, attention_mask, and perhaps token_type_ids
    too_long: int


@dataclass(frozen=True)
class Tokenization:
    encode: Callable[[pa.Table], Encoded]
    max_length: int  # what the encoder reads of a row in training


@dataclass(frozen=True)
class Update:
    """How far a training has got."""

    unit: str  # such as "Step"
    done: int
    total: int
    note: str


Report = Callable[[Update], None]


@dataclass(frozen=True)
class TrainingResult:
    """What a trainer gives, beside the model that it has saved."""

    predictions: Predictions | None  # a language model has none
    log: TrainingLog
    trials: list[Trial]  # what it tried, of which one is marked as chosen
    learned: list[str] = field(default_factory=lambda: ["train"])  # the splits
    kind: str | None = None  # of the model, unless it is a stock checkpoint
    stock_predictions: Predictions | None = None  # of that checkpoint, if it is only a part


class Trainer(Protocol):
    # The parts of the selected rows that it reads. A change to another part retrains nothing.
    reads: tuple[str, ...]

    def cannot_obey(self, setting: str, value: object) -> bool:
        """Whether it cannot obey a setting that the user has given, such as `train.epochs`."""

    def tokenization(self, plan: Plan, dataset: Dataset, base: Path, folder: Path) -> Tokenization:
        """How rows become token ids. It saves its tokenizer as `folder`/tokenizer."""

    def fit(
        self, request: TrainingRequest, store: Store, folder: Path, report: Report
    ) -> TrainingResult:
        """Train, and save the model as `folder`/model."""


def trainer_for(recipe: str) -> Trainer:
    return cast(Trainer, resolve_name(TRAINERS[recipe])())


def training_key(request: TrainingRequest) -> str:
    """The digest of all that decides what a training learns. It holds no path and no device."""
    plan = request.plan
    spec = request.spec
    starts = [plan.start, *plan.encoders[1:]]
    return digest_of_json(
        {
            "encoders": [encoder.digest() for encoder in starts],
            "rows": request.rows.digest(*trainer_for(plan.recipe).reads),
            "parent's rows": plan.parent and plan.parent.rows.digest(PARENT_ROWS_FILE),
            "task": [spec.task, spec.output_names],
            "metric": [plan.metric, spec.positive_index if plan.metric == "f1" else None],
            "settings": plan.settings.keyed(),
            "options": [plan.budget, plan.stock_only, plan.random_init, plan.masking],
        }
    )
