"""Which files a source stands for, and which split each of them is."""

import glob
import os
import re
from dataclasses import dataclass, replace
from importlib.resources import files as resources
from pathlib import Path, PurePosixPath

from finetide.config.data import BUILT_IN_SOURCES, DataConfig
from finetide.data import buckets, web
from finetide.errors import UserError

FORMATS = {
    **{name: name for name in ("csv", "tsv", "txt", "json", "jsonl", "parquet", "arrow", "xlsx")},
    **dict.fromkeys(("xlsm", "xls", "ods"), "xlsx"),
    "tab": "tsv",
    "ndjson": "jsonl",
    "feather": "arrow",
}
FORMAT_NAMES = "CSV, TSV, delimited .txt, JSON, JSON Lines, Parquet, Arrow or xlsx"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TRANSIENT = re.compile(
    r"^(\.|~|__MACOSX$)|(~|\.(tmp|temp|part|partial|crdownload|download|swp|lock|bak))$|\.tmp\.",
    re.IGNORECASE,
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|changelog|citation)([._ -].*)?\.txt|requirements\.txt"
    r"|(dataset_infos?|dataset_dict|state)\.json",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    location: str  # a local path or a URL
    name: str  # for messages
    split: str = "train"
    stamp: str | None = None  # changes when the content does

    @property
    def format(self) -> str:
        """By the name's ending. Without a known one, the reader goes by the content."""
        return format_of(self.name) or "txt"


@dataclass(frozen=True)
class Listing:
    files: list[File]
    ignored: dict[str, str]  # the reason, by name


def format_of(name: str) -> str | None:
    return FORMATS.get(name.lower().removesuffix(".gz").rpartition(".")[2])


def split_in(name: str) -> str | None:
    """The split that a relative path names. The last such word counts."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = [SPLIT_WORDS[word.lower()] for word in words if word.lower() in SPLIT_WORDS]
    return splits[-1] if splits else None


def is_remote(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def is_web(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def sources_of(data: DataConfig) -> dict[str, str]:
    """Each configured source, by the split that it is for."""
    given = {"train": data.source, "validation": data.validation, "test": data.test}
    return {split: source for split, source in given.items() if source}


def list_source(source: str) -> Listing:
    """The data files of a file, folder, glob or URL, in the order of their names."""
    if source == "sample":
        return Listing([File(str(resources("finetide.bundled") / "sample.csv"), "sample.csv")], {})
    if is_web(source):
        return Listing([File(source, web.public(source))], {})
    if source.startswith("hf://"):
        from finetide.data import hub

        return hub.list_dataset(source)
    found, is_one_file = _scan(source)
    listing = Listing(found, {}) if is_one_file else sort_out(found)
    if not listing.files:
        seen = f" It holds only {', '.join(list(listing.ignored)[:5])}." if found else ""
        raise UserError(
            f"There is no data at {source}.{seen} Give mrpc, sample, a URL, hf://OWNER/NAME, or "
            f"the path of {FORMAT_NAMES} files."
        )
    return listing


def sort_out(found: list[File]) -> Listing:
    """Tell the data files of a folder from the rest, by their names relative to it."""
    listing = Listing([], {})
    for file in sorted(found, key=lambda file: _natural_order(file.name)):
        path = PurePosixPath(file.name)
        if any(_TRANSIENT.search(part) for part in path.parts):
            continue
        if format_of(path.name) is None or _DOCUMENT.fullmatch(path.name):
            listing.ignored[file.name] = "not a data file"
        else:
            listing.files.append(replace(file, split=split_in(file.name) or "train"))
    return listing


def latest(listing: Listing) -> Listing:
    """Only each split's last file by name. Notes kept as .txt beside the exports do not count."""
    tables_last = sorted(listing.files, key=lambda file: file.format != "txt")
    newest = {file.split: file for file in tables_last}
    older = {
        file.name: "not the latest file" for file in listing.files if file != newest[file.split]
    }
    return Listing(list(newest.values()), listing.ignored | older)


def snapshot(data: DataConfig) -> dict[str, str] | None:
    """A change stamp for each data file, or None if no source is a local or s3:// one."""
    watched = [
        source
        for source in sources_of(data).values()
        if source not in BUILT_IN_SOURCES and not is_web(source) and not source.startswith("hf://")
    ]
    stamps = {}
    for source in watched:
        found, is_one_file = _scan(source)
        for file in found if is_one_file else sort_out(found).files:
            stamps[file.location] = str(file.stamp)
    return stamps if watched else None


def fetch(file: File, path: Path) -> None:
    """Save a file that was listed on the hub or in an object store."""
    if is_web(file.location):
        from finetide.data import hub

        hub.fetch(file.location, path)
    else:
        buckets.fetch(file.location, path)


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Puts week9 before week10, and export.csv before its later copy, export (1).csv."""
    stem = re.sub(r"\.\w+(\.gz)?$", "", name.lower())
    pieces = [(text, int(number or -1)) for text, number in re.findall(r"([^0-9]*)([0-9]*)", stem)]
    return [*pieces, (name, 0)]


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
        folders[:] = [name for name in folders if not _TRANSIENT.search(name)]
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
        found.append(File(str(path), path.relative_to(root).as_posix(), stamp=stamp))
    return found


def _fixed_part(pattern: str) -> str:
    """The folder in which a glob starts."""
    return re.split(r"[*?\[]", pattern)[0].rpartition("/")[0] + "/" if "/" in pattern else ""


def _scan_objects(source: str) -> tuple[list[File], bool]:
    with buckets.opened(source) as (fs, key):
        key = key.rstrip("/")
        try:
            found = fs.find(key, detail=True) or fs.glob(key, detail=True)
        except FileNotFoundError:
            found = {}
    root = f"{key}/" if all(path.startswith(f"{key}/") for path in found) else _fixed_part(key)
    files = [
        File(fs.unstrip_protocol(path), path.removeprefix(root), stamp=info.get("ETag"))
        for path, info in found.items()
        if info["type"] == "file" and not path.endswith("/")
    ]
    return files, list(found) == [key]
