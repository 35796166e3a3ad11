"""The steps of a run, from rows in memory to a model, with no flow and no registry."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.estimator.fitted import FittedModel
from finetide.estimator.scratch import ScratchStore
from finetide.evaluation.estimate import estimate_of
from finetide.evaluation.predictions import (
    Predictions,
    measures_agreement,
    representative_predictions,
)
from finetide.evaluation.record import Estimate
from finetide.evaluation.scores import Array, answers_of
from finetide.registry.versions import Registry
from finetide.spec import SPLITS
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import Download
from finetide.steps.evaluate import Evaluation, evaluate, find_blocks
from finetide.steps.train import TrainedModel, train_best
from finetide.steps.training_requests import tokenize_and_select
from finetide.steps.validate import validate
from finetide.store import pruning
from finetide.store.arrow import write_table
from finetide.store.store import Step
from finetide.system.environment import NO_TELEMETRY, QUIET, set_defaults
from finetide.system.files import digest_of_file
from finetide.system.progress import console

ROWS_FILE = "000000-train.arrow"  # as the download step calls its files
# Messages are written for the command line.
_PYTHON_NAMES = {
    "--set ": "the setting ",
    "--text": "`text`",
    "--column": "`columns`",
    "--label": "y",
    "--model": "`model`",
}


@dataclass(frozen=True)
class Fit:
    model: FittedModel
    estimate: Estimate
    warnings: list[str]


class _NoRegistry(Registry):
    """It has no model, and so never opens MLflow."""

    def names(self) -> list[str]:
        return []

    def model(self, name: str) -> None:
        return None


def train(rows: pa.Table, config: Config) -> Fit:
    with (
        quietly(),
        pruning.protecting_inputs(),
        tempfile.TemporaryDirectory(prefix="finetide-fit-") as scratch,
    ):
        context = Context(ScratchStore(Path(scratch)), _NoRegistry(), learns_from_all=True)
        try:
            return _run_steps(context, _stored(context, rows, Path(scratch)), config)
        except UserError as error:
            raise UserError(_in_python(str(error))) from None


def _run_steps(context: Context, files: Download, config: Config) -> Fit:
    dataset = validate(context, files, config)
    plans = choose_model(context, config, dataset)  # only one, as a choice needs test rows
    blocks = find_blocks(context, dataset)
    requests = tokenize_and_select(context, plans, dataset, blocks)
    trained = train_best(context, requests, dataset, blocks)
    # TF-IDF's yardstick would take a fold about as long as its ridge does.
    evaluation = evaluate(context, trained, dataset, config, tfidf=None)
    estimate = _headline(evaluation, dataset, blocks, trained)

    summary = dataset.summary()
    spec = evaluation.record.spec  # with its thresholds
    plan = trained.plan
    device = plan.settings.device
    model = FittedModel(trained.folder, spec, device, plan.trust_remote_code, summary.rows_read)
    return Fit(model, estimate, list(map(_in_python, summary.warnings)))


def _headline(
    evaluation: Evaluation, dataset: Dataset, blocks: Array, trained: TrainedModel
) -> Estimate:
    spec = evaluation.record.spec
    scored = Predictions.load(evaluation.folder)
    measured = representative_predictions(scored, dataset, blocks, trained.result.learned)
    estimate = estimate_of(
        evaluation.record.metric,
        dataset.truth(*SPLITS)[measured.rows],
        answers_of(measured.scores, spec),
        spec,
        measured.method,
        blocks[measured.rows],
    )
    return replace(estimate, is_agreement=measures_agreement(dataset))


def _stored(context: Context, rows: pa.Table, scratch: Path) -> Download:
    file = scratch / ROWS_FILE
    write_table(rows, file)

    def build(folder: Path) -> None:
        file.rename(folder / ROWS_FILE)

    ref = context.store.run(Step("download", 1, build, {ROWS_FILE: digest_of_file(file)}))
    return Download(ref, {ROWS_FILE: "X"})


def _in_python(message: str) -> str:
    for flag, name in _PYTHON_NAMES.items():
        message = message.replace(f" {flag}", f" {name}")
    return message


@contextmanager
def quietly() -> Iterator[None]:
    """Draw no bar and print no line. A program that has set logging up still gets the log."""
    set_defaults(NO_TELEMETRY | QUIET)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook with no widgets
        from huggingface_hub.utils.tqdm import (
            are_progress_bars_disabled,
            disable_progress_bars,
            enable_progress_bars,
        )

    handler = logging.NullHandler()  # without any, Python prints the warnings
    was_interactive = console.is_interactive
    had_bars = not are_progress_bars_disabled()

    logging.getLogger("finetide").addHandler(handler)
    console.is_interactive = False
    if had_bars:
        disable_progress_bars()
    try:
        yield
    finally:
        logging.getLogger("finetide").removeHandler(handler)
        console.is_interactive = was_interactive
        if had_bars:
            enable_progress_bars()
