"""The events that trigger a retraining, and that users hang notifications on."""

import logging
from typing import TYPE_CHECKING

from prefect import get_client
from prefect.events import Event
from prefect.runtime import flow_run

if TYPE_CHECKING:  # a worker loads this file, and stays small without the registry
    from finetide.registry.versions import Version

DATA_CHANGED = "finetide.data.changed"
DRIFT = "finetide.drift.detected"
RUN_FAILED = "finetide.run.failed"
TRAINING_QUEUED = "finetide.training.queued"

log = logging.getLogger(__name__)


def emit(event: str, name: str, **payload: object) -> None:
    """Send an event about the model of that name.

    It is posted directly, because `emit_event` queues and never says whether the event arrived.
    """
    this_run = {
        "prefect.resource.id": f"prefect.flow-run.{flow_run.id}",
        "prefect.resource.role": "flow-run",
    }
    body = Event.model_validate(
        {
            "event": event,
            "resource": {"prefect.resource.id": name, "prefect.resource.name": name},
            "related": [this_run] if flow_run.id else [],
            "payload": payload,
        }
    )
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[body.model_dump(mode="json")])


def notify(event: str, name: str, **payload: object) -> None:
    """Emit an event about something that has happened, and stands whether or not it is told."""
    try:
        emit(event, name, **payload)
    except Exception as error:
        log.warning("The event %s could not be sent to Prefect: %s", event, error)


def about_model(what: str, version: "Version", reason: str) -> None:
    notify(f"finetide.model.{what}", version.name, version=version.version, reason=reason)
