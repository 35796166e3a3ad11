"""A source's files, and what their names say: the format, the split, or that they are not data."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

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
TRANSIENT = re.compile(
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


def sort_out(found: list[File]) -> Listing:
    """Tell the data files of a folder from the rest, by their names relative to it."""
    listing = Listing([], {})
    for file in sorted(found, key=lambda file: _natural_order(file.name)):
        path = PurePosixPath(file.name)
        if any(TRANSIENT.search(part) for part in path.parts):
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


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Puts week9 before week10, and export.csv before its later copy, export (1).csv."""
    stem = re.sub(r"\.\w+(\.gz)?$", "", name.lower())
    pieces = [(text, int(number or -1)) for text, number in re.findall(r"([^0-9]*)([0-9]*)", stem)]
    return [*pieces, (name, 0)]
