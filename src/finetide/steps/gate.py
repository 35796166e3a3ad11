"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from collections.abc import Callable
from pathlib import Path

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.decision import Decision
from finetide.evaluation.estimate import Measured
from finetide.evaluation.record import Record
from finetide.registry.champion import staleness
from finetide.registry.decisions import announce_once, standing_decision
from finetide.registry.versions import Version
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.validate import unfit_settings
from finetide.system.files import digest_of_json


@step
def gate(
    context: Context,
    version: Version,
    record: Record,
    dataset: Dataset,
    measured: Measured | None,
    config: Config,
    held_out_loss: Callable[[Path], float] | None = None,
) -> tuple[Decision, str | None]:
    """Decide whether the version becomes champion, and warn if the champion looks out of date.

    A masked language model has no measured rows. It is judged by `held_out_loss`, which gives the
    loss of the model in a folder on this data set's validation rows.
    """
    registry = context.registry
    broken_rules = _broken_rules(config, record)
    key = _decision_key(record, dataset, config, broken_rules)

    decision = standing_decision(registry.get(str(version)), registry.champion(version.name), key)
    context.cached = decision is not None
    if decision is None:
        # A cached run loads neither a model nor the plots.
        from finetide.steps.judge import Challenger, judge

        challenger = Challenger(version, record, measured, config, broken_rules, held_out_loss)
        decision = judge(registry, challenger, key)

    stale = staleness(registry, version, dataset.hashes(*SPLITS))

    def announce(news: Decision) -> None:
        context.announce("promoted" if news.promote else "refused", version, news.reason)
        if stale:
            context.announce("stale", registry.get(version.name), stale)

    announce_once(registry, version, announce)
    return decision, stale


def _decision_key(record: Record, dataset: Dataset, config: Config, broken_rules: list[str]) -> str:
    """The digest of what a decision depends on, apart from the two models."""
    gate_settings = config.gate.model_dump()
    gate_settings["on_inconclusive"] = config.gate.on_inconclusive or "auto"
    settings: list[object] = [gate_settings, record.metric, record.spec.positive_index]
    if broken_rules:
        settings.append(broken_rules)

    if record.takeover:  # the same model is judged anew once people's rows measure it
        settings.append(record.measures_agreement)

    test_rows = dataset.ref.digest(f"{dataset.held_out}.arrow")
    return digest_of_json([test_rows, settings])[:16]


def _broken_rules(config: Config, record: Record) -> list[str]:
    """Where the version does not answer by the threshold that the user relies on."""
    promises_nothing = config.evaluate.threshold in (None, "best_f1", 0.5)
    if record.spec.task == "mlm" or promises_nothing:
        return []

    unfit = unfit_settings(record.spec, config)
    return [f"the threshold cannot be applied ({problem})" for problem in unfit] + record.unmet
