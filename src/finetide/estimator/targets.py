"""scikit-learn's y: from its own values to the labels that the steps read, and back."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.multiclass import type_of_target

from finetide.data.labels.paths import parts_of
from finetide.data.labels.spelling import class_named
from finetide.errors import UserError
from finetide.estimator.inputs import Column, as_text
from finetide.evaluation.scores import Array
from finetide.spec import PATH_SEPARATOR, Spec
from finetide.system.text import listed, quoted


@dataclass(frozen=True)
class Targets:
    cells: Column  # each row's label, or None if no person gave one
    classes: Array  # in y's own type
    names: list[str]  # of the classes, as the cells write them
    is_multilabel: bool = False


def read_targets(y: Any) -> Targets:
    """One class for each row, or a matrix of 0 and 1 with a column for each label."""
    values = _as_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 1:
        return _one_class_each(values)
    if values.ndim == 2 and np.isin(values, (0, 1)).all():
        return _several_labels_each(values, getattr(y, "columns", range(values.shape[1])))
    raise UserError(
        "y must be one class for each row, or a matrix of 0 and 1 with a column for each label. "
        f"Write a path as one string, such as 'card{PATH_SEPARATOR}lost'."
    )


def _as_array(y: Any) -> Array:
    try:
        values = y.toarray() if sparse.issparse(y) else np.asarray(y)
    except ValueError:
        raise UserError(
            "The rows of y are lists of several lengths. For several labels a row, give a matrix "
            "of 0 and 1, as MultiLabelBinarizer makes it."
        ) from None
    if values.dtype.kind == "U" and values is not y:  # NumPy would write a NaN as 'nan'
        return np.asarray(y, dtype=object)
    return values


def _one_class_each(values: Array) -> Targets:
    given = values[~pd.isna(values)]
    try:
        classes = np.unique(given)
        is_classes = type_of_target(np.array(classes.tolist())) in ("binary", "multiclass")
    except (TypeError, ValueError):
        is_classes = False
    if not is_classes:
        raise UserError(
            "y must hold classes of one type: strings, whole numbers or booleans. For several "
            "labels a row, use MultiLabelBinarizer. To predict a number, use `train_pipeline`."
        )
    return Targets(list(map(as_text, values)), classes, [str(as_text(one)) for one in classes])


def _several_labels_each(marks: Array, columns: Any) -> Targets:
    names = [str(name) for name in columns]
    cells: Column = [json.dumps([names[place] for place in np.flatnonzero(row)]) for row in marks]
    return Targets(cells, np.arange(len(names)), names, is_multilabel=True)


def class_numbers(targets: Targets, spec: Spec) -> Array:
    """For each of the model's outputs, its place in `classes`."""
    number_by_label: dict[str, int] = {}
    for number, name in enumerate(targets.names):
        label = _label_for(name, spec)
        if label in number_by_label:
            raise UserError(
                f"The classes {quoted(targets.names[number_by_label[label]])} and {quoted(name)} "
                "differ only in case or spacing. In y, spell them alike or rename one."
            )
        if label:
            number_by_label[label] = number

    unmatched = [label for label in spec.labels if label not in number_by_label]
    if unmatched:
        raise UserError(
            f"Some classes of y were read as {listed(map(quoted, unmatched))}. Give them plain "
            "names, or numbers from a LabelEncoder."
        )
    return np.array([number_by_label[label] for label in spec.labels])


def _label_for(name: str, spec: Spec) -> str | None:
    """The model's label, which may be spaced otherwise."""
    as_path = PATH_SEPARATOR.join(parts_of(name))
    return class_named(name, spec.labels) or class_named(as_path, spec.labels)
