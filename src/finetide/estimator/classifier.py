"""The estimator: its parameters become a config, and X and y a table."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.loading import changed
from finetide.data.hashes import hash_row
from finetide.errors import UserError
from finetide.estimator.inputs import Column, Rows
from finetide.estimator.targets import Targets, class_numbers, read_targets
from finetide.estimator.training import quietly, train
from finetide.evaluation.scores import Array, answers_of
from finetide.inference.records import text_fields
from finetide.system.text import listed, quoted

LABEL = "y"
SPLIT = "finetide split"
VALIDATION_SHARE = 0.1
# The others are parameters, or are about files, servers and versions.
OBEYED_SECTIONS = ("model.", "tokenize.", "train.")
OBEYED_SETTINGS = (
    "metric",
    "evaluate.threshold",
    "data.accept",
    "data.classes",
    "data.date_format",
    "data.group",
    "data.join",
    "data.max_bad_rows",
    "data.positive_label",
    "data.time",
)


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of texts, which trains as `finetide run` does.

    Parameters
    ----------
    effort : "quick", "standard" or "thorough"
    model : a folder or a hub id to start from. By default, one that suits the texts.
    text : the text column of a frame, or the two of a pair. Not needed if there is no other.
    columns : the numbers and categories of a frame to use beside the text.
    machine_label : a column of answers from an LLM or a rule. y may then have missing values.
    settings : other keys of the config, such as {"train.class_weights": "balanced"}.

    Attributes
    ----------
    classes_ : the classes in y's own type, in the order of `predict_proba`.
    estimate_ : the headline: its `metric`, its `value`, and its 90% range from `low` to `high`.
    warnings_ : what validation found doubtful in the rows.
    """

    def __init__(
        self,
        *,
        effort: str = "standard",
        model: str | None = None,
        text: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        machine_label: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.effort = effort
        self.model = model
        self.text = text
        self.columns = columns
        self.machine_label = machine_label
        self.settings = settings

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from all the rows. With `machine_label`, y may be left out."""
        rows = Rows(X)
        if y is None and not self.machine_label:
            raise UserError("fit needs y, the class of each row.")
        targets = read_targets([None] * len(rows) if y is None else y)
        if len(targets.cells) != len(rows):
            raise UserError(f"X has {len(rows):,} rows, and y has {len(targets.cells):,}.")
        if None in targets.cells and not self.machine_label:
            raise UserError(
                f"y is missing in {targets.cells.count(None):,} rows. Drop those, or name a "
                "column that stands in for it as `machine_label`."
            )

        config = self._config(rows, targets)
        fit = train(_table(rows, targets, config.data), config)
        if not targets.names:  # only the machine's answers name the classes
            targets = read_targets(fit.model.spec.labels)

        self._class_numbers = class_numbers(targets, fit.model.spec)
        self._model = fit.model
        self.classes_ = targets.classes
        self.estimate_ = fit.estimate
        self.warnings_ = fit.warnings
        return self

    def predict(self, X: Any) -> Array:
        """Each row's class, or after a matrix y its row of 0 and 1."""
        scores = self._scores(X)
        spec = self._model.spec
        answers = answers_of(scores, spec)
        if spec.task == "multilabel":
            return self._by_class(answers).astype(int)
        return np.asarray(self.classes_[self._class_numbers[answers]])

    def predict_proba(self, X: Any) -> Array:
        """Each row's calibrated probability of each of `classes_`."""
        return self._by_class(self._scores(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # of numbers
        tags.classifier_tags.multi_label = True
        return tags

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        spec = self._model.spec
        rows = Rows(X)
        if not len(rows):
            return np.empty((0, len(spec.labels)))

        names = text_fields(spec)
        if len(rows.names) == 1 and len(names) == 1 and not (rows.is_table and self.text):
            names = rows.names  # the only column is the text, as in `fit`
        texts = [[text or "" for text in rows.column(name)] for name in names]
        cells = {name: rows.cells(name) for name in spec.columns or ()}
        with quietly():
            return self._model.scores(texts, cells)

    def _by_class(self, by_label: Array) -> Array:
        """A label that no row of y had gets 0."""
        by_class = np.zeros((len(by_label), len(self.classes_)))
        by_class[:, self._class_numbers] = by_label
        return by_class

    def _config(self, rows: Rows, targets: Targets) -> Config:
        settings = dict(self.settings or {})
        _refuse_what_it_cannot_obey(settings)
        settings |= {
            "effort": self.effort,
            "data.text": _names(self.text),
            "data.columns": _names(self.columns),
            "data.machine_label": self.machine_label,
            "data.label": LABEL,
            "data.task": "multilabel" if targets.is_multilabel else "multiclass",
            "data.split": None,
        }
        if self.model:
            settings["model.checkpoint"] = str(self.model)
        config = changed({"name": "estimator", "data": {"source": "X"}}, settings)

        data = config.data
        # A class that the config names is taken as it is, even if it is -1 or "none".
        data.classes = dict.fromkeys(targets.names, "") | data.classes
        if not data.text and not data.join:
            data.text = [_only_text_column(rows, data)]
        if self.machine_label:
            data.unlabelled = "skip"  # a row may have neither label
        if not data.group and not data.time:
            data.split = SPLIT
        while data.label in rows.names:
            data.label = f"{data.label} label"
        return config


def _names(names: str | Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str | int):  # a frame's columns may be numbered
        return [str(names)]
    return [str(name) for name in names] or None


def _refuse_what_it_cannot_obey(settings: Mapping[str, Any]) -> None:
    for key in settings:
        if key not in OBEYED_SETTINGS and not key.startswith(OBEYED_SECTIONS):
            obeyed = [*(f"{section}*" for section in OBEYED_SECTIONS), *OBEYED_SETTINGS]
            raise UserError(
                f"TextClassifier cannot obey the setting {quoted(key)}. Beside its own parameters "
                f"it takes {', '.join(obeyed)}."
            )


def _other_columns(data: DataConfig) -> list[str]:
    names = [*(data.columns or ()), data.machine_label, data.group, data.time]
    return [name for name in names if name]


def _only_text_column(rows: Rows, data: DataConfig) -> str:
    others = _other_columns(data)
    candidates = [name for name in rows.names if name not in others]
    if len(candidates) != 1:
        raise UserError(
            f"X has the columns {listed(map(quoted, rows.names), 20)}. Say which is the text, "
            "as in TextClassifier(text='body'). No other is used unless `columns` names it. "
            "To read two as one text, give settings={'data.join': ['title', 'body']}."
        )
    return candidates[0]


def _table(rows: Rows, targets: Targets, data: DataConfig) -> pa.Table:
    text_names = data.join or data.text or []
    columns = {name: rows.column(name) for name in [*text_names, *_other_columns(data)]}
    columns[str(data.label)] = targets.cells
    if data.split:
        columns[data.split] = _splits([columns[name] for name in text_names], targets.cells)
    return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})


def _splits(texts: list[Column], labels: Column) -> Column:
    """A tenth of the texts are for validation, which a ridge learns from all the same.

    A split by hash could leave a small X with none, or take a rare class out of training.
    """
    hashes = [hash_row([text or "" for text in row]) for row in zip(*texts, strict=True)]
    texts_by_label: dict[str, dict[int, None]] = defaultdict(dict)  # distinct, and in order
    for text, label in zip(hashes, labels, strict=True):
        if label is not None:
            texts_by_label[label][text] = None
    # Each class keeps its first text for training.
    spare = [text for own in texts_by_label.values() for text in list(own)[1:]]
    if not spare:
        return ["train"] * len(labels)

    # Validation keeps one row of a text, so it takes those that are repeated least.
    repeats = Counter(hashes)
    wanted = math.ceil(len(spare) * VALIDATION_SHARE)
    most_repeats = sorted(repeats[text] for text in spare)[wanted - 1]
    rarest = [text for text in spare if repeats[text] <= most_repeats]
    chosen = {rarest[place * len(rarest) // wanted] for place in range(wanted)}
    return ["validation" if text in chosen else "train" for text in hashes]
