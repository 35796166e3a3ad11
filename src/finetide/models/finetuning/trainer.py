"""The trainer that fine-tunes a whole model. Run as a module, it is one of `train.processes`."""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import Dataset, texts_of
from finetide.errors import UserError
from finetide.evaluation.metrics import metric_of_logits
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.record import TrainingLog, Trial
from finetide.models.finetuning import job
from finetide.models.finetuning.job import Job, Masking, Progress, Settings
from finetide.models.finetuning.mlm import pretraining
from finetide.models.finetuning.recipes import suitable_epochs
from finetide.models.plan import PARENT_ROWS_FILE, REQUEST, Plan, TrainingRequest
from finetide.models.trainer import (
    Encoded,
    Report,
    Tokenization,
    TrainingResult,
    Update,
    training_key,
)
from finetide.models.transformer.loading import checked_limit, clipped, load_tokenizer
from finetide.store.arrow import read_table
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Step, Store
from finetide.system.environment import torchrun_rank
from finetide.system.files import read_json
from finetide.system.text import duration

MODULE = "finetide.models.finetuning.trainer"
COUNTS_FILE = "counts.npy"
SAMPLED_ROWS = 2000
SHORTEST_LIMIT = 64  # tokens
ESTIMATE_AFTER_SECONDS = 5

log = logging.getLogger(__name__)


class FineTuningTrainer:
    reads: tuple[str, ...] = ("train", "validation", "tokenizer")

    def cannot_obey(self, setting: str, value: object) -> bool:
        return False

    def tokenization(self, plan: Plan, dataset: Dataset, base: Path, folder: Path) -> Tokenization:
        config = read_json(base / "config.json")
        limit = checked_limit(config, plan.max_length, plan.base.checkpoint)
        tokenizer = load_tokenizer(base, plan.trust_remote_code)
        if not type(tokenizer).__module__.startswith("transformers."):
            raise UserError(
                f"{plan.base.checkpoint} has a tokenizer class of its own, which MLflow cannot "
                "register. Choose a model with one of transformers' tokenizers."
            )

        # Every user of the model cuts where its tokenizer says. `auto` shortens only the training.
        if plan.max_length == "auto":
            tokenizer.model_max_length = limit
            max_length = min(_usual_length(dataset, tokenizer, limit), limit)
        else:
            max_length = plan.max_length or limit
            tokenizer.model_max_length = max_length
        tokenizer.save_pretrained(folder / "tokenizer")

        padding = "max_length" if plan.pads_to_max_length else False
        options = {"max_length": max_length, "truncation": True, "padding": padding}
        encode = _split_long_texts if dataset.spec.task == "mlm" else _cut_long_texts
        return Tokenization(partial(encode, tokenizer, options), max_length)

    def fit(
        self, request: TrainingRequest, store: Store, folder: Path, report: Report
    ) -> TrainingResult:
        _train(request, store, folder, _Reporter(report))
        training_log = TrainingLog(**read_json(folder / "training.json"))
        plan = request.plan
        score = training_log.scores[training_log.best_epoch - 1]
        trial = Trial(
            checkpoint=plan.base.checkpoint,
            recipe=plan.recipe,
            score=-score if plan.masking else score,  # a loss is negated, so that higher is better
            seconds=training_log.seconds,
            chosen=True,
            learning_rate=training_log.learning_rate,
            seed=plan.settings.seed,
            scored_on="validation",
        )
        predictions = None if plan.masking else _on_validation(request, store, folder / "model")
        return TrainingResult(predictions, training_log, [trial])


def job_for(request: TrainingRequest, store: Store) -> Job:
    """The request in the terms of the training loop, which knows nothing of the store."""
    plan = request.plan
    settings = replace(Settings.of(plan.settings), epochs=epochs_for(request, store))
    return Job(
        base=store.folder(plan.start),
        data=store.folder(request.rows),
        spec=request.spec,
        settings=settings,
        masking=Masking(**plan.masking or {}),
        token_counts=_token_counts(request, store) if plan.masking else None,
        rows=store.folder(plan.parent.rows) / PARENT_ROWS_FILE if plan.parent else None,
        pooling=plan.base.pooling_for(request.spec.is_pair),
        random_init=plan.random_init,
        grow_head=plan.parent is not None,
        trust_remote_code=plan.trust_remote_code,
    )


def epochs_for(request: TrainingRequest, store: Store) -> int:
    settings = request.plan.settings
    if settings.epochs:
        return settings.epochs
    masks = read_table(store.folder(request.rows) / "train")["attention_mask"]
    tokens = pc.sum(pc.list_flatten(masks)).as_py()
    return suitable_epochs(len(masks), tokens, settings.batch_size, request.plan.budget)


