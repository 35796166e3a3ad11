"""A source's files, and what their names say: the format, the split, or that they are not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from finetide.errors import UserError
from finetide.system.text import listed, set_flag

FORMATS = {
    **{name: name for name in ("csv", "tsv", "txt", "json", "jsonl", "parquet", "arrow", "xlsx")},
    **dict.fromkeys(("xlsm", "xls", "ods"), "xlsx"),
    "tab": "tsv",
    "ndjson": "jsonl",
    "feather": "arrow",
    "zip": "zip",
    **dict.fromkeys(("eml", "mbox", "mbx"), "mail"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    **dict.fromkeys(("train", "valid", "dev", "test"), "txt"),  # as in fastText's cooking.train
    **dict.fromkeys(("label", "labels", "texts"), "txt"),
}
FORMAT_NAMES = "CSV, TSV, delimited .txt, JSON, JSON Lines, Parquet, Arrow, xlsx, .eml or mbox"
SPLIT_WORDS = {
    word + ending: split
    for split, words in {
        "train": ("train", "training"),
        "validation": ("validation", "valid", "val", "dev"),
        "test": ("test", "testing", "eval", "evaluation", "holdout", "heldout"),
    }.items()
    for word in words
    for ending in ("", "set", "data", "split")
}
COMPRESSED = r"(\.(gz|zst|zstd))?$"
TRANSIENT = re.compile(
    r"^(\.|~|__MACOSX$)|(~|\.(tmp|temp|part|partial|crdownload|download|swp|lock|bak))$|\.tmp\.",
    re.IGNORECASE,
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|changelog|citation)([._ -].*)?\.txt|requirements\.txt"
    r"|(dataset_infos?|dataset_dict|state)\.json",
    re.IGNORECASE,
)
_COMPANION = re.compile(
    r"(.*/)?[A-Z]+|.*\.(md|rst|pdf|html?|docx?|pptx?|png|jpe?g|gif|svg|py|ipynb|sh|ya?ml|toml|log)"
)
_UNREAD_TABLE = re.compile(
    r"(?i).*\.(z?sav|dta|sas7bdat|numbers|xlsb|avro|orc|(csv|tsv|jsonl?)\.(bz2|xz|7z|rar|lz4))"
)
_TEXTS = re.compile(r"(?i)(?<![a-z])(texts?|sentences?|x)(?![a-z])")
_LABELS = re.compile(r"(?i)(?<![a-z])(labels?|y)(?![a-z])")
_MAILDIR = re.compile(r"(^|/)(cur|new)/\d+\.[^/]*\.[^/]+$")
# Dialogflow's file of an intent's phrases, in ES and in CX.
PHRASES = re.compile(r"([^/]+)(_usersays_[\w-]+|/trainingPhrases/[\w-]+)\.json$", re.I)
FEW_BYTES = 4096
_UNPACKED = "unpacked files lie beside it"
IGNORED = "data.ignore names it"


@dataclass(frozen=True)
class File:
    location: str  # a local path or a URL
    name: str  # for messages
    split: str = "train"
    stamp: str | None = None  # changes when the content does
    size: int = 0  # in bytes, where that is known

    @property
    def format(self) -> str:
        """By the name's ending. Without a known one, the reader goes by the content."""
        return format_of(self.name) or "txt"


@dataclass(frozen=True)
class Listing:
    """The files at a source: those to read, and those that are passed over."""

    files: list[File]
    ignored: dict[str, str]  # the reason, by name
    unread: list[File] = field(default_factory=list)  # those that may be data in another format

    def instead_of_data(self) -> str:
        """A sentence on what a source without data does hold, to follow another."""
        if not self.ignored:
            return ""
        return f" It holds only {', '.join(list(self.ignored)[:5])}."


def format_of(name: str) -> str | None:
    ending = re.sub(COMPRESSED, "", name.lower()).rpartition(".")[2]
    is_mail = ending == "mbox/mbox" or _MAILDIR.search(name)  # Apple Mail's, and Maildir
    return FORMATS.get(ending, "mail" if is_mail else None)


