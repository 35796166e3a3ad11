"""What finetide finds on this machine, and what to do about each fault."""

import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rich.filesize import decimal

from finetide.errors import Unavailable, UserError
from finetide.system import resources, workspace
from finetide.system.text import counted, without_secrets

LOW_DISK_BYTES = 5 * 10**9
Status = Literal["ok", "warning", "fault"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    found: str
    remedy: str | None = None


def examined(check: str, look: Callable[[], Finding], remedy: str) -> Finding:
    """A check's finding. Whatever goes wrong in it is one too, so that the other checks go on."""
    try:
        return look()
    except (UserError, Unavailable) as error:  # these say what to do themselves
        return Finding(check, "fault", str(error))
    except Exception as error:
        return Finding(check, "fault", f"{type(error).__name__}: {error}", remedy)


def findings() -> list[Finding]:
    return [
        examined("gpu", gpu, "Install torch again."),
        examined("machine", machine, "Check that /proc can be read."),
        examined("disk", disk, "Check FINETIDE_HOME."),
        examined("hub", hub, "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE."),
        examined("store", store, "Check FINETIDE_STORE, and its credentials or permissions."),
        examined("registry", registry, "Check MLFLOW_TRACKING_URI and its database driver."),
    ]


def gpu() -> Finding:
    import torch

    from finetide.models.transformer.hardware import choose_device, unusable_gpu

    problem = unusable_gpu()
    if problem:
        return Finding("gpu", "fault", *problem)

    kind = choose_device().type
    names = {"cpu": "No GPU, so training uses the CPU", "mps": "Apple's GPU"}
    name = names.get(kind) or torch.cuda.get_device_name()
    return Finding("gpu", "ok", f"{name}, with torch {torch.__version__}.")


def machine() -> Finding:
    cores = counted(resources.usable_cores(), "core")
    memory = decimal(resources.usable_memory())
    return Finding("machine", "ok", f"{cores} and {memory} of memory may be used.")


def disk() -> Finding:
    home = workspace.home()
    if workspace.is_read_only():
        return Finding("disk", "warning", f"{home} is read-only.", "Train as its owner.")

    free = shutil.disk_usage(home).free
    found = f"{decimal(free)} free for {home}."
    if free < LOW_DISK_BYTES:
        return Finding("disk", "warning", found, "Run `finetide cache prune` or `models prune`.")
    return Finding("disk", "ok", found)


def hub() -> Finding:
    from huggingface_hub import HfApi

    from finetide.models.encoders.catalog import E5

    try:
        HfApi().model_info(E5.name, revision=E5.revision, timeout=10)
    except Exception as error:
        found = f"The Hugging Face hub does not answer ({type(error).__name__})."
        remedy = "Check the network and HF_HUB_OFFLINE, or give --model a folder."
        return Finding("hub", "warning", found, remedy)
    return Finding("hub", "ok", "Models can be downloaded.")


def store() -> Finding:
    from finetide.store.store import Store

    opened = Store()
    probe = f"{opened.root}/.doctor-{uuid.uuid4().hex}"
    opened.fs.pipe_file(probe, b"")
    opened.fs.rm_file(probe)

    place = without_secrets(os.environ.get("FINETIDE_STORE") or opened.root)
    return Finding("store", "ok", f"{place} can be written to.")


def registry() -> Finding:
    from finetide.registry.versions import Registry

    opened = Registry()
    models = counted(len(opened.names()), "model")
    return Finding("registry", "ok", f"{without_secrets(opened.uri)} has {models}.")
