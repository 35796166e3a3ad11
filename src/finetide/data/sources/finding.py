"""Finding the files that a source stands for, wherever it lies."""

import glob
import math
import os
import re
import time
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files as resources
from pathlib import Path

from finetide.config.data import BUILT_IN_SOURCES, BUNDLED_SOURCES, DataConfig
from finetide.data.sources import hub_datasets
from finetide.data.sources.listing import (
    FORMAT_NAMES,
    TRANSIENT,
    File,
    Listing,
    require_mostly_data,
    sort_out,
    without_spare_archives,
)
from finetide.data.sources.transfer import bucket, fetch_object, is_remote, is_web, public
from finetide.errors import Unavailable, UserError
from finetide.system.databases import is_database, sqlite_file

REST_SECONDS = 2.0  # for which a file must not have changed, before it is read
REST_TRIES = 15


@dataclass(frozen=True)
class _Scan:
    """Every file at a source, whether it is data or not, named relative to the source."""

    files: list[File]
    is_one_file: bool = False  # the source is itself a file, which is read whatever its name

    def listing(self) -> Listing:
        return Listing(self.files, {}) if self.is_one_file else sort_out(self.files)


def sources_of(data: DataConfig) -> dict[str, str]:
    """Each configured source, by the split that it is for."""
    sources = {"train": data.source, "validation": data.validation, "test": data.test}
    return {split: source for split, source in sources.items() if source}


def list_source(source: str) -> Listing:
    """The data files of a file, folder, glob or URL, in the order of their names."""
    if source in BUNDLED_SOURCES:
        name = f"{source}.csv"
        return Listing([File(str(resources("finetide.bundled") / name), name)], {})
    if is_web(source):
        return Listing([File(source, public(source))], {})
    if source.startswith("hf://"):
        return hub_datasets.list_dataset(source)

    scan = _scan(source)
    if scan.is_one_file:
        return scan.listing()
    listing = without_spare_archives(scan.listing(), _members)
    if not listing.files:
        raise UserError(
            f"There is no data at {public(source)}.{listing.instead_of_data()} Give mrpc, sample, "
            f"sample-tickets, a URL, hf://OWNER/NAME, or the path of {FORMAT_NAMES} files."
        )
    require_mostly_data(listing, public(source))
    return listing


def list_at_rest(source: str) -> Listing:
    """The listing, once no local file of it is being written: half a CSV reads like a whole one."""
    for _ in range(REST_TRIES):
        listing = list_source(source)
        if is_remote(source) or all(_age(file) >= REST_SECONDS for file in listing.files):
            return listing
        time.sleep(REST_SECONDS)
        if list_source(source) == listing:
            return listing
    raise Unavailable(f"{source} keeps changing. Try again once it is saved.")


def check_unchanged(file: File) -> None:
    """Raise if a local file has changed since it was listed."""
    if not file.stamp or is_remote(file.location):
        return
    path = Path(file.location)
    now = _stamped([path], path.parent)
    if not now or now[0].stamp != file.stamp:
        raise changed_meanwhile(file)


def changed_meanwhile(file: File) -> Unavailable:
    return Unavailable(f"{file.name} changed while it was read. Try again once it is saved.")


def local_files(source: str) -> list[Path]:
    """Every file at a source on this machine, whether it is data or not."""
    database = sqlite_file(source)
    if database and database.exists():
        return [database]
    return [] if is_remote(source) else [Path(file.location) for file in _scan(source).files]


def has_data(source: str) -> bool:
    """Whether a local or s3:// source has any data file."""
    return bool(_scan(source).listing().files)


def passed_over(source: str) -> list[str]:
    """The names of the files at a local or s3:// source that may be data, but are not read."""
    return [file.name for file in _scan(source).listing().unread]


def watched_sources(data: DataConfig) -> list[str]:
    """The sources whose changes are seen: on this machine, in a bucket or a polled database."""

    def is_watched(source: str) -> bool:
        if is_database(source):
            return data.poll_seconds is not None
        return not (source in BUILT_IN_SOURCES or is_web(source) or source.startswith("hf://"))

    return list(filter(is_watched, (*sources_of(data).values(), *(data.corrections or ()))))


