"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from finetide.candidate import Evaluation, Fitted
from finetide.config.sections import Config
from finetide.data.dataset import Dataset
from finetide.promotion.champion import Decision, standing
from finetide.registry.versions import Registry, Version
from finetide.system.files import digest_of_json


def gate(
    version: Version, fitted: Fitted, evaluation: Evaluation, dataset: Dataset, config: Config
) -> tuple[Decision, bool]:
    """The decision, and whether it had been made before."""
    rows = dataset.ref.digest(f"{dataset.held_out}.arrow")
    key = digest_of_json([rows, [config.gate.keyed(), fitted.metric, dataset.spec.positive_index]])[
        :16
    ]
    registry = Registry()
    if decision := standing(registry.get(str(version)), registry.champion(version.name), key):
        return decision, True

    from finetide.promotion.gate import judge

    return judge(version, fitted, evaluation, dataset, config, key), False
