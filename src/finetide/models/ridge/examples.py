"""What a ridge learns from, and the calibration that turns its outputs into logits."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from finetide.data.beside import Columns
from finetide.evaluation.calibration import calibrated_logits, fit_calibration
from finetide.evaluation.predictions import ENOUGH_ROWS
from finetide.evaluation.scores import Array
from finetide.models.encoders.tokens import Tokens
from finetide.spec import PATH_SEPARATOR, Spec

CALIBRATION_ROWS = 3000
RARITY_POWER = 0.3  # a label's outputs shrink with about this power of its share of the rows
LEAST_SLOPE = 2.0  # that of the ridge's own probabilities, near a half
EXTRA_LEAF_ROWS = 5  # a leaf is favoured as if it had so many rows more


@dataclass(frozen=True)
class MachineLabels:
    """For each labelled row."""

    answers: Array  # the class that the machine gave, or NO_ANSWER
    is_only_label: Array  # whether no person gave one
    is_picked: Array  # whether a model chose the row for a person, or its suggestion was taken

    def only(self, rows: Array) -> "MachineLabels":
        return MachineLabels(self.answers[rows], self.is_only_label[rows], self.is_picked[rows])


@dataclass(frozen=True)
class Examples:
    """The labelled rows, and then a row for each class's name or description."""

    spec: Spec
    tokens: Tokens
    vectors: list[Array]  # by encoder
    truth: Array  # values are in standard units
    blocks: Array  # of the labelled rows
    # How far the class prior is evened out: at 1, every class is as likely as any other.
    class_balance: float = 0.0
    columns: Columns | None = None  # those of a class's name are missing
    machine: MachineLabels | None = None

    def only(self, rows: Array) -> Self:
        """These labelled rows, and the names."""
        names = np.arange(len(self.blocks), len(self.truth))
        kept = np.concatenate([rows, names])
        return replace(
            self,
            tokens=[self.tokens[row] for row in kept],
            vectors=[vectors[kept] for vectors in self.vectors],
            truth=self.truth[kept],
            blocks=self.blocks[rows],
            columns=None if self.columns is None else self.columns[kept],
            machine=self.machine and self.machine.only(rows),
        )

    @cached_property
    def by_people(self) -> Array:
        """Whether a person gave each labelled row's label."""
        return ~self.machine.is_only_label if self.machine else np.ones(len(self.blocks), bool)

    @cached_property
    def is_trusted(self) -> Array:
        """For every row: whether it is a person's, or a class's name."""
        return np.pad(self.by_people, (0, len(self.truth) - len(self.blocks)), constant_values=True)

    def measuring(self, rows: Array) -> Array:
        """Those of these rows that show best what is true: people's, and of those the unpicked."""
        if self.machine:
            for is_kept in (self.by_people, ~self.machine.is_picked):
                if is_kept[rows].sum() >= ENOUGH_ROWS:
                    rows = rows[is_kept[rows]]
        return rows

    def some(self, most: int) -> Array:
        """So many labelled rows at most, drawn block by block, and the same each time."""
        turns = np.random.default_rng(0).permutation(self.blocks.max() + 1)
        return np.sort(np.argsort(turns[self.blocks], kind="stable")[:most])

    @cached_property
    def targets(self) -> Any:
        """A sparse [rows, outputs]: the values, or ones for a row's classes."""
        if self.spec.is_single_label:
            return sparse.eye_array(len(self.spec.labels), format="csr")[self.truth]
        return sparse.csr_array(self.truth.reshape(len(self.truth), -1), dtype=np.float64)

    @cached_property
    def class_prior(self) -> Array:
        """Each class's share of the rows, or of people's rows if there are enough."""
        has_enough = self.by_people.sum() >= ENOUGH_ROWS
        targets = self.targets[self.is_trusted] if has_enough else self.targets
        return np.asarray(targets.sum(0).clip(1) / targets.shape[0])

    @cached_property
    def kinships(self) -> list[Array]:
        """For each level above the last, whether two labels share their path down to it."""
        paths = self.spec.paths
        kinships = []
        for depth in range(1, max(map(len, paths), default=0)):
            ancestors = np.array([PATH_SEPARATOR.join(path[:depth]) for path in paths])
            kinships.append((ancestors[:, None] == ancestors).astype(np.float32))
        return kinships


