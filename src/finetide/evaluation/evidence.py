"""Two models' answers in common terms, also when their classes differ."""

import math
from dataclasses import dataclass, replace

import numpy as np

from finetide.evaluation.metrics import Array
from finetide.spec import Spec


@dataclass(frozen=True)
class Evidence:
    """Two models' answers for the same rows, in the terms of one spec."""

    spec: Spec
    truth: Array
    challenger: Array
    champion: Array


@dataclass(frozen=True)
class NewClasses:
    names: list[str]
    rows: int
    f1: float
    are_learned: bool

    def __str__(self) -> str:
        names = ", ".join(self.names[:3]) + ", …" * (len(self.names) > 3)
        classes = "1 new class" if len(self.names) == 1 else f"{len(self.names)} new classes"
        return f"F1 {self.f1:.3f} on {self.rows:,} rows of {classes} ({names})"


def on_shared_classes(
    spec: Spec, truth: Array, answers: Array, champion_spec: Spec, champion_answers: Array
) -> tuple[Evidence, NewClasses | None]:
    """Match labels by name, and set apart the classes that the champion does not know."""
    if spec.task == "regression":
        return Evidence(spec, truth, answers, champion_answers), None
    shared = [name for name in spec.labels if name in champion_spec.labels]
    positive = None if spec.positive_index is None else spec.labels[spec.positive_index]
    common = replace(spec, labels=shared, positive_label=positive if positive in shared else None)
    if spec.is_single_label:
        common = replace(common, task="multiclass")
    number = {name: index for index, name in enumerate(shared)}

    def translate(values: Array, labels: list[str]) -> Array:
        if spec.is_single_label:
            return np.asarray(np.array([number.get(name, -1) for name in labels])[values])
        return values[:, [labels.index(name) for name in shared]]

    parts = [translate(truth, spec.labels), translate(answers, spec.labels)]
    parts.append(translate(champion_answers, champion_spec.labels))
    kept = parts[0] >= 0 if spec.is_single_label else slice(None)
    new = [index for index, name in enumerate(spec.labels) if name not in number]
    evidence = Evidence(common, *(part[kept] for part in parts))
    return evidence, _new_classes(spec, truth, answers, new) if new else None


def _new_classes(spec: Spec, truth: Array, answers: Array, new: list[int]) -> NewClasses:
    is_true, is_said = (
        values[:, None] == new if spec.is_single_label else values[:, new] == 1
        for values in (truth, answers)
    )
    hits, true, said = (is_true & is_said).sum(0), is_true.sum(0), is_said.sum(0)
    by_chance = (true * said).sum() / max(len(truth), 1)
    f1 = 2 * hits.sum() / max((true + said).sum(), 1)
    are_learned = hits.sum() > by_chance + 2 * math.sqrt(
        by_chance * (1 - true.max() / max(len(truth), 1))
    )
    names = [spec.labels[index] for index in new]
    return NewClasses(names, int(is_true.any(axis=1).sum()), float(f1), bool(are_learned))
