"""A source's files, and what their names say: the format, the split, or that they are not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path, PurePosixPath

from finetide.errors import UserError
from finetide.system.text import listed, set_flag

# By a name's ending.
FORMATS = {
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "txt": "txt",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "arrow": "arrow",
    "feather": "arrow",
    "zip": "zip",
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), "xlsx"),
    **dict.fromkeys(("eml", "mbox", "mbx"), "mail"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    **dict.fromkeys(("train", "valid", "dev", "test"), "txt"),  # as in fastText's cooking.train
    **dict.fromkeys(("label", "labels", "texts"), "txt"),
}
FORMAT_NAMES = "CSV, TSV, delimited .txt, JSON, JSON Lines, Parquet, Arrow, xlsx, .eml or mbox"
_SPLIT_STEMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), "test"),
}
SPLIT_WORDS = {
    stem + ending: split
    for stem, split in _SPLIT_STEMS.items()
    for ending in ("", "set", "data", "split")
}
COMPRESSED = r"(\.(gz|zst|zstd))?$"
# Hidden files, and those that editors and browsers leave while they save.
TRANSIENT = re.compile(
    r"^(\.|~|__MACOSX$)|(~|\.(tmp|temp|part|partial|crdownload|download|swp|lock|bak))$|\.tmp\.",
    re.IGNORECASE,
)
_BOILERPLATE = re.compile(
    r"(readme|licen[cs]e|copying|changelog|citation)([._ -].*)?\.txt|requirements\.txt"
    r"|(dataset_infos?|dataset_dict|state)\.json",
    re.IGNORECASE,
)
# What lies beside data, and is surely none.
_COMPANION = re.compile(
    r"(.*/)?[A-Z]+|.*\.(md|rst|pdf|html?|docx?|pptx?|png|jpe?g|gif|svg|py|ipynb|sh|ya?ml|toml|log)"
)
_UNREAD_TABLE = re.compile(
    r"(?i).*\.(z?sav|dta|sas7bdat|numbers|xlsb|avro|orc|(csv|tsv|jsonl?)\.(bz2|xz|7z|rar|lz4))"
)
_TEXTS_WORD = re.compile(r"(?i)(?<![a-z])(texts?|sentences?|x)(?![a-z])")
_LABELS_WORD = re.compile(r"(?i)(?<![a-z])(labels?|y)(?![a-z])")
_MAILDIR = re.compile(r"(^|/)(cur|new)/\d+\.[^/]*\.[^/]+$")
# Dialogflow's file of an intent's phrases, in ES and in CX.
PHRASES = re.compile(r"([^/]+)(_usersays_[\w-]+|/trainingPhrases/[\w-]+)\.json$", re.I)
FEW_BYTES = 4096  # as little as a list of classes takes
_UNPACKED = "unpacked files lie beside it"
IGNORED = "data.ignore names it"


@dataclass(frozen=True)
class File:
    """One file at a source."""

    location: str  # a local path or a URL
    name: str  # for messages
    split: str = "train"
    stamp: str | None = None  # changes when the content does
    size: int = 0  # in bytes, where that is known

    @property
    def format(self) -> str:
        """The format by the name's ending. The reader goes by the content if that is unknown."""
        return format_of(self.name) or "txt"


@dataclass(frozen=True)
class Listing:
    """The files at a source: those to read, and those that are passed over."""

    files: list[File]
    ignored: dict[str, str]  # the reason, by name
    unread: list[File] = field(default_factory=list)  # those that may be data in another format

    def without(self, reasons: dict[str, str]) -> "Listing":
        """The listing with further files passed over, each for its reason."""
        files = [file for file in self.files if file.name not in reasons]
        return Listing(files, self.ignored | reasons, self.unread)

    def instead_of_data(self) -> str:
        """A sentence on what a source without data does hold, to follow another."""
        if not self.ignored:
            return ""
        return f" It holds only {', '.join(list(self.ignored)[:5])}."


