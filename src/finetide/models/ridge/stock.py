"""The stock checkpoint in a ridge's folder: its first encoder, with a linear output layer.

Any tool that loads a transformers classifier can use it. With `model.stock_only` it is the model.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from finetide.evaluation.scores import Array
from finetide.models.encoders.architecture import ADDED_WEIGHTS_FILE
from finetide.models.encoders.encoder import WEIGHTS_FILE, Encoder
from finetide.models.ridge.examples import Calibration, Examples
from finetide.models.ridge.least_squares import LeastSquares
from finetide.spec import PROBLEM_TYPES, Spec
from finetide.system.files import read_json, write_json

PENALTIES = (12.0, 40.0, 120.0, 400.0, 1200.0, 4000.0)  # for features whose spread is 1
CONSTANT = 20  # a feature so large that the penalty hardly shrinks its weight, which is the bias


@dataclass(frozen=True)
class LinearHead:
    """A plain ridge regression on what the stock classifier's output layer reads."""

    inputs: Array
    mean: Array
    spread: float
    solution: LeastSquares
    penalty: float

    @classmethod
    def fit(cls, examples: Examples, inputs: Array, rows: Array) -> Self:
        """The penalty is the one that suits these rows, left out."""
        mean = inputs.mean(0, dtype=np.float64)
        spread = float(np.sqrt(inputs.var(0).mean())) or 1.0

        def features(wanted: Array) -> Array:
            standard = (inputs[wanted] - mean) / spread
            return np.pad(standard, [(0, 0), (0, 1)], constant_values=CONSTANT)

        solution = LeastSquares.fit(features, examples.targets)
        by_penalty = solution.left_out(rows, examples.blocks[rows], PENALTIES)
        losses = [Calibration.fit(examples, rows, outputs).loss for outputs in by_penalty]
        return cls(inputs, mean, spread, solution, PENALTIES[np.argmin(losses)])

    def left_out(self, rows: Array, blocks: Array) -> Array:
        [outputs] = self.solution.left_out(rows, blocks, [self.penalty])
        return outputs

    def features(self, rows: Array) -> Array:
        return np.asarray(self.inputs[rows])

    def output_layer(self, calibration: Calibration) -> dict[str, Array]:
        """The weight and the bias that give calibrated logits from the raw inputs."""
        weights = self.solution.weights(self.penalty)
        slopes = weights[:-1] / self.spread
        intercept = CONSTANT * weights[-1] - self.mean @ slopes
        return {"weight": calibration.scaled(slopes).T, "bias": calibration.logits(intercept)}


def write_checkpoint(
    encoder: Encoder, output_layer: dict[str, Array], spec: Spec, tokenizer: Path, folder: Path
) -> None:
    architecture = encoder.architecture
    tensors = encoder.fp32_weights()
    tensors |= load_file(architecture.folder / ADDED_WEIGHTS_FILE)
    for part, values in output_layer.items():
        tensors[f"{architecture.output_layer}.{part}"] = np.ascontiguousarray(values, np.float32)
    save_file(tensors, folder / WEIGHTS_FILE, {"format": "pt"})

    config = read_json(architecture.folder / "config.json")
    config["id2label"] = dict(enumerate(spec.output_names))
    config["label2id"] = {name: index for index, name in enumerate(spec.output_names)}
    config["problem_type"] = PROBLEM_TYPES[spec.task]
    write_json(folder / "config.json", config)
    for file in [*tokenizer.iterdir(), *encoder.folder.glob("*.py")]:
        shutil.copyfile(file, folder / file.name)
