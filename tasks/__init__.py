"""Steps as Prefect tasks: retries, workers, events and what the UI shows."""

from finetide.system import environment, workspace

# Before Prefect is imported, which reads its settings and makes its home folder.
workspace.home()
environment.set_defaults(
    environment.NO_TELEMETRY | environment.QUIET | environment.prefect_defaults()
)
