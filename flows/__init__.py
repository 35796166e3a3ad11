"""Prefect flows: the order of the steps."""

import finetide.tasks  # noqa: F401  (sets Prefect's defaults before it is imported)
from finetide.flows.pipeline import pretrain_pipeline, train_pipeline
from finetide.flows.result import RunResult

__all__ = ["RunResult", "pretrain_pipeline", "train_pipeline"]
