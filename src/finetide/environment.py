"""Defaults for the libraries' own settings. Whatever the user has set stays."""

import os
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

QUIET = {
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "TRANSFORMERS_VERBOSITY": "error",
}


def set_defaults(settings: dict[str, str]) -> None:
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def home_path() -> Path:
    return Path(os.environ.get("FINETIDE_HOME") or "~/.finetide").expanduser().resolve()


def prefect_defaults() -> dict[str, str]:
    """Prefect reads these once, when it is imported."""
    settings = {
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
        "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
    }
    if "PREFECT_HOME" not in os.environ:  # runs stay with the workspace, profiles with the user
        settings["PREFECT_HOME"] = str(home_path() / "prefect")
        settings["PREFECT_PROFILES_PATH"] = str(Path("~/.prefect/profiles.toml").expanduser())
    return settings


def torchrun_rank() -> int | None:
    """This process's rank, if torchrun started it along with others."""
    return int(os.environ["RANK"]) if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
