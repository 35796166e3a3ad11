"""The store: outputs first, the manifest last, and anything damaged is a miss.

    STEP/KEY/ATTEMPT/...      what one attempt wrote
    STEP/KEY/manifest.json    created once, by the attempt that wins

A remote store has the same layout, and a copy in the workspace of what this machine has used.
"""

import json
import logging
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec

from finetide.errors import Unavailable, UserError
from finetide.store import sharing
from finetide.store.shards import PREFIX
from finetide.system import workspace
from finetide.system.files import digest_of_file, digest_of_json, read_json, replacing

FORMAT = 1  # of the manifest
MANIFEST = "manifest.json"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """A function from inputs and settings to a folder."""

    name: str
    version: int  # raise it when the same inputs and settings start to give another result
    build: Callable[[Path], None]
    inputs: dict[str, str] = field(default_factory=dict)  # content digests, never paths
    settings: dict[str, Any] = field(default_factory=dict)  # only those that change the result

    @property
    def key(self) -> str:
        return digest_of_json([self.name, self.version, self.inputs, self.settings])


@dataclass(frozen=True)
class Ref:
    """A committed output: where it lies in any copy of the store, and what it holds."""

    step: str
    key: str
    attempt: str
    files: dict[str, str]  # SHA-256 by relative path

    @property
    def path(self) -> str:
        return f"{self.step}/{self.key}/{self.attempt}"

    def digest(self, *parts: str) -> str:
        """The digest of the content, or of the named top-level files and folders only.

        A step that keys on just the parts it reads stays cached when the others change.
        """
        return digest_of_json(
            {
                name: digest
                for name, digest in self.files.items()
                if not parts or name.split("/")[0] in parts
            }
        )


