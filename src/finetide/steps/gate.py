"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.estimate import Measured
from finetide.evaluation.record import Record
from finetide.models.plan import Result
from finetide.registry.champion import Decision, announce_once, staleness, standing
from finetide.registry.versions import Version
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.validate import unfit_settings
from finetide.system.files import digest_of_json


@step
def gate(
    context: Context,
    version: Version,
    result: Result,
    record: Record,
    dataset: Dataset,
    measured: Measured | None,
    config: Config,
) -> tuple[Decision, str | None]:
    """The decision, and a warning if the champion looks out of date."""
    registry, split, spec = context.registry, dataset.held_out, record.spec
    settings: list[object] = [result.config.gate.keyed(), record.metric, spec.positive_index]
    if broken_rules := _broken_rules(config, record):
        settings.append(broken_rules)
    key = digest_of_json([dataset.ref.digest(f"{split}.arrow"), settings])[:16]
    decision = standing(registry.get(str(version)), registry.champion(version.name), key)
    context.cached = bool(decision)
    if not decision:
        from finetide.steps.judge import judge

        decision = judge(
            registry, context.store, version, result, record, measured, key, broken_rules
        )
    stale = staleness(registry, version, dataset.hashes(*SPLITS))

    def announce(made: Decision) -> None:
        context.announce("promoted" if made.promote else "refused", version, made.reason)
        if stale:
            context.announce("stale", registry.get(version.name), stale)

    announce_once(registry, version, announce)
    return decision, stale


def _broken_rules(config: Config, record: Record) -> list[str]:
    """Where the version does not answer by the threshold that the user relies on."""
    rule = config.evaluate.threshold
    if record.spec.task == "mlm" or rule in (None, "best_f1", 0.5):  # these promise nothing
        return []
    unfit = unfit_settings(record.spec, config)
    return [f"the threshold cannot be applied ({problem})" for problem in unfit] + record.unmet
