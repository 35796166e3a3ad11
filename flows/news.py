"""What the deployed runs are doing, for the terminal that `finetide up` runs in."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from finetide.errors import mistake_in
from finetide.flows import deployed
from finetide.flows.connected import model_name

_WORTH_TELLING = ["RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


@dataclass
class News:
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    told: dict[UUID, str | None] = field(default_factory=dict)  # each run's state

    def fresh(self) -> list[str]:
        """A line for each run that has started or ended since the last call."""
        flows = {"name": {"any_": [deployed.retrain.name]}}
        begun = {"start_time": {"after_": self.since}, "state": {"type": {"any_": _WORTH_TELLING}}}
        try:
            # Waiting for a dead server would keep the caller from restarting it.
            with (
                temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
                get_client(sync_client=True) as client,
            ):
                runs = client.read_flow_runs(
                    flow_filter=FlowFilter.model_validate(flows),
                    flow_run_filter=FlowRunFilter.model_validate(begun),
                    sort=FlowRunSort.START_TIME_DESC,
                    limit=50,
                )
        except httpx.HTTPError:
            return []
        lines = []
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
