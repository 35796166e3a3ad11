"""What the deployed runs are doing, as lines for the terminal of `finetide up`."""

import functools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect.client.schemas.objects import FlowRun
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL

from finetide.flows import deployed
from finetide.flows.connected import job_name

_FLOWS = (deployed.retrain, deployed.monitor, deployed.predict)
_WORTH_TELLING = ["RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


@dataclass
class News:
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    told: dict[UUID, str | None] = field(default_factory=dict)  # each run's state

    def fresh(self) -> list[str]:
        """A line for each run that has started or ended since the last call."""
        try:
            runs = self._latest_runs()
            changed = [run for run in reversed(runs) if self._is_news(run)]
            lines = [_line(run) for run in changed]
        except httpx.HTTPError:
            return []

        self.told = {run.id: run.state_name for run in runs}
        return lines

    def _is_news(self, run: FlowRun) -> bool:
        """By its state's time and not its start: the end of a run that an earlier `up` began."""
        assert run.state is not None
        return run.state.timestamp >= self.since and self.told.get(run.id) != run.state_name

    def _latest_runs(self) -> list[FlowRun]:
        query = {
            "flows": {"name": {"any_": [flow.name for flow in _FLOWS]}},
            "flow_runs": {"state": {"type": {"any_": _WORTH_TELLING}}},
            "sort": "START_TIME_DESC",
            "limit": 50,
        }
        response = _client().post("flow_runs/filter", json=query).raise_for_status()
        return [FlowRun.model_validate(run) for run in response.json()]


def _line(run: FlowRun) -> str:
    state = run.state
    assert state is not None
    when = f"{state.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
    flow = _client().get(f"flows/{run.flow_id}").raise_for_status().json()["name"]
    job = job_name(flow, run.parameters)
    return f"{when} {job}: {state.name}. {state.message or ''}".rstrip()


def _client() -> httpx.Client:
    return _client_of(PREFECT_API_URL.value(), PREFECT_API_AUTH_STRING.value())


@functools.cache
def _client_of(url: str, credentials: str | None) -> httpx.Client:
    """Prefect's client would wait for a dead server, while the caller should restart it."""
    user, _, password = (credentials or "").partition(":")
    auth = (user, password) if credentials else None
    return httpx.Client(base_url=url, auth=auth, trust_env=False)
