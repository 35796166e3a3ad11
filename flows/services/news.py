"""What the deployed runs are doing, as lines for the terminal of `finetide up`."""

import functools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect.client.schemas.objects import FlowRun
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL

from finetide.errors import mistake_in
from finetide.flows import deployed
from finetide.flows.connected import model_name

_WORTH_TELLING = ["RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


@functools.cache
def _client(url: str, secret: str | None) -> httpx.Client:
    """Not Prefect's, which would wait for a dead server while the caller should restart it."""
    user, _, password = (secret or "").partition(":")
    return httpx.Client(base_url=url, auth=(user, password) if secret else None, trust_env=False)


@dataclass
class News:
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    told: dict[UUID, str | None] = field(default_factory=dict)  # each run's state

    def fresh(self) -> list[str]:
        """A line for each run that has started or ended since the last call."""
        since, state = self.since.isoformat(), {"type": {"any_": _WORTH_TELLING}}
        query = {
            "flows": {"name": {"any_": [deployed.retrain.name, deployed.monitor.name]}},
            "flow_runs": {"start_time": {"after_": since}, "state": state},
            "sort": "START_TIME_DESC",
            "limit": 50,
        }
        client = _client(PREFECT_API_URL.value(), PREFECT_API_AUTH_STRING.value())
        try:
            found = client.post("flow_runs/filter", json=query).raise_for_status().json()
        except httpx.HTTPError:
            return []
        lines, runs = [], list(map(FlowRun.model_validate, found))
        for run in reversed(runs):
            if run.state and self.told.get(run.id) != run.state.name:
                report = run.state.message or ""
                message = mistake_in(report) or report
                when = f"{run.state.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
                lines.append(
                    f"{when} {model_name(run.parameters)}: {run.state.name}. {message}".rstrip()
                )
        self.told = {run.id: run.state_name for run in runs}
        return lines