class Store:
    def __init__(self, location: str | None = None) -> None:
        chosen = location or os.environ.get("FINETIDE_STORE")
        location = chosen or str(workspace.home() / "store")
        self.is_remote = "://" in location and not location.startswith("file://")
        # Other machines write here too, so a remembered listing would be wrong.
        options = {"use_listings_cache": False} if self.is_remote else {"auto_mkdir": True}
        try:
            self.fs, self.root = fsspec.url_to_fs(location, **options)
        except (ValueError, ImportError) as error:
            raise UserError(
                f"FINETIDE_STORE={location} cannot be used: {error}. Give a folder or s3://BUCKET."
            ) from error

        self.location = location if self.is_remote else self.root  # for another process
        self.builds = 0  # by which a step tells whether it was cached
        self._large_files: dict[str, Path] = {}  # of the outputs that it has met, by digest
        self.local_root = workspace.home() / "store-copy" if self.is_remote else Path(self.root)
        if chosen and not self.is_remote:
            _make_private(self.local_root)

    def run(self, step: Step) -> Ref:
        """The step's output, built unless it is there already."""
        with workspace.lock(step.key):  # only saves duplicate work: `put` is safe without it
            return self.find(step.name, step.key) or self.put(step)

    def find(self, name: str, key: str) -> Ref | None:
        """The committed output for a key, checked against its manifest."""
        manifest = f"{self.root}/{name}/{key}/{MANIFEST}"
        try:
            content = self.fs.cat_file(manifest)
        except FileNotFoundError:
            return None
        ref = _parse_manifest(content, name, key)
        if ref and self._is_whole(ref):
            with suppress(OSError):  # pruning goes by the time of last use
                os.utime(self.local_root / ref.path)
                self._note_large_files(ref)
            return ref

        log.warning("The cached output of '%s' is damaged or missing, and is not used.", name)
        with suppress(FileNotFoundError):
            if self.fs.cat_file(manifest) == content:  # else another run has mended it meanwhile
                self.fs.rm_file(manifest)
        return None

    def put(self, step: Step) -> Ref:
        """Build the step in a new attempt and commit it, or adopt an attempt that got in first."""
        attempt = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        folder = self.local_root / step.name / step.key / attempt
        folder.mkdir(parents=True)

        try:
            step.build(folder)
            ref = Ref(step.name, step.key, attempt, _digests_in(folder))
            if self.is_remote:
                for name in ref.files:
                    self.fs.put_file(str(folder / name), f"{self.root}/{ref.path}/{name}")
            self._share_files(ref)
            winner = self._commit(ref)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

        self.builds += 1
        if winner != ref:
            self.remove(ref.path)
        return winner

    def folder(self, ref: Ref) -> Path:
        """The output as a local folder, which is fetched first from a remote store."""
        folder = self.local_root / ref.path
        if not self.is_remote:
            return folder

        for name, digest in ref.files.items():
            if not (folder / name).exists() and not self._fetch(ref, name, digest):
                raise Unavailable(
                    f"The output of '{ref.step}' is damaged or missing in {self.root}. Check that "
                    "every worker has the same FINETIDE_STORE, then run again to rebuild it."
                )
        return folder

    def read_json(self, ref: Ref, name: str) -> Any:
        return read_json(self.folder(ref) / name)

    def children(self, path: str) -> list[str]:
        """The names directly below a path in the store."""
        with suppress(FileNotFoundError, NotADirectoryError):
            children = self.fs.ls(f"{self.root}/{path}", detail=False)
            return sorted(Path(child).name for child in children)
        return []

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(f"{self.root}/{path}", recursive=True)
        shutil.rmtree(self.local_root / path, ignore_errors=True)

    def drop_copy(self, ref: Ref) -> None:
        """Free this machine's copy of a remote store's output."""
        if self.is_remote:
            shutil.rmtree(self.local_root / ref.step / ref.key, ignore_errors=True)

    def _note_large_files(self, ref: Ref) -> None:
        for name, digest in ref.files.items():
            path = self.local_root / ref.path / name
            if sharing.is_large(path):
                self._large_files[digest] = path

    def _share_files(self, ref: Ref) -> None:
        """Replace its large files and its pieces by links to equal ones that are here already."""
        folder = self.local_root / ref.path
        unshared = {
            digest: folder / name
            for name, digest in ref.files.items()
            if f"/{PREFIX}" in name or sharing.is_large(folder / name)
        }
        if not unshared:
            return

        for digest, twin in self._likely_twins(ref.step):
            if digest in unshared and sharing.share(unshared[digest], twin, digest):
                del unshared[digest]
        self._note_large_files(ref)

    def _likely_twins(self, step: str) -> Iterator[tuple[str, Path]]:
        """The digests and paths of the step's other files, and of any that it may have read."""
        for manifest in (self.local_root / step).glob(f"*/{MANIFEST}"):
            with suppress(OSError):  # it was pruned meanwhile
                other = _parse_manifest(manifest.read_bytes(), step, manifest.parent.name)
                if other:
                    folder = self.local_root / other.path
                    yield from ((digest, folder / name) for name, digest in other.files.items())
        yield from list(self._large_files.items())

    def _commit(self, ref: Ref) -> Ref:
        """Create the manifest, and return the attempt that it names: this one, or an earlier."""
        path = f"{self.root}/{ref.step}/{ref.key}/{MANIFEST}"
        manifest = {"format": FORMAT, "attempt": ref.attempt, "files": ref.files}
        while True:
            try:
                self._create(path, json.dumps(manifest, indent=2).encode())
            except FileExistsError:
                winner = self.find(ref.step, ref.key)  # which removes a damaged one's manifest
                if winner:
                    return winner
            else:
                return ref

    def _create(self, path: str, content: bytes) -> None:
        """Create a file whole, or raise FileExistsError."""
        if self.is_remote:
            try:
                self.fs.pipe_file(path, content, mode="create")
            except OSError as error:  # s3fs knows only AWS's way of saying that it exists
                if self.fs.exists(path):
                    raise FileExistsError(path) from error
                raise
            return

        draft = Path(f"{path}.{uuid.uuid4().hex[:8]}")
        try:
            draft.write_bytes(content)
            os.link(draft, path)
        except OSError:  # no hard links here, or the file exists, which this finds too
            with Path(path).open("xb") as file:
                file.write(content)
        finally:
            draft.unlink(missing_ok=True)

    def _is_whole(self, ref: Ref) -> bool:
        """Whether every file is as the manifest says. A remote store's are fetched for that."""
        if not self.is_remote:
            return all(self._has_locally(ref, name) for name in ref.files)

        listing = self.fs.find(f"{self.root}/{ref.path}", detail=True)
        for name, digest in ref.files.items():
            if not self._has_locally(ref, name) and not self._fetch(ref, name, digest):
                return False
            # The copy here may be whole while the one that other workers read is not.
            remote_size = listing.get(f"{self.root}/{ref.path}/{name}", {}).get("size")
            if remote_size != (self.local_root / ref.path / name).stat().st_size:
                return False
        return True

    def _has_locally(self, ref: Ref, name: str) -> bool:
        path = self.local_root / ref.path / name
        return path.is_file() and sharing.digest_of(path) == ref.files[name]

    def _fetch(self, ref: Ref, name: str, digest: str) -> bool:
        """Copy a file from the remote store. False if it is missing or damaged there."""
        try:
            with replacing(self.local_root / ref.path / name) as draft:
                self.fs.get_file(f"{self.root}/{ref.path}/{name}", str(draft))
                if digest_of_file(draft) != digest:
                    raise FileNotFoundError(name)
        except FileNotFoundError:
            return False
        return True


def _digests_in(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sharing.digest_of(path) for path in files}


def _make_private(folder: Path) -> None:
    """Close a store outside the workspace to other accounts, as it holds the user's texts."""
    with suppress(OSError):  # the first write says what is wrong
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        return

    status = folder.stat()
    if not status.st_mode & 0o077:
        return
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:  # such as /tmp
        raise UserError(
            f"Other accounts can open FINETIDE_STORE={folder}, and it is not yours alone to close. "
            f"It will hold your texts, so name a new folder in it, such as {folder / 'finetide'}."
        )
    folder.chmod(0o700)


def _parse_manifest(content: bytes, name: str, key: str) -> Ref | None:
    try:
        manifest = json.loads(content)
        if manifest["format"] > FORMAT:
            raise UserError(
                f"The store was written by a newer finetide (format {manifest['format']}). "
                "Upgrade finetide, or set FINETIDE_HOME to another workspace."
            )
        return Ref(name, key, str(manifest["attempt"]), dict(manifest["files"]))
    except (ValueError, KeyError, TypeError):
        return None
