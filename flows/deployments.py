"""Deployments, pools and the automation that recovers from crashes.

Deployments are defined in the terms of prefect.yaml, and a test holds that file to them.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from prefect import get_client
from prefect.automations import AutomationCore
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from finetide.config import Config
from finetide.config.sections import without_source_secrets
from finetide.flows import credentials, deployed
from finetide.tasks.events import DATA_CHANGED
from finetide.tasks.pools import CPU_POOL, GPU_POOL, RUN_ENVIRONMENT, missing_worker

TAG = "finetide"
BURST_SECONDS = 10  # events that come within this time start one run
SILENCE_SECONDS = 90  # three missed heartbeats
JOB_VARIABLES = {"env": RUN_ENVIRONMENT}
TRAINING = {
    "name": GPU_POOL,
    "entrypoint": "finetide.flows.deployed.train",
    "work_pool": {"name": GPU_POOL, "job_variables": JOB_VARIABLES},
    "tags": [TAG],
}


def retraining(config: Config) -> dict[str, Any]:
    """The deployment that keeps a config's model current."""
    name = config.name
    retrain = config.retrain
    schedule = {"slug": TAG, "cron": retrain.schedule, "timezone": retrain.timezone}
    settings = config.model_dump(mode="json", exclude_defaults=True)
    return {
        "name": name,
        "entrypoint": "finetide.flows.deployed.retrain",
        "work_pool": {"name": CPU_POOL, "job_variables": JOB_VARIABLES},
        "tags": [TAG],
        "parameters": {"config": without_source_secrets(settings)},
        # Queued, not dropped: data that arrives in mid-run gets a run afterwards.
        "concurrency_limit": {"limit": 1, "collision_strategy": "ENQUEUE"},
        "schedules": [schedule] if retrain.schedule else [],
        "triggers": [
            {
                "name": f"{name}: retrain when data changes",
                "expect": [DATA_CHANGED],
                "match": {"prefect.resource.id": name},
                # One run for a burst of events, which starts when the burst's window is over.
                "within": BURST_SECONDS,
                "schedule_after": BURST_SECONDS,
            },
            _after_a_crash(f"{name}: run again after a crash", deployed.retrain.name, name),
        ],
    }


def _after_a_crash(trigger: str, flow: str, deployment: str | None) -> dict[str, Any]:
    return {
        "name": trigger,
        "expect": ["prefect.flow-run.Crashed"],
        "match_related": [
            {"prefect.resource.role": "flow", "prefect.resource.name": flow},
            {"prefect.resource.role": "deployment", "prefect.resource.name": deployment},
        ],
        # A person may have started it with settings of their own.
        "parameters": {"config": "{{ flow_run.parameters.config }}"},
    }


def scoring(config: Config) -> dict[str, Any]:
    """The deployment that answers new rows."""
    assert config.predict
    name = config.name
    schedule = {"slug": TAG, "cron": config.predict.schedule, "timezone": config.retrain.timezone}
    return retraining(config) | {
        "entrypoint": "finetide.flows.deployed.predict",
        "schedules": [schedule],
        "triggers": [
            _after_a_crash(f"{name}: score on after a crash", deployed.predict.name, name)
        ],
    }


def monitoring(config: Config) -> dict[str, Any]:
    """The deployment that looks for drift."""
    assert config.monitor
    schedule = {"slug": TAG, "cron": config.monitor.schedule, "timezone": config.retrain.timezone}
    return retraining(config) | {
        "entrypoint": "finetide.flows.deployed.monitor",
        "concurrency_limit": {"limit": 1, "collision_strategy": "CANCEL_NEW"},
        "schedules": [schedule],
        "triggers": [],
    }


def deploy(configs: list[Config]) -> list[str]:
    """Create or update the deployments. Returns advice about pools that have no worker."""
    prepare_server()
    _apply(deployed.train, TRAINING)
    for config in configs:
        credentials.stow(config)
        _apply(deployed.retrain, retraining(config))
        if config.monitor:
            _apply(deployed.monitor, monitoring(config))
        else:
            _delete(f"{deployed.monitor.name}/{config.name}")
        if config.predict:
            _apply(deployed.predict, scoring(config))
        else:
            _delete(f"{deployed.predict.name}/{config.name}")
    return missing_workers()


