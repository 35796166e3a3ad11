"""The blend: a ridge's logits added to those of the encoder's top layers, tuned on folds.

Frozen vectors miss some of a text's tone. Each fold's rows are scored by layers that were tuned
without them, and the model holds the mean of the folds' weights.
"""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from finetide.evaluation.scores import Array
from finetide.models.encoders.architecture import lower_layers
from finetide.models.encoders.tokens import Tokens, cut
from finetide.models.plan import Plan
from finetide.models.ridge.graph import Tuned
from finetide.models.ridge.left_out import CalibratedRegression
from finetide.models.ridge.machine_labels import AnyRidge, best_ridge
from finetide.models.ridge.rows import Embedded
from finetide.models.trainer import Report, Update
from finetide.models.transformer.cpu import release_memory

FOLDS = 3
BATCH_SIZE = 16
FEWEST_BLOCKS = 60
# What bounds the cost. A plan's budget multiplies all but the last.
STEPS = 130  # for each fold
FOLD_TOKENS = 60_000
USUAL_TOKENS = 64  # longer texts are told apart by their words, and gain nothing by tuning
HELD_TOKENS = 400_000  # whose lower states are in memory
TUNED_TOKENS = 128  # of one row

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Blend:
    fitted: CalibratedRegression[AnyRidge]  # its ridge reads the encoder below the tuned layers
    tuned: Tuned
    precision: str  # of the tuning


def tuned_blend(
    plan: Plan, embedded: Embedded, ridge: CalibratedRegression[AnyRidge], report: Report
) -> Blend | None:
    """None if tuning cannot pay, or if the first fold shows no gain."""
    examples = ridge.examples
    names = np.arange(len(examples.blocks), len(examples.truth))
    rows = np.concatenate([ridge.rows, names])
    inputs = _inputs(embedded, rows)
    lengths = np.array([len(ids) for ids in inputs["input_ids"]])
    obstacle = _obstacle(embedded, lengths, plan.budget)
    if obstacle:
        log.info("No layers are tuned, because %s.", obstacle)
        return None

    from finetide.models.ridge.top_layers import Tuner  # only now, as it loads torch

    lower = embedded.below_top_layers()
    lower_ridge = CalibratedRegression.calibrated(lower, best_ridge(lower), ridge.rows)
    encoder = embedded.ensemble.first
    states = encoder.lower_states(inputs)  # by the graph that will answer, with its rounding
    release_memory()
    tuner = Tuner(encoder, states, examples.truth[rows], examples.spec, plan.settings.precision)

    folds = np.full(len(rows), -1)  # a class's name is never left out
    folds[: len(ridge.rows)] = (
        np.unique(examples.blocks[ridge.rows], return_inverse=True)[1] % FOLDS
    )
    steps = _steps(lengths, plan.budget)
    logits = np.zeros_like(ridge.outputs)
    by_fold = []
    for fold in range(FOLDS):
        seed = [plan.settings.seed, fold]
        after_step = partial(_report_step, report, fold, steps)
        tuned = tuner.tune(np.flatnonzero(folds != fold), steps, BATCH_SIZE, seed, after_step)
        left_out = np.flatnonzero(folds == fold)
        logits[left_out] = tuner.logits(left_out)
        if not fold and lower_ridge.loss_on(left_out, logits[left_out]) > ridge.loss_on(left_out):
            log.info("Tuning the top layers adds nothing on the first fold, so it stops there.")
            return None
        by_fold.append(tuned)
    return Blend(lower_ridge.blended(logits), Tuned.mean(by_fold), tuner.hardware.precision)


def _inputs(embedded: Embedded, rows: Array) -> dict[str, Tokens]:
    length = min(TUNED_TOKENS, embedded.ensemble.length)
    ids = [cut(embedded.examples.tokens[row], length) for row in rows]
    types = embedded.types and [cut(embedded.types[row], length) for row in rows]
    return embedded.ensemble.first.inputs(ids, types)


def _obstacle(embedded: Embedded, lengths: Array, budget: int) -> str | None:
    architecture = embedded.ensemble.first.architecture
    if not (architecture.has_stack and lower_layers(architecture.layers)):
        return "the encoder has no top layers of their own"
    if len(np.unique(embedded.examples.blocks)) < FEWEST_BLOCKS:
        return "the rows are few"
    if lengths.mean() > USUAL_TOKENS * budget:
        return "the texts are long"
    if lengths.sum() > HELD_TOKENS * budget:
        return "the rows are many"
    return None


def _steps(lengths: Array, budget: int) -> int:
    """Fewer for long texts, but enough to see each of a fold's rows once."""
    usual = min(STEPS, round(FOLD_TOKENS / BATCH_SIZE / lengths.mean()))
    one_pass = round(len(lengths) * (1 - 1 / FOLDS) / BATCH_SIZE)
    return int(max(usual, one_pass) * budget)


def _report_step(report: Report, fold: int, steps: int, step: int) -> None:
    report(Update("Step", fold * steps + step, FOLDS * steps, f"fold {fold + 1} of {FOLDS}"))
