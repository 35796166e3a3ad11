"""The download step: a source's bytes, copied into the store under a key made of their content."""

import logging
import shutil
import tempfile
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from finetide import workspace
from finetide.config.data import DataConfig
from finetide.data import sources, web
from finetide.data.sources import File, Listing
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.files import digest_of_file, digest_of_json, read_json, replacing, write_json
from finetide.spec import SPLITS
from finetide.store.step import Ref, Step
from finetide.store.store import Store

NAME, VERSION = "download", 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    """The stored files are called NUMBER-SPLIT.FORMAT, so their own names decide nothing later."""

    ref: Ref
    cached: bool
    names: dict[str, str]  # the name that the user knows, by stored file
    ignored: dict[str, str] = field(default_factory=dict)  # the reason, by name


@dataclass(frozen=True)
class _Copy:
    """A source's file, and where its bytes lie on this machine."""

    source: str
    file: File
    path: Path
    split: str  # `data.validation` and `data.test` overrule the file's name


def download(store: Store, data: DataConfig, *, or_last_copy: bool = True) -> Download:
    given = sources.sources_of(data)
    if "train" not in given:
        raise UserError("The config names no data. Set data.source to a file, a folder or a URL.")
    if given == {"train": "mrpc"}:
        return _download_mrpc(store)
    copies: list[_Copy] = []
    ignored: dict[str, str] = {}
    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".download-") as scratch:
        for role, source in given.items():
            found, passed_over = _gather(store, source, data, Path(scratch), or_last_copy)
            ignored |= passed_over
            copies = _assign(copies, found, role, ignored)
        copies.sort(key=lambda copy: SPLITS.index(copy.split))
        stored = {
            _stored_name(number, copy.split, copy.file.format): copy
            for number, copy in enumerate(copies)
        }
        ref, cached = store.run(_copy_step(stored))
    for source in filter(sources.is_remote, given.values()):
        _remember(source, ref, {name: c.file for name, c in stored.items() if c.source == source})
    return Download(ref, cached, {name: copy.file.name for name, copy in stored.items()}, ignored)


def _stored_name(number: int, split: str, file_format: str) -> str:
    return f"{number:06}-{split}.{file_format}"


def check_mrpc_reachable(store: Store) -> None:
    """Raise Unreachable if MRPC is neither cached nor to be had. Nothing is stored."""
    step = _mrpc_step()
    if store.find(step.name, step.key):
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            step.build(Path(scratch))
        except Unavailable as error:  # a slow or broken transfer is for the flow to retry
            if isinstance(error, Unreachable):
                raise


def _download_mrpc(store: Store) -> Download:
    ref, cached = store.run(_mrpc_step())
    names = {name: f"mrpc/{split}" for split, name in zip(SPLITS, sorted(ref.files), strict=True)}
    return Download(ref, cached, names)


def _mrpc_step() -> Step:
    stored = {split: _stored_name(number, split, "arrow") for number, split in enumerate(SPLITS)}

    def build(folder: Path) -> None:
        from finetide.data import mrpc

        mrpc.save({split: folder / name for split, name in stored.items()})

    # The content is pinned by digests, so the name stands for it.
    return Step(NAME, VERSION, build, settings={"source": "mrpc"})


def _assign(
    copies: list[_Copy], found: list[_Copy], role: str, ignored: dict[str, str]
) -> list[_Copy]:
    """Add a source's files. Those given for a held-out split take the place of any others."""
    if role == "train":
        return found
    found = [copy for copy in found if copy.split == role] or found
    taken = {Path(copy.file.location) for copy in found}
    others = [copy for copy in copies if Path(copy.file.location) not in taken]
    ignored |= {c.file.name: f"data.{role} is given instead" for c in others if c.split == role}
    kept = [copy for copy in others if copy.split != role]
    if not kept:
        raise UserError(f"data.{role} takes every file of data.source. Give it files of its own.")
    return kept + [replace(copy, split=role) for copy in found]


def _copy_step(stored: dict[str, _Copy]) -> Step:
    digests = {name: _digest(copy) for name, copy in stored.items()}

    def build(folder: Path) -> None:
        for name, copy in stored.items():
            if copy.path.exists():
                shutil.copyfile(copy.path, folder / name)
            if not (folder / name).exists() or digest_of_file(folder / name) != digests[name]:
                raise _changed(copy)

    return Step(NAME, VERSION, build, inputs=digests)


def _digest(copy: _Copy) -> str:
    try:
        return digest_of_file(copy.path)
    except FileNotFoundError as error:
        raise _changed(copy) from error
    except PermissionError as error:
        raise UserError(f"{copy.path} cannot be read. Check its permissions.") from error


def _changed(copy: _Copy) -> Unavailable:
    return Unavailable(f"{copy.file.name} changed while it was read. Try again once it is saved.")


def _gather(
    store: Store, source: str, data: DataConfig, scratch: Path, or_last_copy: bool
) -> tuple[list[_Copy], dict[str, str]]:
    """A source's files on this machine, and the names that were passed over."""
    if source == "mrpc":
        mrpc = _download_mrpc(store)
        paths = [store.folder(mrpc.ref) / name for name in mrpc.names]
        return [
            _Copy(source, File(str(path), f"mrpc/{split}.arrow", split), path, split)
            for split, path in zip(SPLITS, paths, strict=True)
        ], {}
    if not sources.is_remote(source):
        listing = _select(source, data)
        copies = [_Copy(source, file, Path(file.location), file.split) for file in listing.files]
        return copies, listing.ignored
    last = _recall(store, source)
    try:
        listing = _select(source, data)
        by_name = {copy.file.name: copy for copy in last}
        copies = [_fetch(source, file, by_name.get(file.name), scratch) for file in listing.files]
    except Unreachable as error:
        if not (last and or_last_copy):
            raise
        log.warning("%s The last copy is used meanwhile.", error)
        return last, {}
    return copies, listing.ignored


def _select(source: str, data: DataConfig) -> Listing:
    listing = sources.list_source(source)
    return sources.latest(listing) if data.files == "latest" else listing


def _fetch(source: str, file: File, last: _Copy | None, scratch: Path) -> _Copy:
    """A remote file, which is transferred only if its stamp has changed."""
    known = last.file.stamp if last else None
    path = scratch / uuid.uuid4().hex
    if sources.is_web(source):
        etag = web.fetch(source, path, {"If-None-Match": known} if known else None)
        file = replace(file, stamp=etag if path.exists() else known)
    elif known is None or known != file.stamp:
        sources.fetch(file, path)
    return _Copy(source, file, last.path if last and not path.exists() else path, file.split)


def _record(source: str) -> Path:
    return workspace.home() / "sources" / f"{digest_of_json(source)}.json"


def _remember(source: str, ref: Ref, files: dict[str, File]) -> None:
    # Without the locations, which may hold a password.
    facts = {stored: [file.name, file.split, file.stamp] for stored, file in files.items()}
    with replacing(_record(source)) as draft:
        write_json(draft, {"key": ref.key, "files": facts})


def _recall(store: Store, source: str) -> list[_Copy]:
    """The files last fetched from a remote source, if the store still has them."""
    try:
        record: dict[str, Any] = read_json(_record(source))
    except (FileNotFoundError, ValueError):
        return []
    if not (ref := store.find(NAME, record["key"])):
        return []
    paths = {stored: store.folder(ref) / stored for stored in record["files"]}
    return [
        _Copy(source, File(str(paths[stored]), name, split, stamp), paths[stored], split)
        for stored, (name, split, stamp) in record["files"].items()
    ]
