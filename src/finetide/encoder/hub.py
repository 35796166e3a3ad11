"""Checkpoints from the Hugging Face hub or a folder: which files matter, and fetching them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from finetide.errors import Unavailable, UserError, is_disk_full

_WEIGHTS = (
    r"model([-.].*)?\.safetensors(\.index\.json)?",
    r"pytorch_model(-.*)?\.bin(\.index\.json)?",
)
_SETTINGS = r".*\.(json|txt|model|codes|spm)|familiarity\.npz|ridge\.onnx|second-encoder\..*"


@dataclass(frozen=True)
class Revision:
    repo: str
    commit: str
    files: list[str]


def is_weights(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in _WEIGHTS)


def needed_files(names: Iterable[str], model: str, weights: bool, code: bool) -> list[str]:
    """A checkpoint's config and tokenizer, one copy of its weights, and its code if trusted."""
    names = sorted(name for name in names if "/" not in name)
    if "config.json" not in names:
        raise UserError(f"{model} has no config.json. Give a model that transformers saved.")
    needed = [
        name
        for name in names
        if (re.fullmatch(_SETTINGS, name) and not is_weights(name))
        or (code and name.endswith(".py"))
    ]
    if not weights:
        return needed
    for pattern in _WEIGHTS:
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            return needed + found
    raise UserError(f"{model} has no weights. Choose another, or set model.init=random.")


def resolve(repo: str, revision: str | None = None) -> Revision:
    """The commit that a branch or tag stands for now, or did when it was last downloaded."""
    from huggingface_hub import HfApi, try_to_load_from_cache

    try:
        with _explained(repo, revision):
            info = HfApi().model_info(repo, revision=revision, timeout=30)
    except Unavailable:
        config = try_to_load_from_cache(repo, "config.json", revision=revision)
        if not isinstance(config, str):
            raise
        folder = Path(config).parent
        files = [path.name for path in folder.iterdir()]
        has_tokenizer = any(re.match(r"tokenizer\.json|vocab|.*\.model$", name) for name in files)
        if not (has_tokenizer and any(map(is_weights, files))):  # a part must not pass for all
            raise
        return Revision(repo, folder.name, files)
    return Revision(repo, str(info.sha), [file.rfilename for file in info.siblings or ()])


def download(revision: Revision, weights: bool = True, code: bool = False) -> list[Path]:
    """The needed files, in one folder of Hugging Face's own cache."""
    from huggingface_hub import hf_hub_download

    names = needed_files(revision.files, revision.repo, weights, code)
    with _explained(revision.repo, revision.commit):
        return [Path(hf_hub_download(revision.repo, n, revision=revision.commit)) for n in names]


@contextmanager
def _explained(repo: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{repo} has no revision '{revision}'. Check model.revision.") from error
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (400, 401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise UserError(
                f"'{repo}' is not a registered model, a folder, or a hub model that you can read. "
                "Check the name (`finetide models list` shows yours); a private or gated model "
                "needs HF_TOKEN."
            ) from error
        if is_disk_full(error):
            raise
        raise Unavailable(
            f"{repo} could not be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Check the network and HF_HUB_OFFLINE, or give a folder that holds the model."
        ) from error
