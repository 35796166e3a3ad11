"""Finding the files that a source stands for, wherever it lies."""

import glob
import math
import os
import re
import time
import zipfile
from contextlib import ExitStack
from importlib.resources import files as resources
from pathlib import Path

from finetide.config.data import BUILT_IN_SOURCES, DataConfig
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

REST_SECONDS, REST_TRIES = 2.0, 15


def sources_of(data: DataConfig) -> dict[str, str]:
    """Each configured source, by the split that it is for."""
    given = {"train": data.source, "validation": data.validation, "test": data.test}
    return {split: source for split, source in given.items() if source}


def list_source(source: str) -> Listing:
    """The data files of a file, folder, glob or URL, in the order of their names."""
    if source == "sample":
        return Listing([File(str(resources("finetide.bundled") / "sample.csv"), "sample.csv")], {})
    if is_web(source):
        return Listing([File(source, public(source))], {})
    if source.startswith("hf://"):
        return hub_datasets.list_dataset(source)
    found, is_one_file = _scan(source)
    if is_one_file:
        return Listing(found, {})
    listing = without_spare_archives(sort_out(found), _members)
    if not listing.files:
        seen = f" It holds only {', '.join(list(listing.ignored)[:5])}." if found else ""
        raise UserError(
            f"There is no data at {public(source)}.{seen} Give mrpc, sample, a URL, "
            f"hf://OWNER/NAME, or the path of {FORMAT_NAMES} files."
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
    """After reading a file that was listed at rest."""
    path = Path(file.location)
    is_local = file.stamp and not is_remote(file.location)
    if is_local and [now.stamp for now in _stamped([path], path.parent)] != [file.stamp]:
        raise changed_meanwhile(file)


def changed_meanwhile(file: File) -> Unavailable:
    return Unavailable(f"{file.name} changed while it was read. Try again once it is saved.")


def local_files(source: str) -> list[Path]:
    """Every file at a source on this machine, whether it is data or not."""
    return [] if is_remote(source) else [Path(file.location) for file in _scan(source)[0]]


def has_data(source: str) -> bool:
    """For a local or s3:// source."""
    found, is_one_file = _scan(source)
    return is_one_file or bool(sort_out(found).files)


def passed_over(source: str) -> list[str]:
    """The names of the files at a local or s3:// source that may be data, but are not read."""
    found, is_one_file = _scan(source)
    return [] if is_one_file else [file.name for file in sort_out(found).unread]


def watched_sources(data: DataConfig) -> list[str]:
    """Those on this machine or in a bucket."""
    return [
        source
        for source in (*sources_of(data).values(), *(data.corrections or ()))
        if source not in BUILT_IN_SOURCES and not is_web(source) and not source.startswith("hf://")
    ]


def snapshot(data: DataConfig) -> dict[str, str] | None:
    """A change stamp for each data file, or None if no source can be watched."""
    watched, stamps = watched_sources(data), {}
    for source in watched:
        found, is_one_file = _scan(source)
        for file in found if is_one_file else sort_out(found).files:
            stamps[file.location] = str(file.stamp)
    return stamps if watched else None


def fetch(file: File, path: Path) -> None:
    """Save a file that was listed on the hub or in an object store."""
    if is_web(file.location):
        hub_datasets.fetch(file.location, path)
    else:
        fetch_object(file.location, path)


def _members(archive: File) -> list[File]:
    """Only the archive's index is read. If that is damaged, the reader will say so."""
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
    """Seconds since a local file changed, by its stamp. The bundled sample has none."""
    return time.time() - int(file.stamp.rpartition("-")[2]) / 1e9 if file.stamp else math.inf


def _scan(source: str) -> tuple[list[File], bool]:
    """Every file at a source, named relative to it, and whether the source is itself a file."""
    if is_remote(source):
        return _scan_objects(source)
    path = Path(source.removeprefix("file://")).expanduser()
    try:
        if path.is_file():
            return _stamped([path], path.parent), True
        if path.is_dir():
            return _stamped(_walk(path), path), False
        root = Path(_fixed_part(str(path)))
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        below = {file for match in matches if match.is_dir() for file in _walk(match)}
        return _stamped(list(below.union(matches)), root), False
    except OSError as error:
        raise UserError(
            f"{error.filename} cannot be read: {error.strerror}. Check its path and permissions."
        ) from error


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
    found = []
    for path in filter(Path.is_file, paths):
        try:
            stat = path.stat()
        except FileNotFoundError:  # renamed since the listing
            continue
        stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
        name = path.relative_to(root).as_posix()
        found.append(File(str(path), name, stamp=stamp, size=stat.st_size))
    return found


def _fixed_part(pattern: str) -> str:
    """The folder in which a glob starts."""
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0] + "/" if "/" in pattern else ""


def _scan_objects(source: str) -> tuple[list[File], bool]:
    with bucket(source) as (fs, key):
        key = key.rstrip("/")
        try:
            found = fs.find(key, detail=True) or fs.glob(key, detail=True)
        except FileNotFoundError:
            found = {}
    root = f"{key}/" if all(path.startswith(f"{key}/") for path in found) else _fixed_part(key)
    files = [
        File(
            fs.unstrip_protocol(path),
            path.removeprefix(root),
            stamp=info.get("ETag"),
            size=info["size"],
        )
        for path, info in found.items()
        if info["type"] == "file" and not path.endswith("/")
    ]
    return files, list(found) == [key]
