"""Which rows can compare a model with the machine that labelled them."""

from dataclasses import dataclass

import numpy as np

from finetide.data.dataset import NO_ANSWER, Dataset
from finetide.evaluation.predictions import (
    Predictions,
    are_steered,
    distinct_predictions,
    representative_predictions,
    row_numbers_of,
)
from finetide.evaluation.scores import Array, answers_of, familiar_confidence
from finetide.evaluation.takeover import AnsweredRows
from finetide.spec import SPLITS, Spec

LEAST_TO_DOUBT = 20  # rows with both labels
BELOW_CHANCE = 0.2  # of the agreement that guessing would reach


@dataclass(frozen=True)
class MachineRows:
    """A model's honest scores for the rows that the machine was asked about."""

    dataset: Dataset
    blocks: Array
    sample: Predictions  # they stand for all the rows that the machine gives a class
    checked: Predictions  # random rows that people labelled

    @property
    def choosing(self) -> Predictions:
        """The checked rows that may choose a threshold."""
        return _without_test_rows(self.checked, self.dataset)

    def answered(self, predictions: Predictions, spec: Spec) -> AnsweredRows:
        rows = predictions.rows
        return AnsweredRows(
            confidence=familiar_confidence(predictions.scores, predictions.distances, spec),
            model=answers_of(predictions.scores, spec),
            machine=self.dataset.machine_answers(*SPLITS)[rows],
            truth=self.dataset.truth(*SPLITS)[rows],
            blocks=self.blocks[rows],
        )


def has_machine_labels(dataset: Dataset) -> bool:
    return bool((dataset.machine_answers(*SPLITS) != NO_ANSWER).any())


def has_only_mistakes_labelled(dataset: Dataset) -> bool:
    """Whether people confirm the machine far less often than they would confirm a guess."""
    machine = dataset.machine_answers(*SPLITS)
    by_machine = dataset.by_machine(*SPLITS)
    has_both = (machine != NO_ANSWER) & ~by_machine & ~are_steered(dataset)
    if has_both.sum() < LEAST_TO_DOUBT or not by_machine.any():
        return False

    answers = machine[has_both]
    truth = dataset.truth(*SPLITS)[has_both]
    return bool(np.mean(answers == truth) < BELOW_CHANCE / len(dataset.spec.labels))


def unknown_share(dataset: Dataset) -> float:
    """The share of rows on which the machine may be right with a class that the model lacks."""
    labellers = dataset.summary().labellers
    return labellers.unknown_share if labellers else 0.0


def machine_rows(
    predictions: Predictions, dataset: Dataset, blocks: Array, learned: list[str]
) -> MachineRows | None:
    """None unless the machine gave a class to some of the rows that have scores."""
    sample = _sample(_without_test_rows(predictions, dataset), dataset)
    if not len(sample.rows):
        return None

    # A refusal is a wrong answer. A row that the machine never saw says nothing about it.
    is_refused = dataset.context(*SPLITS)["refused"].to_numpy()
    is_asked = is_refused | (dataset.machine_answers(*SPLITS) != NO_ANSWER)
    is_checked = is_asked & ~dataset.by_machine(*SPLITS) & ~are_steered(dataset)
    measured = representative_predictions(predictions, dataset, blocks, learned)
    return MachineRows(
        dataset,
        blocks,
        sample=distinct_predictions(sample, dataset, blocks),
        checked=measured.on(is_checked[measured.rows]),
    )


def _sample(predictions: Predictions, dataset: Dataset) -> Predictions:
    """A fair sample of the rows that the machine gave a class.

    Rows that were sent to the machine because a model was unsure are left out. Rows that were sent
    on to a person for disagreeing stay in, or the rest would agree too well. But of many machine's
    rows only some have scores, and so only as large a share of the picked ones is kept.
    """
    by_machine = dataset.by_machine(*SPLITS)
    is_steered = are_steered(dataset)
    is_scored = np.isin(np.arange(len(by_machine)), predictions.rows)
    of_machine = is_scored[by_machine & ~is_steered]
    scored_share = of_machine.mean() if len(of_machine) else 1

    is_drawn = np.random.default_rng(0).random(len(by_machine)) < scored_share
    is_fair = ~is_steered | (~by_machine & is_drawn)
    has_class = dataset.machine_answers(*SPLITS) != NO_ANSWER
    return predictions.on((is_fair & has_class)[predictions.rows])


def _without_test_rows(predictions: Predictions, dataset: Dataset) -> Predictions:
    return predictions.on(~np.isin(predictions.rows, row_numbers_of(dataset, "test")))
