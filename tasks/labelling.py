"""The tasks of `review` and `monitor`."""

import pyarrow as pa

from finetide.candidate import Base
from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data import unlabelled
from finetide.data.dataset import Dataset
from finetide.evaluation.metrics import Array
from finetide.labelling.drift import Drift
from finetide.labelling.learning_curve import LearningCurve
from finetide.labelling.next_rows import Pick
from finetide.labelling.outlook import Known, Scored
from finetide.registry.versions import Version
from finetide.spec import Spec
from finetide.steps import review as review_step
from finetide.steps import score as score_step
from finetide.store.store import Store
from finetide.tasks import artifacts
from finetide.tasks.caching import step_task


@step_task
def read_texts(
    source: str, data: DataConfig, spec: Spec, newest: int | None = None
) -> tuple[pa.Table, bool]:
    return unlabelled.from_source(source, data, spec, newest), False


@step_task
def embed(base: Base, rows: pa.Table, config: Config) -> tuple[Array, bool]:
    with artifacts.rows_progress(str(config.name)) as report:
        return score_step.embed(Store(), base, rows, config, report)


@step_task
def score(version: Version, rows: pa.Table, device: str) -> tuple[Scored, bool]:
    with artifacts.rows_progress(version.name) as report:
        return score_step.score(Store(), version, rows, device, report)


@step_task
def cross_fit(
    base: Base, states: Array, dataset: Dataset, metric: str
) -> tuple[tuple[Array, LearningCurve], bool]:
    return review_step.cross_fit(Store(), base, states, dataset, metric)


@step_task
def choose_rows(
    version: Version, pool: Scored, known: Known, labelled: pa.Table, count: int
) -> tuple[list[Pick], bool]:
    return review_step.choose_rows(Store(), version, pool, known, labelled, count)


@step_task
def compare(
    version: Version, recent: Scored, known: Known, own: pa.Table, rows: int
) -> tuple[Drift, bool]:
    return review_step.compare(Store(), version, recent, known, own, rows)
