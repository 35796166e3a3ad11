"""Defaults for the libraries' own settings. Whatever the user has set stays."""

import atexit
import gc
import os
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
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

# Variables that may hold a relative path, and what stands before the path in them.
_PATH_PREFIXES = {
    "FINETIDE_HOME": "",
    "FINETIDE_STORE": "",
    "FINETIDE_MRPC_MIRROR": "",
    "MLFLOW_TRACKING_URI": "sqlite:///",
    "MLFLOW_REGISTRY_URI": "sqlite:///",
}


def set_defaults(settings: dict[str, str]) -> None:
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def collect_seldom() -> None:
    """Collect garbage less often, as imports make millions of objects that stay."""
    gc.set_threshold(50_000, 10, 20)
    atexit.register(gc.freeze)  # or it would go through them all at the end


def home_path() -> Path:
    return Path(os.environ.get("FINETIDE_HOME") or "~/.finetide").expanduser().resolve()


def prefect_defaults() -> dict[str, str]:
    """Prefect reads these once, when it is imported."""
    settings = {"PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore"}
    if "PREFECT_HOME" not in os.environ:  # runs stay with the workspace, profiles with the user
        settings["PREFECT_HOME"] = str(home_path() / "prefect")
        settings["PREFECT_PROFILES_PATH"] = str(Path("~/.prefect/profiles.toml").expanduser())
    return settings


def anchor_paths() -> None:
    """Make relative paths in the environment mean the same from any working folder."""
    for name, prefix in _PATH_PREFIXES.items():
        value = os.environ.get(name, "")
        path = value.removeprefix(prefix)
        if path and value.startswith(prefix) and "://" not in path:
            os.environ[name] = f"{prefix}{Path(path).expanduser().resolve()}"


def bypass_proxy(host: str) -> None:
    """A proxy cannot reach a server on this machine, and HTTP clients make no exception for one."""
    exceptions = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    hosts = [name for name in exceptions.split(",") if name]
    if host in hosts or "*" in hosts:
        return
    for variable in ("no_proxy", "NO_PROXY"):
        os.environ[variable] = ",".join([*hosts, host])


def torchrun_rank() -> int | None:
    """This process's rank, if torchrun started it along with others."""
    return int(os.environ["RANK"]) if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
