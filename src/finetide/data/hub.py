"""The files of a data set on the Hugging Face hub."""

import re
import tempfile
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from finetide.data import web
from finetide.data.sources import File, Listing, sort_out, split_in
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.files import read_json


def file_url(repo: str, commit: str, path: str) -> str:
    return f"{constants.ENDPOINT}/datasets/{repo}/resolve/{commit}/{quote(path)}"


def fetch(url: str, path: Path) -> None:
    # The hub's own client retries for minutes, and takes a slow network for none.
    if constants.HF_HUB_OFFLINE:
        raise Unreachable("The hub is not asked while HF_HUB_OFFLINE is set. Unset it.")
    web.fetch(url, path, build_hf_headers())


def list_dataset(source: str) -> Listing:
    """The files of `hf://OWNER/NAME[/CONFIG]` at its newest commit."""
    match = re.fullmatch(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:/(.+?))?/?", source)
    if not match:
        raise UserError(f"{source} names no data set. Write it as hf://OWNER/NAME[/CONFIG].")
    repo, config = match.groups()
    info = _describe(repo)
    paths = [sibling["rfilename"] for sibling in info["siblings"]]
    files = sort_out(
        [File(file_url(repo, info["sha"], path), path, stamp=info["sha"]) for path in paths]
    ).files
    if configs := (info.get("cardData") or {}).get("configs"):
        listing = _declared(files, _choose(configs, config, repo))
    else:
        listing = Listing([f for f in files if not config or f.name.startswith(f"{config}/")], {})
    if not listing.files:
        raise UserError(
            f"{source} holds no data files for training. Check the config's name. A data set that "
            "is only a loading script has to be saved as files first."
        )
    return listing


def _describe(repo: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "info.json")
        try:
            fetch(f"{constants.ENDPOINT}/api/datasets/{repo}", path)
            info: dict[str, Any] = read_json(path)
        except web.Refused as error:
            raise UserError(
                f"The hub does not give the data set {repo} (HTTP {error.status}). Check its name; "
                "if it is private or gated, set HF_TOKEN."
            ) from error
        except ValueError as error:
            raise Unavailable(f"The hub's answer about {repo} was garbled. Try again.") from error
    return info


def _choose(configs: list[dict[str, Any]], name: str | None, repo: str) -> dict[str, Any]:
    by_name = {str(config["config_name"]): config for config in configs}
    defaults = [key for key, config in by_name.items() if config.get("default")]
    name = name or next(iter(defaults or (by_name if len(by_name) == 1 else ["default"])))
    if name not in by_name:
        raise UserError(
            f"{repo} has the configs {', '.join(by_name)}. Give one, as hf://{repo}/CONFIG."
        )
    return by_name[name]


def _declared(files: list[File], config: dict[str, Any]) -> Listing:
    """The files that a data set's card gives for one config."""
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    listing = Listing([], {})
    for entry in _as_list(config.get("data_files") or "*"):
        patterns = _as_list(entry["path"] if isinstance(entry, dict) else entry)
        for file in files:
            if any(fnmatchcase(file.name, folder + p.replace("**/", "*")) for p in patterns):
                split = split_in(entry["split"]) if isinstance(entry, dict) else file.split
                if split:
                    listing.files.append(replace(file, split=split))
                else:
                    listing.ignored[file.name] = f"of the split '{entry['split']}'"
    return listing


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
