"""The frozen recipe: one pass over the rows, and a linear model as the output layer."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from finetide.data.dataset import Dataset, texts_of
from finetide.evaluation.linear import as_features, best_penalty, fit_linear
from finetide.evaluation.metrics import metric_of_logits
from finetide.models.finetuning.calibration import calibrate
from finetide.models.finetuning.job import Job, Progress, Report
from finetide.models.finetuning.loop import write_output
from finetide.models.finetuning.objectives import Metric
from finetide.models.finetuning.recipes import THIN_VALIDATION
from finetide.models.finetuning.start import supervised
from finetide.models.transformer import heads
from finetide.models.transformer.forward import load_transformer, pooled_states
from finetide.models.transformer.hardware import choose_hardware
from finetide.models.transformer.loading import if_present, load_tokenizer
from finetide.models.transformer.memory import reusing_memory
from finetide.models.transformer.rows import Indexes, Rows
from finetide.models.transformer.threads import sharing_cores
from finetide.store.arrow import read_table

TRIAL_ROWS, TRIAL_TOKENS = 500, 128


@torch.no_grad()
def fit_frozen(job: Job, output: Path, metric: Metric, report: Report) -> None:
    """Write model/ and training.json to `output`, as a fine-tuning does."""
    hardware = choose_hardware(job.settings.device, "fp32")
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    train, validation = (read_table(job.data / split) for split in ("train", "validation"))
    encoder, _ = supervised(metric)(job, tokenizer, Rows(train, tokenizer), hardware)
    if job.settings.precision == "auto":
        hardware = hardware.for_width(encoder.model.config.hidden_size)
    rows, started = Rows(pa.concat_tables([train, validation]), tokenizer), time.monotonic()
    batches = rows.by_length(encoder.batch_size)
    np.random.default_rng(0).shuffle(batches)  # so that the first ones tell how long all take
    progress = Progress(len(batches), 0.0, examples=len(train), best_epoch=1)

    def reporting() -> Iterator[Indexes]:
        for indexes in batches:
            yield indexes
            progress.step, progress.seconds = progress.step + 1, time.monotonic() - started
            report(progress)

    layer = heads.output_layer(encoder.model)
    with reusing_memory(), sharing_cores(), hardware.autocast():
        seen = heads.inputs_of(layer, encoder, rows, reporting())
    features, truth = seen.float().cpu().numpy()[np.concatenate(batches).argsort()], rows.labels()
    known, spec, balanced = len(train), job.spec, job.settings.class_weights == "balanced"
    if len(validation) < THIN_VALIDATION and known > 1:
        c, _ = best_penalty(features[:known], truth[:known], spec, balanced)
    else:
        c, _ = best_penalty(features, truth, spec, balanced, len(validation))
    linear = fit_linear(features[:known], truth[:known], spec, c, balanced)
    layer.weight.copy_(torch.tensor(linear.weight))
    if layer.bias is not None:
        layer.bias.copy_(torch.tensor(linear.bias))
    logits = linear.logits(features[known:])
    progress.scores = [metric(logits, truth[known:])]
    progress.temperature = calibrate(encoder.model, logits, truth[known:])
    progress.seconds = time.monotonic() - started
    write_output(encoder, progress, hardware, output)


def trial_score(checkpoint: Path, dataset: Dataset, metric: str, device: str) -> float:
    """How well a base model suits the rows: a frozen fit on a sample of them, over folds."""
    encoder = load_transformer(checkpoint, "encoder", if_present(device))
    table, spec = dataset.table("train"), dataset.spec
    encoder.tokenizer.model_max_length = TRIAL_TOKENS
    chosen = np.sort(dataset.hashes("train").argsort()[:TRIAL_ROWS])
    features = as_features(pooled_states(encoder, texts_of(table.take(chosen))))
    truth = dataset.truth("train")[chosen]
    return metric_of_logits(metric, truth, best_penalty(features, truth, spec, False)[1], spec)