def format_of(name: str) -> str | None:
    ending = re.sub(COMPRESSED, "", name.lower()).rpartition(".")[2]
    is_mail = ending == "mbox/mbox" or _MAILDIR.search(name)  # Apple Mail's, and Maildir
    return FORMATS.get(ending, "mail" if is_mail else None)


def record_of(answers_file: Path) -> Path:
    """Where the labelling page keeps an answers file's record: hidden, so that it is no data."""
    return answers_file.with_name(f".{answers_file.name}.record")


def words_in(name: str) -> list[str]:
    """The words of a name in lower case, whether marks or capitals part them."""
    name = re.sub(r"(?i)(hold|held)[-_ ]?out", " holdout ", name)
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in(name: str) -> str | None:
    """The split that a relative path names. The last such word counts."""
    splits = [SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS]
    return splits[-1] if splits else None


def sort_out(files: list[File]) -> Listing:
    """Tell the data files of a folder from the rest, by their names relative to it."""
    files = [file for file in files if not any(map(TRANSIENT.search, file.name.split("/")))]
    names = [file.name for file in files]
    data_names = _export_names(names) or {*class_folders(names), *filter(_is_data, names)}

    listing = Listing([], {})
    for file in sorted(files, key=lambda file: _natural_order(file.name)):
        if file.name in data_names:
            split = split_in(PHRASES.sub("", file.name))  # an intent may be called book_a_test
            listing.files.append(replace(file, split=split or "train"))
            continue
        listing.ignored[file.name] = "not a data file"
        if not _COMPANION.fullmatch(file.name) and not _is_data(file.name):
            listing.unread.append(file)
    return listing


def _is_data(name: str) -> bool:
    is_boilerplate = _BOILERPLATE.fullmatch(name.rpartition("/")[2])
    return format_of(name) not in (None, "mail", "yaml") and not is_boilerplate


def _export_names(names: list[str]) -> set[str]:
    """The files of a bot or a mailbox. Beside tables, mail and YAML are strays and configs."""
    phrases = set(filter(PHRASES.search, names))
    if phrases:
        return phrases

    data_names = list(filter(_is_data, names))
    if any(format_of(name) != "txt" for name in data_names):
        return set()
    mail = {name for name in names if format_of(name) == "mail"}
    if len(mail) > len(data_names):
        return mail

    yaml = {name for name in names if format_of(name) == "yaml"}
    is_rasa = any("nlu" in name for name in yaml) or (len(yaml) > 1 and not data_names)
    return yaml if is_rasa else set()


def have_labels_in_names(names: list[str]) -> bool:
    """Whether these files can be read only together, and with their names."""
    is_export = all(format_of(name) == "mail" or PHRASES.search(name) for name in names)
    is_one_mailbox = len(names) == 1 and "/" not in names[0] and format_of(names[0]) == "mail"
    return (is_export and not is_one_mailbox) or bool(class_folders(names) or side_by_side(names))


def without_spare_archives(listing: Listing, members_of: Callable[[File], list[File]]) -> Listing:
    """Leave out a download that lies beside what was unpacked from it: it would double each row."""
    names = {file.name for file in listing.files}
    unpacked = [file for file in listing.files if file.format != "zip"]

    reasons: dict[str, str | None] = {}
    for file in listing.files:
        inner, _, ending = file.name.rpartition(".")
        if ending.lower() in ("zip", "zst", "zstd") and format_of(inner):  # as in train.csv.zip
            reasons[file.name] = _UNPACKED if inner in names else None
        elif ending.lower() == "zip" and unpacked:
            reasons[file.name] = _why_spare(members_of(file), unpacked)
    return listing.without({name: reason for name, reason in reasons.items() if reason})


def _why_spare(members: list[File], unpacked: list[File]) -> str | None:
    """Why an archive with these members is not needed, or None if it is."""
    if not members:
        return None
    data = sort_out(members).files
    if not data:
        return "it holds no data file"

    stems = {_stem(PurePosixPath(file.name).name) for file in unpacked}
    sizes = {file.size for file in unpacked}
    is_unpacked = any(_stem(PurePosixPath(member.name).name) in stems for member in data)
    is_renamed = all(member.size in sizes for member in data)
    return _UNPACKED if is_unpacked or is_renamed else None