def missing_workers() -> list[str]:
    with get_client(sync_client=True) as client:
        advice = [missing_worker(client, pool) for pool in (CPU_POOL, GPU_POOL)]
    return [sentence for sentence in advice if sentence]


def pool_type(pool: str) -> str:
    with get_client(sync_client=True) as client:
        return client.read_work_pool(pool).type


def prepare_server() -> None:
    """Create what a prefect.yaml cannot declare. Pools that exist stay as they are."""
    template = ProcessWorker.get_default_base_job_template()
    automation = AutomationCore.model_validate(
        {
            "name": "finetide: mark silent runs as crashed",
            "trigger": {
                "type": "event",
                "posture": "Proactive",
                "after": ["prefect.flow-run.heartbeat"],
                "expect": ["prefect.flow-run.*"],
                "match_related": {"prefect.resource.id": f"prefect.tag.{TAG}"},
                "for_each": ["prefect.resource.id"],
                "within": SILENCE_SECONDS,
            },
            "actions": [
                {
                    "type": "change-flow-run-state",
                    "state": "CRASHED",
                    "message": "Its heartbeat stopped.",
                }
            ],
        }
    )
    with get_client(sync_client=True) as client:
        for pool in (CPU_POOL, GPU_POOL):
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
        if not client.read_automations_by_name(automation.name):
            client.create_automation(automation)


@dataclass
class _OperatorChanges:
    """What a person may have changed in Prefect, and deploying again keeps."""

    job_variables: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    is_paused: bool = False
    switched_off: set[str] = field(default_factory=set)  # triggers' names and schedules' slugs


def _operator_changes(deployment_name: str) -> _OperatorChanges:
    with get_client(sync_client=True) as client:
        try:
            stored = client.read_deployment_by_name(deployment_name)
        except ObjectNotFound:
            return _OperatorChanges()
        triggers = client.read_resource_related_automations(f"prefect.deployment.{stored.id}")

    switched_off = {trigger.name for trigger in triggers if not trigger.enabled}
    switched_off |= {str(schedule.slug) for schedule in stored.schedules if not schedule.active}
    return _OperatorChanges(stored.job_variables or {}, stored.tags, stored.paused, switched_off)


def _apply(flow: Any, definition: dict[str, Any]) -> None:
    """Create a deployment, or update it and keep what an operator has changed."""
    changes = _operator_changes(f"{flow.name}/{definition['name']}")
    pool = definition["work_pool"]
    env = pool["job_variables"]["env"] | (changes.job_variables.get("env") or {})
    limit = definition.get("concurrency_limit")
    schedules = [
        DeploymentScheduleCreate(
            slug=schedule["slug"],
            active=schedule["slug"] not in changes.switched_off,
            schedule=CronSchedule(cron=schedule["cron"], timezone=schedule["timezone"]),
        )
        for schedule in definition.get("schedules", [])
    ]

    deployment = RunnerDeployment.from_flow(
        flow,
        name=definition["name"],
        entrypoint_type=EntrypointType.MODULE_PATH,
        work_pool_name=pool["name"],
        job_variables=changes.job_variables | {"env": env},
        tags=sorted({*definition["tags"], *changes.tags}),
        paused=changes.is_paused,
        parameters=definition.get("parameters"),
        concurrency_limit=ConcurrencyLimitConfig(**limit) if limit else None,
        schedules=[*schedules],
        triggers=[
            DeploymentEventTrigger(**trigger, enabled=trigger["name"] not in changes.switched_off)
            for trigger in definition.get("triggers", [])
        ],
    )
    deployment_id: Any = deployment.apply()

    if not schedules:  # an update with no schedules leaves the old ones
        with get_client(sync_client=True) as client:
            for schedule in client.read_deployment_schedules(deployment_id):
                if schedule.slug == TAG:
                    client.delete_deployment_schedule(deployment_id, schedule.id)


def _delete(deployment_name: str) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.delete_deployment(client.read_deployment_by_name(deployment_name).id)
