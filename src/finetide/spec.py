"""What a model is asked to do: its task, columns and labels. It travels with the model."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from finetide.system.files import read_json, write_json

Task = Literal["binary", "multiclass", "multilabel", "regression", "mlm"]
ColumnKind = Literal["number", "category"]
PATH_SEPARATOR = " > "  # between the levels of a label
SPLITS = ("train", "validation", "test")
SPEC_FILE = "finetide.json"
FAMILIARITY_FILE = "familiarity.npz"
RIDGE_FILE = "ridge.onnx"
# As transformers calls the tasks.
PROBLEM_TYPES = {
    "binary": "single_label_classification",
    "multiclass": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}
_ALWAYS_WRITTEN = ("task", "text", "label", "labels", "positive_label", "threshold")


@dataclass(frozen=True)
class Spec:
    task: Task
    text: list[str]  # the user's names for the one or two text columns
    label: str | None
    labels: list[str]  # class names in the order of the model's outputs; none for regression
    positive_label: str | None = None
    threshold: float | None = None  # fitted on validation, so only a trained model has one
    thresholds: dict[str, float] | None = None  # the labels that have one of their own
    join: list[str] | None = None  # the columns that the one text is made of
    usual_columns: list[str] | None = None  # those of `join` that nearly every row had
    visible_text: bool | None = None  # whether it learned from the visible text of HTML
    # With a target accuracy, an answer is confident above the first and within the second.
    min_confidence: float | None = None
    max_distance: float | None = None  # from the training rows
    kind: str | None = None  # of model, unless it is a stock transformer
    columns: dict[str, ColumnKind] | None = None  # beside the text, by name
    decimal_commas: list[str] | None = None  # the columns in whose text 1.234 is over a thousand
    levels: list[str] | None = None  # their names, if the labels are paths
    min_path_confidence: float | None = None  # with a target accuracy, of a sure path at any level
    version: int | None = None  # in the registry. A loaded or exported model has it, no stored one

    @property
    def is_single_label(self) -> bool:
        return self.task in ("binary", "multiclass")

    @property
    def is_pair(self) -> bool:
        return len(self.text) == 2

    @property
    def paths(self) -> list[tuple[str, ...]]:
        """Each label as its levels, which are one if the labels are flat."""
        if not self.levels:
            return [(label,) for label in self.labels]
        return [tuple(label.split(PATH_SEPARATOR)) for label in self.labels]

    @property
    def output_names(self) -> list[str]:
        """A name for each of the model's outputs, of which a regression has one."""
        return self.labels or [self.label or "value"]

    @property
    def is_stock(self) -> bool:
        """Whether the stock checkpoint in the model's folder is the whole model."""
        return self.kind is None

    @property
    def has_frozen_features(self) -> bool:
        """Whether the model's features are an encoder's own, which no label has shaped."""
        return self.kind == "ridge"

    def is_numbered_by(self, labels: Iterable[str]) -> bool:
        """Whether its classes are only LABEL_0, LABEL_1 and so on, and these are their numbers."""
        numbers = [str(number) for number in range(len(self.labels))]
        has_no_names = self.labels == [f"LABEL_{number}" for number in numbers]
        return has_no_names and set(labels) <= set(numbers)

    @property
    def positive_index(self) -> int | None:
        """The class that F1, precision, recall and the threshold are about, if there is one."""
        if self.positive_label is not None:
            return self.labels.index(self.positive_label)
        if self.task != "binary":
            return None
        # The second of two, as in 0 and 1 or no and yes, unless that is the first one's negation.
        first, second = self.labels
        return 0 if re.fullmatch(rf"(?i)(not?|non|un)[ _-]?{re.escape(first)}", second) else 1

    @property
    def metrics(self) -> list[str]:
        """The metrics that can pick the best epoch and decide the gate, the default first."""
        if self.task == "mlm":
            return ["loss"]
        if self.task == "regression":
            return ["spearman", "pearson"]
        metrics = ["macro_f1", "accuracy", "f1", "mcc"]
        return [*metrics, "micro_f1"] if self.task == "multilabel" else metrics

    @property
    def purpose(self) -> str:
        """What must stay the same among a name's versions. Gaining a class changes nothing."""
        if self.task == "mlm":
            return "masked language modelling"
        task = "classification" if self.is_single_label else self.task
        if not self.text:  # a model from elsewhere does not say
            return task
        return f"{task} of {'pairs' if self.is_pair else 'single texts'}"

    def is_like(self, other: "Spec") -> bool:
        return self.purpose.startswith(other.purpose) or other.purpose.startswith(self.purpose)

    def spelled_out(self) -> Self:
        """For a reader in another language, who cannot know how the positive label is inferred."""
        index = self.positive_index
        return replace(self, positive_label=None if index is None else self.labels[index])

    def as_json(self) -> dict[str, Any]:
        """Without the optional fields that are unset."""
        fields = asdict(self).items()
        return {key: value for key, value in fields if key in _ALWAYS_WRITTEN or value is not None}

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, self.as_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_json(folder / SPEC_FILE))