def require_mostly_data(listing: Listing, source: str) -> None:
    """Stop where a list of classes, beside data in a format that is not read, is all there is."""
    size = sum(file.size for file in listing.files)
    unread_size = sum(file.size for file in listing.unread)
    if size < FEW_BYTES and unread_size > max(20 * size, FEW_BYTES):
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
    """Whether `data.ignore` names a file by its path, its last part, or a folder above it."""
    parts = name.split("/")
    paths = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    patterns = [pattern.rstrip("/") for pattern in ignore or ()]
    pairs = product(parts + paths, patterns)
    return any(form == pattern or fnmatchcase(form, pattern) for form, pattern in pairs)


def ignore_setting(ignore: Iterable[str] | None, name: str) -> str:
    """A flag to paste, which adds to the present `data.ignore`."""
    return set_flag("data.ignore", [*(ignore or ()), name])


def without_ignored(listing: Listing, ignore: Iterable[str] | None) -> Listing:
    ignored = {file.name: IGNORED for file in listing.files if is_ignored(file.name, ignore)}
    listing = listing.without(ignored)
    if not listing.files:
        raise UserError(f"data.ignore leaves no file to read. It names {listed(ignored)}.")
    return listing


def class_folders(names: list[str]) -> dict[str, str]:
    """Each text's class by its name, if the files are texts in a folder for each class."""
    data_names = list(filter(_is_data, names))
    if any(format_of(name) != "txt" for name in data_names) or side_by_side(data_names):
        return {}

    texts = data_names or [name for name in names if PurePosixPath(name).name.isdecimal()]
    depth = _usual_depth(texts)
    if not depth:
        return {}

    # A subfolder of a class is of that class.
    classes = {name: name.split("/")[depth - 1] for name in texts if name.count("/") >= depth}
    folders = {folder.lower() for folder in classes.values()}
    return classes if len(folders) > 1 and not folders <= SPLIT_WORDS.keys() else {}


def _usual_depth(names: list[str]) -> int:
    """How many folders deep four in five of the files lie, or 0 if they do not agree."""
    depths = Counter(name.count("/") for name in names)
    return next((depth for depth, count in depths.items() if 5 * count >= 4 * len(names)), 0)


def side_by_side(names: list[str]) -> dict[str, str]:
    """The file of labels for each file of texts, such as train_labels.txt for train_text.txt."""
    plain = [name for name in names if format_of(name) == "txt"]
    texts = _by_pattern(plain, _TEXTS_WORD)
    labels = _by_pattern(plain, _LABELS_WORD)
    return {texts[pattern]: labels[pattern] for pattern in texts if pattern in labels}


def _by_pattern(names: list[str], word: re.Pattern[str]) -> dict[str, str]:
    """The files that have a word in their names, each by its path with * in place of the word."""
    by_pattern = {}
    for name in names:
        folder, _, file = name.rpartition("/")
        if word.search(file):
            by_pattern[f"{folder}/{word.sub('*', file)}"] = name
    return by_pattern


def latest(listing: Listing) -> Listing:
    """Keep each split's last file by name. Notes kept as .txt beside the exports do not count."""
    tables_last = sorted(listing.files, key=lambda file: file.format != "txt")
    newest = {file.split: file for file in tables_last}
    older = {
        file.name: "not the latest file" for file in listing.files if file != newest[file.split]
    }
    return Listing(list(newest.values()), listing.ignored | older, listing.unread)


def _natural_order(name: str) -> list[tuple[str, int]]:
    """A key that puts week9 before week10, and export.csv before its later copy, export (1).csv."""
    stem = re.sub(r"\.\w+" + COMPRESSED, "", name.lower())
    pieces = [(text, int(number or -1)) for text, number in re.findall(r"([^0-9]*)([0-9]*)", stem)]
    return [*pieces, (name, 0)]
