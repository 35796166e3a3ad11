"""The monitor flow: whether recent texts are still like those that the champion was made from."""

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.flows import credentials
from finetide.flows.connected import connected_flow
from finetide.labelling.drift import Drift
from finetide.labelling.monitoring import find_drift
from finetide.registry.connection import exclusively
from finetide.registry.versions import Registry, Version
from finetide.steps.context import Context
from finetide.tasks import artifacts, events
from finetide.tasks.context import Tasks

_ANNOUNCED = "finetide.drift_announced"


@connected_flow("finetide-check")
def check(config: Config, model: str, recent: DataConfig, announce: bool) -> Drift:
    """Compare recent texts with a version's own. `recent` says where they are."""
    context = Tasks(name=str(config.name))
    recent = with_stored_password(recent, config)
    return look(context, context.registry.get(model), recent, announce, config.train.device)


def with_stored_password(texts: DataConfig, config: Config) -> DataConfig:
    """Texts at one of a config's own addresses get the password that its deployment keeps."""
    restored = credentials.restored(config)
    whole = {config.data.source: restored.data.source, config.monitored: restored.monitored}
    return texts.model_copy(update={"source": whole.get(texts.source, texts.source)})


def look(
    context: Context, version: Version, recent: DataConfig, announce: bool, device: str
) -> Drift:
    drift = find_drift(context, version, recent, device)
    if announce and drift.is_checked:
        _announce_once(context.registry, version, drift)
    artifacts.drift(version.name, drift)
    return drift


def _announce_once(registry: Registry, version: Version, drift: Drift) -> None:
    """A drift lasts until a check finds none, even if the champion changes meanwhile."""
    name = version.name
    with exclusively(registry.uri, name):
        was_announced = _ANNOUNCED in registry.tags_of(name)
        if drift.drifted and not was_announced:
            events.emit(events.DRIFT, name, version=version.version, reason=drift.reason)
            registry.client.set_registered_model_tag(name, _ANNOUNCED, str(version.version))
        elif was_announced and not drift.drifted:
            registry.client.delete_registered_model_tag(name, _ANNOUNCED)