def words_in(name: str) -> list[str]:
    name = re.sub(r"(?i)(hold|held)[-_ ]?out", " holdout ", name)
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in(name: str) -> str | None:
    """The split that a relative path names. The last such word counts."""
    splits = [SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS]
    return splits[-1] if splits else None


def sort_out(found: list[File]) -> Listing:
    """Tell the data files of a folder from the rest, by their names relative to it."""
    listing = Listing([], {})
    found = [file for file in found if not any(map(TRANSIENT.search, file.name.split("/")))]
    names = [file.name for file in found]
    data = _exported(names) or {*class_folders(names), *filter(_is_data, names)}
    for file in sorted(found, key=lambda file: _natural_order(file.name)):
        if file.name in data:
            split = split_in(PHRASES.sub("", file.name))  # an intent may be called book_a_test
            listing.files.append(replace(file, split=split or "train"))
        else:
            listing.ignored[file.name] = "not a data file"
            is_companion = _COMPANION.fullmatch(file.name) or _is_data(file.name)
            listing.unread.extend([] if is_companion else [file])
    return listing


def _is_data(name: str) -> bool:
    is_document = _DOCUMENT.fullmatch(name.rpartition("/")[2])
    return format_of(name) not in (None, "mail", "yaml") and not is_document


def _exported(names: list[str]) -> set[str]:
    """The files of a bot or a mailbox. Beside tables, mail and YAML are strays and configs."""
    if phrases := set(filter(PHRASES.search, names)):
        return phrases
    others = [format_of(name) for name in names if _is_data(name)]
    mail, yaml = ({n for n in names if format_of(n) == kind} for kind in ("mail", "yaml"))
    if set(others) - {"txt"}:
        return set()
    if len(mail) > len(others):
        return mail
    return yaml if any("nlu" in name for name in yaml) or (len(yaml) > 1 and not others) else set()


def have_labels_in_names(names: list[str]) -> bool:
    is_export = all(format_of(name) == "mail" or PHRASES.search(name) for name in names)
    is_one_file = len(names) == 1 and "/" not in names[0] and format_of(names[0]) == "mail"
    return (is_export and not is_one_file) or bool(class_folders(names) or side_by_side(names))


def without_spare_archives(listing: Listing, members_of: Callable[[File], list[File]]) -> Listing:
    """A download is often kept beside what was unpacked from it, and would double every row."""
    names = {file.name for file in listing.files}
    unpacked = [file for file in listing.files if file.format != "zip"]
    stems = {_stem(PurePosixPath(file.name).name) for file in unpacked}
    sizes = {file.size for file in unpacked}

    def why_spare(file: File) -> str | None:
        inner, _, ending = file.name.rpartition(".")
        if ending.lower() in ("zip", "zst", "zstd") and format_of(inner):
            return _UNPACKED if inner in names else None
        if ending.lower() != "zip" or not unpacked or not (members := members_of(file)):
            return None
        if not (data := sort_out(members).files):
            return "it holds no data file"
        is_unpacked = any(_stem(PurePosixPath(member.name).name) in stems for member in data)
        is_renamed = all(member.size in sizes for member in data)
        return _UNPACKED if is_unpacked or is_renamed else None

    spare = {file.name: why for file in listing.files if (why := why_spare(file))}
    files = [file for file in listing.files if file.name not in spare]
    return Listing(files, listing.ignored | spare, listing.unread)


def require_mostly_data(listing: Listing, source: str) -> None:
    """Else a list of classes, beside data in a format that is not read, would pass for the data."""
    size, unread = (sum(file.size for file in files) for files in (listing.files, listing.unread))
    if size < FEW_BYTES and unread > max(20 * size, FEW_BYTES):
        largest = sorted(listing.unread, key=lambda file: -file.size)
        raise UserError(
            f"Nearly all of {source} would be ignored: {listed(file.name for file in largest)}. "
            f"Save the data as {FORMAT_NAMES}, or give the one file to read."
        )


