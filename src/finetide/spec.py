"""What a model is asked to do: its task, columns and labels. It travels with the model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

from finetide.files import read_json, write_json

Task = Literal["binary", "multiclass", "multilabel", "regression", "mlm"]
SPLITS = ("train", "validation", "test")
SPEC_FILE = "finetide.json"


@dataclass(frozen=True)
class Spec:
    task: Task
    text: list[str]  # the user's names for the one or two text columns
    label: str | None
    labels: list[str]  # class names in the order of the model's outputs; none for regression
    positive_label: str | None = None
    threshold: float | None = None  # fitted on validation, so only a trained model has one

    @property
    def is_single_label(self) -> bool:
        return self.task in ("binary", "multiclass")

    @property
    def positive_index(self) -> int | None:
        """The class that F1, precision, recall and the threshold are about, if there is one."""
        if self.positive_label is not None:
            return self.labels.index(self.positive_label)
        return 1 if self.task == "binary" else None

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_json(folder / SPEC_FILE))
