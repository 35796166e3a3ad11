"""The class that a machine's answer plainly names, whatever it is dressed in."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from finetide.data.labels.paths import parts_of
from finetide.data.labels.spelling import is_whole, label_key, undecorated, whole_number
from finetide.data.readers.lists import literal
from finetide.data.readers.names import name_key

LONGEST_ANSWER = 20_000  # characters

_FIELDS = ["label", "class", "category", "classification", "answer", "intent", "prediction"]
_FIELDS += ["topic", "sentiment", "output", "result"]
_FIELD = rf"(?:(?:the|my|final|correct|best|predicted) )*(?:{'|'.join(_FIELDS)})"
_LEAD_IN = re.compile(rf"(?i)[\W_]*{_FIELD}(?:[*_\"' ]*[:=]| is\b:?)(.*)")
_THOUGHTS = re.compile(r"(?s)\A\s*<think>.*?</think>")
_CODE_FENCE = re.compile(r"(?m)^\s*```[a-z]*\s*$")
_BEFORE_A_REASON = re.compile(r"[.:] | [-–—] | \(|,? because ")
_REFUSAL = re.compile(
    r"(?i)\b(sorry|apologi[sz]e|as an ai|i (can ?not|can['’]t|won['’]t|don['’]t|do not|am|need))\b"
    r"|\b(i['’]m|unable to|not sure|cannot (be )?(classif|determin|categori)\w+)\b"
)


class ClassMatcher:
    """Called with an answer, it gives its class, or None if that is not plain.

    `aliases` are other names for classes, such as those of `data.label_map`, and come first.
    """

    def __init__(self, classes: Iterable[str], aliases: Mapping[str, str | None] | None = None):
        self._spellings: dict[str, str | None] = {name: name for name in classes}
        by_key = {label_key(name): name for name in self._spellings}
        for alias, name in (aliases or {}).items():
            self._spellings[by_key.get(label_key(alias), alias)] = by_key.get(label_key(name or ""))

        self._by_key = {label_key(spelling): name for spelling, name in self._spellings.items()}
        self._are_numbers = all(map(is_whole, by_key)) or any(map(is_whole, aliases or ()))
        self._by_bare = self._grouped(_bare)
        self._by_leaf = self._grouped(lambda path: _bare("".join(parts_of(path)[-1:])))

    def _grouped(self, key_of: Callable[[str], str]) -> dict[str, set[str | None]]:
        groups = defaultdict(set)
        for spelling, name in self._spellings.items():
            groups[key_of(spelling)].add(name)
        return dict(groups)

    def __call__(self, answer: str | None) -> str | None:
        if not answer or len(answer) > LONGEST_ANSWER:
            return None
        if label_key(answer) in self._by_key:
            return self._by_key[label_key(answer)]

        lines = _lines(answer)
        # A line may be a class of its own if it comes first, or says that it is the answer.
        stated = [line for line in lines if line == lines[0] or _LEAD_IN.match(line)]
        named = set(filter(None, map(self._in_line, stated)))
        alone = set(filter(None, map(self._named, lines[1:])))
        if len(named) != 1 or alone - named or any(map(_is_refusal, lines[1:2])):
            return None
        return named.pop()

    def _in_line(self, line: str) -> str | None:
        statement = _without_lead_in(line)
        name = self._named(line) or self._named(statement)
        if name:
            return name

        head, *reasons = _BEFORE_A_REASON.split(statement, maxsplit=1)
        name = self._named(head)
        reason = "".join(reasons)
        if not name or _is_refusal(reason) or set(self._mentioned(reason)) - {name}:
            return None
        return name

    def _named(self, words: str) -> str | None:
        """The one class that these words are, but for punctuation, or whose path ends in them."""
        key = label_key(words)
        if key in self._by_key:
            return self._by_key[key]
        bare = _bare(words)
        if self._are_numbers:
            bare = whole_number(bare) or bare
        names = self._by_bare.get(bare) or self._by_leaf.get(bare, set())
        return next(iter(names)) if len(names) == 1 else None

    def _mentioned(self, words: str) -> Iterator[str | None]:
        spaced = f" {_only_words(words)} "
        for spelling, name in self._spellings.items():
            if f" {_only_words(''.join(parts_of(spelling)[-1:]))} " in spaced:
                yield name


def bare_name(answer: str) -> str | None:
    """An answer without its dress, where no classes are known. None if it is a refusal."""
    lines = _lines(answer[:LONGEST_ANSWER])
    stated = [line for line in lines if _LEAD_IN.match(line)] or lines
    if not stated or _is_refusal(stated[0]):
        return None
    name = _without_lead_in(stated[0]).strip().removesuffix(".")
    wrapped = re.fullmatch(r"[*_`'\"“‘ ]+(.*?)[*_`'\"”’. ]*", name)
    return (wrapped[1] if wrapped else name) or None


def _bare(words: str) -> str:
    """Without punctuation, though "1, 2" does not become 12."""
    return undecorated(re.sub(r"(?<=[0-9])[,;/ -]{2,}(?=[0-9])", " ", words))


def _lines(answer: str) -> list[str]:
    """The lines that are not blank, without a model's thoughts, and without JSON around them."""
    answer = _CODE_FENCE.sub("", _THOUGHTS.sub("", answer))
    value = literal(answer)
    if isinstance(value, dict):
        value = [item for field, item in value.items() if name_key(str(field)) in _FIELDS]
    if isinstance(value, list | tuple | set):
        answer = str(*value) if len(value) == 1 else ""
    lines = [" ".join(line.split()) for line in answer.splitlines() if line.strip()]
    if len(lines) > 1 and not _without_lead_in(lines[0]).strip("*_ "):  # "Label:" above its value
        return [f"{lines[0]} {lines[1]}", *lines[2:]]
    return lines


def _without_lead_in(line: str) -> str:
    lead_in = _LEAD_IN.match(line)
    return lead_in[1] if lead_in else line


def _is_refusal(words: str) -> bool:
    return _REFUSAL.search(words) is not None


def _only_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label_key(text)))