def _usual_length(dataset: Dataset, tokenizer: Any, limit: int) -> int:
    """The power of two that holds 99% of the training rows whole."""
    rows = dataset.table("train")
    sample = texts_of(rows.take(np.arange(0, len(rows), len(rows) // SAMPLED_ROWS + 1)))
    starts = (clipped(tokenizer, column, limit) for column in sample)
    lengths = [len(ids) for ids in tokenizer(*starts, verbose=False)["input_ids"]]
    return int(max(2 ** math.ceil(math.log2(np.percentile(lengths, 99))), SHORTEST_LIMIT))


def _cut_long_texts(tokenizer: Any, options: dict[str, Any], rows: pa.Table) -> Encoded:
    limit = options["max_length"]
    texts = [clipped(tokenizer, column, limit) for column in texts_of(rows)]
    encoded = tokenizer(*texts, **options)

    # A row that fills its length may have been cut, or may just fit.
    full = [row for row, mask in enumerate(encoded["attention_mask"]) if sum(mask) == limit]
    too_long = 0
    if full:
        uncut = tokenizer(*([column[row] for row in full] for column in texts), verbose=False)
        too_long = sum(len(ids) > limit for ids in uncut["input_ids"])
    return Encoded(rows, dict(encoded), too_long)


def _split_long_texts(tokenizer: Any, options: dict[str, Any], rows: pa.Table) -> Encoded:
    """In pretraining, each text stands alone, and a long one becomes several rows."""
    if not (tokenizer.mask_token and tokenizer.is_fast):
        raise UserError(
            "The model has no fast tokenizer with a mask token. "
            "Pretrain a masked language model such as BERT or RoBERTa."
        )
    columns = texts_of(rows)
    texts = [text for row in zip(*columns, strict=True) for text in row]
    encoded = tokenizer(texts, return_overflowing_tokens=True, **options)
    origins = np.array(encoded["overflow_to_sample_mapping"])
    pieces = rows.select(["idx"]).take(origins // len(columns))
    return Encoded(pieces, dict(encoded), int((np.bincount(origins) > 1).sum()))


def _token_counts(request: TrainingRequest, store: Store) -> Path:
    """How often each token occurs, which pretraining weighs its masks by."""

    def build(folder: Path) -> None:
        counts = pretraining.token_counts(
            store.folder(request.rows), request.plan.trust_remote_code
        )
        np.save(folder / COUNTS_FILE, counts)

    step = Step("count", 1, build, {"rows": request.rows.digest("train", "tokenizer")})
    return store.folder(store.run(step)) / COUNTS_FILE


class _Reporter:
    """Passes the loop's progress on, and says once how long the training will take."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.has_estimated = False

    def __call__(self, progress: Progress) -> None:
        self.report(Update("Step", progress.step, progress.total_steps, progress.note))
        if not self.has_estimated and progress.seconds > ESTIMATE_AFTER_SECONDS:
            log.info("Training has about %s to go.", duration(progress.seconds_left))
            self.has_estimated = True


def _train(request: TrainingRequest, store: Store, folder: Path, report: job.Report) -> None:
    """In this process alone, among those of the user's torchrun, or in several that it starts."""
    from finetide.models.finetuning import distributed

    settings = request.plan.settings
    order = REQUEST.dump_json(request)
    own_job = job_for(request, store)  # so that its files are fetched once, not by every process
    if torchrun_rank() is not None:
        distributed.announce(order)
    elif settings.processes > 1:
        distributed.launch(MODULE, order, settings.processes, settings.device, folder, report)
        return
    _run_loop(request, own_job, store, folder, report)


def take_part(order: bytes, output: Path = Path(), report: job.Report = lambda _: None) -> None:
    """One process's part of a training that several share."""
    request = REQUEST.validate_json(order)
    store = Store()
    _run_loop(request, job_for(request, store), store, output, report)


def _run_loop(
    request: TrainingRequest, own_job: Job, store: Store, output: Path, report: job.Report
) -> None:
    from finetide.models.finetuning import loop, start
    from finetide.models.finetuning.mlm import masking

    def metric(logits: Any, truth: Any) -> float:
        return metric_of_logits(request.plan.metric, truth, logits, request.spec)

    begin = masking.start if request.plan.masking else start.supervised(metric)
    loop.train(own_job, output, begin, StoredCheckpoints(store, training_key(request)), report)


def _on_validation(request: TrainingRequest, store: Store, model: Path) -> Predictions:
    """The validation rows chose the epoch and the temperature, so they do not measure."""
    from finetide.models.transformer import torch_model
    from finetide.models.transformer.rows import Rows

    plan = request.plan
    trained = torch_model.load(model, plan.settings.device, plan.trust_remote_code)
    folder = store.folder(request.rows)
    validation = read_table(folder / "validation").drop_columns("labels")
    outputs = trained.outputs_of_tokens(Rows(validation, trained.transformer.tokenizer))
    rows = len(read_table(folder / "train")) + np.arange(len(validation))
    return Predictions(rows, outputs.scores, outputs.features, measures=np.zeros(len(rows), bool))


if __name__ == "__main__":
    from finetide.models.finetuning.distributed import as_launched

    as_launched(take_part)