def snapshot(data: DataConfig) -> dict[str, str] | None:
    """A change stamp for each data file, or None if no source of files can be watched."""
    sources = [source for source in watched_sources(data) if not is_database(source)]
    if not sources:
        return None
    stamps = {}
    for source in sources:
        for file in _scan(source).listing().files:
            stamps[file.location] = str(file.stamp)
    return stamps


def fetch(file: File, path: Path) -> None:
    """Save a file that was listed on the hub or in an object store."""
    if is_web(file.location):
        hub_datasets.fetch(file.location, path)
    else:
        fetch_object(file.location, path)


def _members(archive: File) -> list[File]:
    """The files in an archive, by its index alone. If that is damaged, the reader will say so."""
    try:
        with ExitStack() as stack:
            file = archive.location
            if is_remote(archive.location):
                fs, key = stack.enter_context(bucket(archive.location))
                file = stack.enter_context(fs.open(key))
            items = stack.enter_context(zipfile.ZipFile(file)).infolist()
    except (zipfile.BadZipFile, OSError):
        return []
    return [File(item.filename, item.filename, size=item.file_size) for item in items]


def _age(file: File) -> float:
    """Seconds since a local file changed. A bundled sample has no stamp, and never does."""
    if not file.stamp:
        return math.inf
    changed_ns = int(file.stamp.rpartition("-")[2])
    return time.time() - changed_ns / 1e9


def _scan(source: str) -> _Scan:
    if is_remote(source) and is_database(source):
        return _Scan([File(source, public(source))], is_one_file=True)
    if is_remote(source):
        return _scan_objects(source)

    path = Path(source.removeprefix("file://")).expanduser()
    try:
        if path.is_file():
            return _Scan(_stamped([path], path.parent), is_one_file=True)
        if path.is_dir():
            return _Scan(_stamped(_walk(path), path))
        return _Scan(_stamped(_glob(str(path)), Path(_fixed_part(str(path)))))
    except OSError as error:
        raise UserError(
            f"{error.filename} cannot be read: {error.strerror}. Check its path and permissions."
        ) from error


def _glob(pattern: str) -> list[Path]:
    """What a pattern matches, with everything below the folders among it."""
    paths = set(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    for folder in list(filter(Path.is_dir, paths)):
        paths.update(_walk(folder))
    return list(paths)


def _walk(folder: Path) -> list[Path]:
    def stop_unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=stop_unless_gone):
        folders[:] = [name for name in folders if not TRANSIENT.search(name)]
        paths += [Path(parent, name) for name in names]
    return paths


def _stamped(paths: list[Path], root: Path) -> list[File]:
    """The files among these paths, named relative to `root`, each with its change stamp."""
    files = []
    for path in filter(Path.is_file, paths):
        try:
            stat = path.stat()
        except FileNotFoundError:  # renamed since the listing
            continue
        stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
        name = path.relative_to(root).as_posix()
        files.append(File(str(path), name, stamp=stamp, size=stat.st_size))
    return files


def _fixed_part(pattern: str) -> str:
    """The folder in which a glob starts."""
    if "/" not in pattern:
        return ""
    before_wildcards = re.split(r"[*?\[]", pattern)[0]
    return before_wildcards.rpartition("/")[0] + "/"


def _scan_objects(source: str) -> _Scan:
    with bucket(source) as (fs, key):
        key = key.rstrip("/")
        try:
            objects = fs.find(key, detail=True) or fs.glob(key, detail=True)
        except FileNotFoundError:
            objects = {}

    is_folder = all(path.startswith(f"{key}/") for path in objects)
    root = f"{key}/" if is_folder else _fixed_part(key)
    files = []
    for path, info in objects.items():
        if info["type"] == "file" and not path.endswith("/"):
            location = fs.unstrip_protocol(path)
            name = path.removeprefix(root)
            files.append(File(location, name, stamp=info.get("ETag"), size=info["size"]))
    return _Scan(files, is_one_file=list(objects) == [key])