def require_no_unread_data(listing: Listing, ignore: Iterable[str]) -> None:
    """Stop at a table, or the next of a series, in a format that is not read and with no copy."""
    stems = {_stem(file.name) for file in listing.files}
    series = {re.sub(r"\d+", "0", stem) for stem in stems}
    for file in listing.unread:
        stem = _stem(file.name)
        is_data = _UNREAD_TABLE.fullmatch(file.name) or re.sub(r"\d+", "0", stem) in series
        if is_data and stem not in stems and not is_ignored(file.name, ignore):
            raise UserError(
                f"{file.name} may be more of the data, but is in no format that finetide reads. "
                f"Save it as {FORMAT_NAMES}, or do without it: {ignore_setting(ignore, file.name)}"
            )


def _stem(name: str) -> str:
    return re.sub(r"(\.[a-z]\w*|\.7z)+$", "", name.lower())


def is_ignored(name: str, ignore: Iterable[str] | None) -> bool:
    """By its path, its last part or a folder above it."""
    parts = name.split("/")
    forms = [*parts, *("/".join(parts[: end + 1]) for end in range(len(parts)))]
    patterns = [pattern.rstrip("/") for pattern in ignore or ()]
    return any(form == one or fnmatchcase(form, one) for form in forms for one in patterns)


def ignore_setting(ignore: Iterable[str] | None, name: str) -> str:
    """A flag to paste, which adds to the present `data.ignore`."""
    return set_flag("data.ignore", [*(ignore or ()), name])


def without_ignored(listing: Listing, ignore: Iterable[str] | None) -> Listing:
    ignored = {file.name: IGNORED for file in listing.files if is_ignored(file.name, ignore)}
    files = [file for file in listing.files if file.name not in ignored]
    if not files:
        raise UserError(f"data.ignore leaves no file to read. It names {listed(ignored)}.")
    return Listing(files, listing.ignored | ignored, listing.unread)


def class_folders(names: list[str]) -> dict[str, str]:
    """Each text's class by its name, if the files are texts in a folder for each class."""
    data = [name for name in names if _is_data(name)]
    if any(format_of(name) != "txt" for name in data) or side_by_side(data):
        return {}
    texts = data or [name for name in names if PurePosixPath(name).name.isdecimal()]
    depths = Counter(name.count("/") for name in texts if "/" in name)
    if not depths or 5 * (usual := depths.most_common(1)[0])[1] < 4 * len(texts):
        return {}
    depth = usual[0]  # a subfolder of a class is of that class
    classes = {name: name.split("/")[depth - 1] for name in texts if name.count("/") >= depth}
    folders = {folder.lower() for folder in classes.values()}
    return classes if len(folders) > 1 and not folders <= SPLIT_WORDS.keys() else {}


def side_by_side(names: list[str]) -> dict[str, str]:
    """The file of labels for each file of texts, such as train_labels.txt for train_text.txt."""
    plain = [name for name in names if format_of(name) == "txt"]

    def by_rest(word: re.Pattern[str]) -> dict[tuple[str, str], str]:
        parts = ((name, *name.rpartition("/")) for name in plain)
        return {(up, word.sub("*", end)): name for name, up, _, end in parts if word.search(end)}

    texts, labels = by_rest(_TEXTS), by_rest(_LABELS)
    return {texts[rest]: labels[rest] for rest in texts if rest in labels}


def latest(listing: Listing) -> Listing:
    """Only each split's last file by name. Notes kept as .txt beside the exports do not count."""
    tables_last = sorted(listing.files, key=lambda file: file.format != "txt")
    newest = {file.split: file for file in tables_last}
    older = {
        file.name: "not the latest file" for file in listing.files if file != newest[file.split]
    }
    return Listing(list(newest.values()), listing.ignored | older, listing.unread)


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Puts week9 before week10, and export.csv before its later copy, export (1).csv."""
    stem = re.sub(r"\.\w+" + COMPRESSED, "", name.lower())
    pieces = [(text, int(number or -1)) for text, number in re.findall(r"([^0-9]*)([0-9]*)", stem)]
    return [*pieces, (name, 0)]
