"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from finetide.candidate import Evaluation, Fitted
from finetide.config.sections import GateConfig
from finetide.data.dataset import Dataset
from finetide.files import digest_of_json
from finetide.promotion.champion import Decision, decision_of, unopposed
from finetide.registry.versions import CHAMPION, Registry, Version


def gate(
    version: Version, fitted: Fitted, evaluation: Evaluation, dataset: Dataset, config: GateConfig
) -> tuple[Decision, bool]:
    """The decision, and whether it had been made before."""
    rows = dataset.ref.digest(f"{dataset.held_out}.arrow")
    key = digest_of_json([rows, [config.keyed(), fitted.metric, dataset.spec.positive_index]])[:16]
    version = Registry().get(str(version))
    if decision := decision_of(version, key):
        return decision, True
    if CHAMPION in version.aliases and decision_of(version):  # its own verdict and report stay
        return unopposed(version), True

    from finetide.promotion.gate import judge

    return judge(version, fitted, evaluation, dataset, config, key), False
