"""A source's files on this machine. Remote ones are transferred only when they have changed."""

import logging
import uuid
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.sources import finding
from finetide.data.sources.listing import (
    File,
    Listing,
    have_labels_in_names,
    latest,
    require_no_unread_data,
    without_ignored,
)
from finetide.data.sources.transfer import fetch_url, is_remote, is_web, public
from finetide.errors import Unreachable, UserError
from finetide.store.store import Ref, Store
from finetide.system import workspace
from finetide.system.files import digest_of_json, read_json, replacing, write_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Copy:
    """A source's file, and where its bytes lie on this machine."""

    source: str
    file: File
    path: Path
    split: str  # `data.validation` and `data.test` overrule the file's name


def copies_of(
    store: Store, source: str, data: DataConfig, scratch: Path, or_last_copy: bool
) -> tuple[list[Copy], dict[str, str]]:
    """A source's files on this machine, and the reason for each name that was passed over.

    `or_last_copy` lets the files last fetched stand in for a source that cannot be reached.
    """
    if not is_remote(source):
        listing = _select(source, data)
        copies = [Copy(source, file, Path(file.location), file.split) for file in listing.files]
        return _keeping_names(copies, scratch), listing.ignored

    last_copies = _recall(store, source)
    by_name = {copy.file.name: copy for copy in last_copies}
    try:
        listing = _select(source, data)
        copies = [_fetch(source, file, by_name.get(file.name), scratch) for file in listing.files]
    except Unreachable as error:
        if not (last_copies and or_last_copy):
            raise
        log.warning("%s The last copy is used meanwhile.", error)
        return last_copies, {}
    return _keeping_names(copies, scratch), listing.ignored


def _keeping_names(copies: list[Copy], scratch: Path) -> list[Copy]:
    """Pack files whose names hold labels into one archive, since the store forgets names."""
    if not have_labels_in_names([copy.file.name for copy in copies]):
        return copies

    source = copies[0].source
    path = scratch / uuid.uuid4().hex
    with zipfile.ZipFile(path, "w") as archive:
        for copy in copies:
            try:
                # With no time in it, the same files give the same bytes.
                archive.writestr(zipfile.ZipInfo(copy.file.name), copy.path.read_bytes())
            except FileNotFoundError as error:
                raise finding.changed_meanwhile(copy.file) from error
            except PermissionError as error:
                raise UserError(f"{copy.path} cannot be read. Check its permissions.") from error
            finding.check_unchanged(copy.file)

    name = Path(public(source)).name or "."
    return [Copy(source, File(str(path), name), path, "train")]


def _select(source: str, data: DataConfig) -> Listing:
    listing = without_ignored(finding.list_at_rest(source), data.ignore)
    if data.split_by_name is False and source == data.source:
        listing = replace(listing, files=[replace(file, split="train") for file in listing.files])
    require_no_unread_data(listing, data.ignore or ())
    return latest(listing) if data.files == "latest" else listing


def _fetch(source: str, file: File, last: Copy | None, scratch: Path) -> Copy:
    """Transfer a remote file, unless its stamp is that of the last copy."""
    last_stamp = last.file.stamp if last else None
    path = scratch / uuid.uuid4().hex
    if is_web(source):
        etag = fetch_url(source, path, {"If-None-Match": last_stamp} if last_stamp else None)
        file = replace(file, stamp=etag if path.exists() else last_stamp)
    elif last_stamp is None or last_stamp != file.stamp:
        finding.fetch(file, path)

    if last and not path.exists():
        path = last.path
    return Copy(source, file, path, file.split)


def _record_path(source: str) -> Path:
    return workspace.home() / "sources" / f"{digest_of_json(source)}.json"


def remember(source: str, ref: Ref, files: dict[str, File]) -> None:
    """Note where the store has a remote source's files, by their names there."""
    # Without the locations, which may hold a password.
    facts = {stored: [file.name, file.split, file.stamp] for stored, file in files.items()}
    with replacing(_record_path(source)) as draft:
        write_json(draft, {"key": ref.key, "files": facts})


def _recall(store: Store, source: str) -> list[Copy]:
    """The files last fetched from a remote source, if the store still has them."""
    try:
        record: dict[str, Any] = read_json(_record_path(source))
    except (FileNotFoundError, ValueError):
        return []
    ref = store.find("download", record["key"])
    if not ref:
        return []

    copies = []
    for stored, (name, split, stamp) in record["files"].items():
        path = store.folder(ref) / stored
        copies.append(Copy(source, File(str(path), name, split, stamp), path, split))
    return copies
