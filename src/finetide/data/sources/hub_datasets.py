"""The files of a data set on the Hugging Face hub."""

import re
import tempfile
import uuid
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote

import huggingface_hub as hub

from finetide.data.sources.listing import File, Listing, sort_out, split_in
from finetide.data.sources.transfer import Refused, fetch_url, public
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.system.files import read_json


def file_url(repo: str, commit: str, path: str) -> str:
    return f"{hub.constants.ENDPOINT}/datasets/{repo}/resolve/{commit}/{quote(path)}"


def fetch(url: str, path: Path) -> None:
    # The hub's own client retries for minutes, and takes a slow network for none.
    if hub.constants.HF_HUB_OFFLINE:
        raise Unreachable("The hub is not asked while HF_HUB_OFFLINE is set. Unset it.")
    fetch_url(url, path, hub.utils.build_hf_headers())  # type: ignore[attr-defined]


def list_dataset(source: str) -> Listing:
    """The files of `hf://OWNER/NAME[@REVISION][/CONFIG or /PATH]`."""
    form = r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.+?))?/?"
    if not (match := re.fullmatch(form, source)):
        raise UserError(
            f"{public(source)} names no data set. Write it as hf://OWNER/NAME[/CONFIG]."
        )
    repo, revision, part = match.groups()
    info = _describe(repo, revision)
    paths = [sibling["rfilename"] for sibling in info["siblings"]]
    found = [File(file_url(repo, info["sha"], path), path, stamp=info["sha"]) for path in paths]
    configs = (info.get("cardData") or {}).get("configs") or []
    if part not in [str(config["config_name"]) for config in configs]:
        if part in paths:
            return Listing([found[paths.index(part)]], {})
        if part and (matches := [file for file in found if _matches(file.name, part)]):
            return sort_out(matches)
    known = sort_out(found)
    config = _choose(configs, part, repo) if configs else {"data_dir": part}
    listing = _by_split(known.files, config)
    listing.ignored.update({file.name: "not a data file" for file in known.unread})
    if not listing.files:
        raise UserError(
            f"{source} holds no data files for training. Check the config's name. A data set that "
            "is only a loading script has to be saved as files first."
        )
    return listing


def _matches(name: str, pattern: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _describe(repo: str, revision: str | None) -> dict[str, Any]:
    at = f"/revision/{quote(revision, safe='%')}" if revision else ""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "info.json")
        try:
            fetch(f"{hub.constants.ENDPOINT}/api/datasets/{repo}{at}", path)
            info: dict[str, Any] = read_json(path)
        except Refused as error:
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


def _by_split(files: list[File], config: dict[str, Any]) -> Listing:
    """The splits that `datasets` makes, shown the files' names alone so that it asks no server."""
    import fsspec
    from datasets import data_files

    memory, root = fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"
    base, splits = f"memory://{root}/{config.get('data_dir') or ''}".rstrip("/"), {}
    memory.pipe({f"{root}/{name}": b"" for name in ("README.md", *(file.name for file in files))})
    with suppress(FileNotFoundError):  # no file at all, which the caller explains
        declared = config.get("data_files")
        patterns = data_files.sanitize_patterns(declared or data_files.get_data_patterns(base))
        for split, pattern in ((name, one) for name in patterns for one in patterns[name]):
            with suppress(FileNotFoundError):
                for path in data_files.resolve_pattern(pattern.removeprefix("./"), base):
                    splits[path.partition(f"{root}/")[2]] = split
    memory.rm(root, recursive=True)
    listing = Listing([], {})
    for file in files:
        if ours := split_in(split := splits.get(file.name, "")):
            listing.files.append(replace(file, split=ours))
        elif split or not config.get("config_name", config.get("data_dir")):
            listing.ignored[file.name] = f"of the split '{split}'" if split else "of no split"
    return listing
