"""Any model's figures on a data set's held-out rows, beside the trivial answer's."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from finetide.candidate import SCORES_FILE, Evaluation
from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset, Texts
from finetide.evaluation import metrics as m
from finetide.evaluation.abstaining import automation
from finetide.evaluation.familiarity import limit_for
from finetide.evaluation.threshold import with_thresholds


def assess(
    judge: Callable[[Texts], m.Judged],
    dataset: Dataset,
    rule: Threshold,
    by_label: bool,
    folder: Path,
    target: float | None = None,
) -> Evaluation:
    splits = {"validation": "validation", "test": dataset.held_out}
    judged = {split: judge(dataset.texts(split)) for split in set(splits.values())}
    np.save(folder / SCORES_FILE, judged[dataset.held_out][0])
    scores, distances = judged["validation"]
    spec, warnings = with_thresholds(
        rule, dataset.truth("validation"), scores, dataset.spec, by_label
    )
    spec = replace(spec, max_distance=None if distances is None else limit_for(distances))
    metrics, baseline = {}, {}
    for name, split in splits.items():
        truth, ours = dataset.truth(split), judged[split][0]
        metrics[name] = m.all_metrics(truth, ours, m.answers_of(ours, spec), spec)
        trivial = m.trivial_scores(dataset.truth("train"), len(truth), spec)
        baseline[name] = m.all_metrics(truth, trivial, m.trivial_answers(trivial, spec), spec)
    absent = dataset.absent_classes(dataset.held_out)
    found = Evaluation(folder, metrics, baseline, spec.threshold, warnings, spec.thresholds, absent)
    if not spec.labels:
        return found
    validation, test = ((dataset.truth(split), *judged[split]) for split in splits.values())
    automated = automation(spec, target, validation, test)
    return replace(found, automation=automated, max_distance=spec.max_distance)