def name_in_words(label: str) -> str:
    """`card_lost` and `cardLost` as a person would write them."""
    return re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", label)


@dataclass(frozen=True)
class Calibration:
    """Logits are `scale · outputs + tuned · (a tuned model's logits) + bias`.

    With levels, a leaf's logit also gets a part of each ancestor's output. A ridge is linear in
    its targets, so that output is the sum of the ancestor's leaves', and rests on all their rows.
    """

    scale: Array  # by label
    tuned: float
    bias: Array
    loss: float  # on the left-out rows that it was fitted to
    from_ancestors: Array | None = None  # [leaf, leaf]: what each output adds to each logit

    def logits(self, outputs: Array, tuned_logits: Array | float = 0) -> Array:
        return np.asarray(self.scaled(outputs) + self.tuned * tuned_logits + self.bias)

    def scaled(self, outputs: Array) -> Array:
        """The linear part, which applies to a ridge's weights as it does to its outputs."""
        if self.from_ancestors is None:
            return np.asarray(outputs * self.scale)
        return np.asarray(outputs * self.scale + outputs @ self.from_ancestors)

    def in_units(self, spread: float, mean: float) -> Self:
        """From standard units to a regression's own."""
        bias = self.bias * spread + mean
        return replace(self, scale=self.scale * spread, tuned=self.tuned * spread, bias=bias)

    @classmethod
    def fit(
        cls, examples: Examples, rows: Array, outputs: Array, tuned_logits: Array | None = None
    ) -> Self:
        """Fit it to these rows' left-out outputs."""
        sample = np.flatnonzero(np.isin(rows, examples.measuring(rows)))
        sample = sample[:: len(sample) // CALIBRATION_ROWS + 1]
        truth = examples.truth[rows[sample]]
        scale = np.ones(outputs.shape[1])
        if examples.spec.task == "multilabel":
            scale = examples.class_prior**-RARITY_POWER

        kinships = examples.kinships
        parts = [outputs[sample] * scale, *(outputs[sample] @ kinship for kinship in kinships)]
        if tuned_logits is not None:
            parts.append(tuned_logits[sample])

        fit_weights = _fit_for_one_class if examples.spec.is_single_label else _fit_by_output
        weights, bias, loss = fit_weights(examples, parts, truth)
        tuned = 0.0 if tuned_logits is None else float(weights[len(parts) - 1])
        from_ancestors = None
        if kinships:
            from_ancestors = calibrated_logits(weights[1 : 1 + len(kinships)], kinships)
        return cls(weights[0] * scale, tuned, bias, loss, from_ancestors)


def _fit_for_one_class(
    examples: Examples, parts: list[Array], truth: Array
) -> tuple[Array, Array, float]:
    """The parts' weights, a bias towards rare classes, and the loss without that bias.

    The bias is logit adjustment (Menon and others, "Long-tail learning via logit adjustment",
    2021): each logit falls by a share of the logarithm of its class's prior.
    """
    weights, loss = fit_calibration(parts, [], truth, examples.spec)
    if len(parts) == 1 + len(examples.kinships):
        # Where the left-out rows show nothing, the bias alone would else decide the answers.
        weights[0] = max(weights[0], LEAST_SLOPE)

    prior = examples.class_prior
    if examples.kinships:
        # A leaf gets its parent's evidence, so a tiny one would take all its siblings' hard rows.
        prior = prior + EXTRA_LEAF_ROWS / len(examples.truth)
    log_prior = np.log(prior)
    bias = -examples.class_balance * (log_prior - log_prior.mean())
    [sharpness], _ = fit_calibration(
        [calibrated_logits(weights, parts) + bias], [], truth, examples.spec
    )
    return weights * sharpness, bias * sharpness, loss


def _fit_by_output(
    examples: Examples, parts: list[Array], truth: Array
) -> tuple[Array, Array, float]:
    """The same for values, and for labels that are each a yes or no of their own."""
    priors = [np.ones(parts[0].shape[1])]
    if examples.spec.labels:
        priors.append(np.log(examples.class_prior))
    weights, loss = fit_calibration(parts, priors, truth, examples.spec)

    bias = calibrated_logits(weights[len(parts) :], priors)
    # Thresholds do the balancing of labels, unless the user asks for balanced scores.
    if examples.spec.labels and examples.class_balance == 1:
        bias = bias - special.logit(examples.class_prior.clip(max=0.999))
    return weights, bias, loss
