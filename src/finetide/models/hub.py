"""Checkpoints from the Hugging Face hub or a folder: which files matter, and fetching them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from finetide.errors import Unavailable, UserError, is_disk_full
from finetide.system.files import replacing

POOLING_FILE = "1_Pooling/config.json"  # where a sentence encoder says how it sums a text up
_WEIGHTS = (
    r"model([-.].*)?\.safetensors(\.index\.json)?",
    r"pytorch_model(-.*)?\.bin(\.index\.json)?",
)
_SETTINGS = (
    r".*\.(json|txt|model|codes|spm)|familiarity\.npz|ridge\.onnx"
    r"|(first-encoder|second-encoder|tuned-layers)\..*"
)


@dataclass(frozen=True)
class Revision:
    repo: str
    commit: str
    files: list[str]
    asked: str | None = None  # the branch, tag or commit that the user gave, if any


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
        weight_files = [name for name in names if re.fullmatch(pattern, name)]
        if weight_files:
            return needed + weight_files
    raise UserError(f"{model} has no weights. Choose another, or set model.init=random.")


def resolve(repo: str, revision: str | None = None) -> Revision:
    """The commit that a branch or tag stands for now, or did when it was last downloaded."""
    from huggingface_hub import HfApi

    try:
        with _explained(repo, revision):
            info = HfApi().model_info(repo, revision=revision, timeout=30)
    except Unavailable:
        downloaded = _downloaded(repo, revision)
        if downloaded:
            return downloaded
        raise
    files = [file.rfilename for file in info.siblings or ()]
    return Revision(repo, str(info.sha), files, revision)


def download(revision: Revision, weights: bool = True, code: bool = False) -> list[Path]:
    """The needed files, in one folder of Hugging Face's own cache."""
    names = needed_files(revision.files, revision.repo, weights, code)
    files = [_fetch(revision, name) for name in names]
    if weights:
        if POOLING_FILE in revision.files:
            with suppress(Unavailable):  # whoever needs it says so if it is missing
                _fetch(revision, POOLING_FILE)
        _record(revision)
    return files


def _fetch(revision: Revision, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _explained(revision.repo, revision.commit):
        return Path(hf_hub_download(revision.repo, name, revision=revision.commit))


def _record(revision: Revision) -> None:
    """Files are fetched by their commit, so the cache itself never learns the branch's name."""
    record = _record_file(revision.repo, revision.asked)
    with suppress(OSError), replacing(record) as draft:  # a shared cache may be read-only
        draft.write_text(revision.commit)


def _record_file(repo: str, revision: str | None) -> Path:
    """Beside the model's files, so that it is copied and deleted with them."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    return cached / "finetide" / f"{quote(revision or 'main', safe='')}.commit"


def _downloaded(repo: str, revision: str | None) -> Revision | None:
    """By finetide's own record, or else as another program left it in the cache."""
    from huggingface_hub import try_to_load_from_cache

    record = _record_file(repo, revision)
    places = [record.read_text()] if record.exists() else []
    places.append(revision or "main")
    if not revision:  # then any will do, such as the one that a run had pinned
        newest_first = sorted(record.parent.glob("*.commit"), key=os.path.getmtime, reverse=True)
        places += [other.read_text() for other in newest_first]

    for place in places:
        config = try_to_load_from_cache(repo, "config.json", revision=place)
        if not isinstance(config, str):
            continue
        folder = Path(config).parent
        files = [path.name for path in folder.iterdir()]
        has_tokenizer = any(re.match(r"tokenizer\.json|vocab|.*\.model$", name) for name in files)
        if has_tokenizer and any(map(is_weights, files)):  # a part must not pass for all
            return Revision(repo, folder.name, files, folder.name)
    return None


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
