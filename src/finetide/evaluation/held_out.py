"""Any model's figures on a data set's held-out rows, beside the trivial answer's."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from finetide.candidate import SCORES_FILE, Evaluation
from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset, Texts
from finetide.evaluation import metrics as m
from finetide.evaluation.threshold import with_thresholds


def assess(
    score: Callable[[Texts], m.Array],
    dataset: Dataset,
    rule: Threshold,
    by_label: bool,
    folder: Path,
) -> Evaluation:
    splits = {"validation": "validation", "test": dataset.held_out}
    scores = {split: score(dataset.texts(split)) for split in set(splits.values())}
    np.save(folder / SCORES_FILE, scores[dataset.held_out])
    spec, warnings = with_thresholds(
        rule, dataset.truth("validation"), scores["validation"], dataset.spec, by_label
    )
    metrics, baseline = {}, {}
    for name, split in splits.items():
        truth, ours = dataset.truth(split), scores[split]
        metrics[name] = m.all_metrics(truth, ours, m.answers_of(ours, spec), spec)
        trivial = m.trivial_scores(dataset.truth("train"), len(truth), spec)
        baseline[name] = m.all_metrics(truth, trivial, m.trivial_answers(trivial, spec), spec)
    absent = dataset.absent_classes(dataset.held_out)
    return Evaluation(folder, metrics, baseline, spec.threshold, warnings, spec.thresholds, absent)
