"""The files of a data set on the Hugging Face hub."""

import re
import uuid
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub as hub
from huggingface_hub import errors

from finetide.data.sources.listing import File, Listing, sort_out, split_in
from finetide.data.sources.transfer import (
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    fetch_url,
    is_temporary,
    public,
)
from finetide.errors import Unavailable, Unreachable, UserError

_SOURCE = re.compile(
    r"hf://(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<part>.+?))?/?"
)
DatasetConfig = dict[str, Any]  # an entry of `configs` in a data set's card


def fetch(url: str, path: Path) -> None:
    """Save one of the hub's files. Its own download retries for minutes, and keeps a copy."""
    _require_online()
    fetch_url(url, path, hub.utils.build_hf_headers())  # type: ignore[attr-defined]


def _require_online() -> None:
    if hub.constants.HF_HUB_OFFLINE:
        raise Unreachable("The hub is not asked while HF_HUB_OFFLINE is set. Unset it.")


def list_dataset(source: str) -> Listing:
    """The files of `hf://OWNER/NAME[@REVISION][/CONFIG or /PATH]`."""
    match = _SOURCE.fullmatch(source)
    if not match:
        raise UserError(
            f"{public(source)} names no data set. Write it as hf://OWNER/NAME[/CONFIG]."
        )
    repo, revision, part = match.groups()
    info = _dataset_info(repo, revision)
    files = _files(repo, info)
    configs = _configs(info)

    if part and part not in configs:
        if part in files:
            return Listing([files[part]], {})
        matches = [file for file in files.values() if _matches(file.name, part)]
        if matches:
            return sort_out(matches)

    whole = sort_out(list(files.values()))
    config = _choose_config(configs, part, repo) if configs else {"data_dir": part}
    listing = _by_split(whole.files, config)
    listing.ignored.update({file.name: "not a data file" for file in whole.unread})
    if not listing.files:
        raise UserError(
            f"{source} holds no data files for training. Check the config's name. A data set that "
            "is only a loading script has to be saved as files first."
        )
    return listing


def _dataset_info(repo: str, revision: str | None) -> "hub.DatasetInfo":
    _require_online()
    revision = unquote(revision) if revision else None  # as in refs%2Fconvert%2Fparquet
    httpx = hub.utils.httpx  # type: ignore[attr-defined]
    timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
    try:
        return hub.HfApi().dataset_info(repo, revision=revision, timeout=timeout)
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if is_temporary(status):
            raise Unavailable(f"The hub answered HTTP {status}. Try again later.") from error
        raise UserError(
            f"The hub does not give the data set {repo} (HTTP {status}). Check its name; "
            "if it is private or gated, set HF_TOKEN."
        ) from error
    except errors.HFValidationError as error:
        raise UserError(f"{repo} is no name of a data set on the hub. Check it.") from error
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise Unreachable(f"The hub cannot be reached ({error}). Check the network.") from error
    except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
        raise Unavailable(
            f"The hub's answer about {repo} broke off or was garbled. Try again."
        ) from error


def _files(repo: str, info: "hub.DatasetInfo") -> dict[str, File]:
    """The files at the data set's present commit, by their paths."""
    files = {}
    for sibling in info.siblings or ():
        path = sibling.rfilename
        url = hub.hf_hub_url(repo, path, repo_type="dataset", revision=info.sha)
        files[path] = File(url, path, stamp=info.sha)
    return files


def _configs(info: "hub.DatasetInfo") -> dict[str, DatasetConfig]:
    configs = info.card_data.get("configs") if info.card_data else None
    return {str(config["config_name"]): config for config in configs or ()}


def _choose_config(configs: dict[str, DatasetConfig], name: str | None, repo: str) -> DatasetConfig:
    if not name and len(configs) == 1:
        [name] = configs
    elif not name:
        name = next((key for key, config in configs.items() if config.get("default")), "default")

    if name not in configs:
        raise UserError(
            f"{repo} has the configs {', '.join(configs)}. Give one, as hf://{repo}/CONFIG."
        )
    return configs[name]


def _matches(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _by_split(files: list[File], config: DatasetConfig) -> Listing:
    """The files of a config, each with its split."""
    hub_splits = _hub_splits([file.name for file in files], config)
    # The files that a named config leaves out are those of other configs.
    is_whole_repo = not config.get("config_name", config.get("data_dir"))

    listing = Listing([], {})
    for file in files:
        hub_split = hub_splits.get(file.name, "")
        split = split_in(hub_split)
        if split:
            listing.files.append(replace(file, split=split))
        elif hub_split:
            listing.ignored[file.name] = f"of the split '{hub_split}'"
        elif is_whole_repo:
            listing.ignored[file.name] = "of no split"
    return listing


def _hub_splits(paths: list[str], config: DatasetConfig) -> dict[str, str]:
    """The split that `datasets` gives each path. It sees empty files, so it asks no server."""
    import fsspec
    from datasets import data_files

    memory = fsspec.filesystem("memory")
    root = f"/{uuid.uuid4().hex}"
    memory.pipe({f"{root}/{path}": b"" for path in ("README.md", *paths)})
    base = f"memory://{root}/{config.get('data_dir') or ''}".rstrip("/")

    patterns = {}
    with suppress(FileNotFoundError):  # no file at all, which the caller explains
        declared = config.get("data_files") or data_files.get_data_patterns(base)
        patterns = data_files.sanitize_patterns(declared)

    splits = {}
    for split in patterns:
        for pattern in patterns[split]:
            with suppress(FileNotFoundError):
                for url in data_files.resolve_pattern(pattern.removeprefix("./"), base):
                    splits[url.partition(f"{root}/")[2]] = split
    memory.rm(root, recursive=True)
    return splits
