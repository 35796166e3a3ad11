"""Column names that say what a column is. All are spelled as `name_key` leaves them."""

import re
import unicodedata
from collections.abc import Iterable

from finetide.data.sources.listing import SPLIT_WORDS

NUMBER = re.compile(r"\s*[+\-−]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?\s*")

# In each of these, a name of an earlier group wins over those of later ones.
TEXTS = (
    {"text", "sentence"},
    {"texts", "content", "message", "review", "reviewtext", "comment", "commenttext", "tweet"}
    | {"utterance", "document", "query", "input", "sms", "phrase"},
)
LABELS = (
    {"label", "labels", "goldlabel"},
    {"class", "category", "categories", "target", "tags", "sentiment", "intent", "emotion"}
    | {"score", "rating", "stars", "similarity", "quality", "isduplicate", "polarity", "y"},
)
# Parts of names that only rank suggestions.
LIKE_A_LABEL = re.compile(
    "label|class|categor|topic|theme|intent|queue|team|department|reason|component"
)
NOT_A_LABEL = re.compile(
    "channel|source|status|lang|country|annotator|author|user|created|updated|date$|time$|version"
    "|predict|suggest|confidence"
)
PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("text", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "answer"),
    ("query", "passage"),
    ("query", "document"),
)
HALVES = {*PAIRS[0], *PAIRS[1]}  # never a text on its own
SCORES = {"score", "rating", "stars", "similarity"}
SEVERAL_LABELS = {"labels", "tags", "categories"}
SPLITS = {"split", "set", "fold"}
BOOKKEEPING = SPLITS | {"id", "idx", "index", "guid", "uuid", "labeltext", "labelname"}

_KNOWN = BOOKKEEPING.union(*TEXTS, *LABELS, *PAIRS)


def leaf(column: str) -> str:
    """The key of a name, or of the last step of a dotted path."""
    return name_key(column.rpartition(".")[2])


def is_id(column: str) -> bool:
    return re.search(r"(?i:(^|[\W_])id)$|[a-zT]I[dD]$", column) is not None


def may_be_id(column: str) -> bool:
    """Whether a name such as `Ticket No.` may be that of ids, if the values bear that out."""
    words = "key|no|nr|number|ref|reference|uuid|guid|ticket|case|#"
    return is_id(column) or re.search(rf"({words})\.?$", name_key(column)) is not None


def may_name_a_row(column: str) -> bool:
    """Whether a column of ids is not one of people, as `agent_id` is."""
    people = "user|agent|reviewer|author|editor|employee|staff|customer|by(id)?$"
    is_person = is_annotator(column) or re.search(people, name_key(column))
    return may_be_id(column) and not is_person


def is_annotator(column: str) -> bool:
    """Whether a column says who labelled. A `user` or a `reviewer` as often wrote the text."""
    people = "annotator|worker|rater|coder|label+er|judge|contributor"
    done_by = "(label+ed|annotated|coded|rated)by"
    key = name_key(re.split("[.:]", column)[-1])
    return re.fullmatch(f"({people}|{done_by})(id|name|email)?", key) is not None


def is_vote_column(column: str) -> bool:
    """Whether a column holds one person's answers, such as `rater 2`."""
    return is_annotator(re.sub(r"\W*(\d+|[ _][A-Za-z])$", "", column))


def split_word(cell: str) -> str | None:
    """The split that a cell names, if it names one."""
    return (SPLIT_WORDS | {"validate": "validation"}).get(name_key(cell))


def are_splits(cells: Iterable[str]) -> bool:
    """Whether a column gives the splits, whatever its name is."""
    splits = {split_word(cell) for cell in cells if cell.strip()}
    return "train" in splits and len(splits) > 1 and None not in splits


def is_known(cell: str) -> bool:
    """Whether a cell is one of the usual names of columns."""
    return name_key(cell) in _KNOWN


def name_key(name: str) -> str:
    """What is left of a column's name without its case, spacing and invisible marks."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())
