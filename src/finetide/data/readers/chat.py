"""Chat messages: what the user said is the text, and the assistant's answer the label."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from finetide.data.labels.lists import literal
from finetide.data.readers import names
from finetide.data.readers.nested import lists_at
from finetide.data.readers.table import Table

_WHO = ("role", "from", "speaker", "sender")
_WHO_IN_MESSAGES = (*_WHO, "author", "type")  # too common to tell a chat under another name
_WHAT = ("content", "value", "text", "parts", "message")
_ROLES = dict.fromkeys(("user", "human", "customer"), "user")
_ROLES |= dict.fromkeys(("assistant", "gpt", "model", "bot", "chatbot", "ai"), "assistant")
_HAS_ROLES = re.compile(rf"""\[\s*\{{.*["']({"|".join(_WHO)})["']:""", re.S)

Turn = tuple[str, str]  # the role, and what was said


def with_turns(table: Table, *, labelled: bool) -> Table:
    """Adds the columns `text` and `label`, unless the rows have their own."""
    paths = dict.fromkeys(filter(None, (_path(table, name) for name in table.columns)))
    own = {names.name_key(name) for name in table.columns if name not in paths}
    has_label = bool(own & set.union(*names.LABELS))
    # Without a label beside it, a `comment` is likelier about the chat than the text to learn from.
    if not paths or "text" in paths or own & names.TEXTS[0] or (has_label and own & names.TEXTS[1]):
        return table
    lists = zip(*(lists_at(table, path) for path in paths), strict=True)
    said = [_text_and_label([turn for one in row for turn in _turns(one)]) for row in lists]
    if not any(text for text, _ in said):
        return table
    cells = table.cells.append_column("text", pa.array([text for text, _ in said], pa.string()))
    if labelled and not has_label and any(label for _, label in said):
        cells = cells.append_column("label", pa.array([label for _, label in said], pa.string()))
    turns = [name for name in table.columns if name.startswith(tuple(paths))]
    how = ["chat messages", *table.how]
    return replace(table, cells=cells, how=how, not_inferred=turns, has_own_text=True)


def _path(table: Table, name: str) -> str | None:
    """That of a list of messages, if the column is one or a part of one."""
    path, _, key = name.rpartition(".0.")
    if path:
        return path if key in (_WHO_IN_MESSAGES if path == "messages" else _WHO) else None
    first = next(iter(table.columns[name][:1].to_pylist()), None)
    return name if first and _HAS_ROLES.match(str(first)[:10_000]) else None


def _turns(messages: list[Any]) -> list[Turn]:
    return [(role, _words(message)) for message in messages if (role := _role(message))]


def _role(message: Any) -> str | None:
    said = map(message.get, _WHO_IN_MESSAGES) if isinstance(message, dict) else ()
    return _ROLES.get(str(next(filter(None, said), "")).strip().lower())


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return _words(next((value[key] for key in _WHAT if value.get(key) is not None), None))
    if isinstance(value, list):
        return "\n".join(filter(None, map(_words, value)))
    return "" if value is None else str(value)


def _text_and_label(turns: list[Turn]) -> tuple[str, str | None]:
    """An earlier answer that is a label, and no sentence, closes an example for the model."""
    asked: list[str] = []
    label = None
    for role, words in turns:
        if role == "assistant":
            label = words.strip()
            continue
        is_label = label and len(label.split()) < 4 and not label.endswith(tuple(".?!"))
        if label and (asked or not is_label):
            asked, label = [] if is_label else asked, None
        asked.append(words)
    if isinstance(answer := literal(label or ""), dict) and len(answer) == 1:
        label = str(*answer.values())  # as in {"category": "billing"}
    return "\n".join(asked), label
