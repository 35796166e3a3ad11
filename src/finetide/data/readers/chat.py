"""Chat messages: what the user said is the text, and the assistant's answer the label."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from finetide.data.readers import names
from finetide.data.readers.lists import literal
from finetide.data.readers.nested import lists_at
from finetide.data.readers.table import Table

_ROLE_KEYS = ("role", "from", "speaker", "sender")
# These are too common to tell a chat by, unless the list is called `messages`.
_ALL_ROLE_KEYS = (*_ROLE_KEYS, "author", "type")
_CONTENT_KEYS = ("content", "value", "text", "parts", "message")
_USERS = ("user", "human", "customer")
_ASSISTANTS = ("assistant", "gpt", "model", "bot", "chatbot", "ai")
_HAS_ROLES = re.compile(rf"""\[\s*\{{.*["']({"|".join(_ROLE_KEYS)})["']:""", re.S)


@dataclass(frozen=True)
class _ChatTurn:
    is_assistant: bool
    words: str


def with_turns(table: Table, *, labelled: bool) -> Table:
    """Add the columns `text` and `label` to a table of chats, unless it has its own."""
    paths = list(dict.fromkeys(filter(None, (_chat_path(table, name) for name in table.columns))))
    if not paths or "text" in paths:
        return table

    other_columns = {names.name_key(name) for name in table.columns if name not in paths}
    has_label = bool(other_columns & set.union(*names.LABELS))
    # Without a label beside it, a `comment` is likelier about the chat than the text to learn from.
    text_names = set.union(*names.TEXTS) if has_label else names.TEXTS[0]
    if other_columns & text_names:
        return table

    texts, labels = _texts_and_labels(table, paths)
    if not any(texts):
        return table

    cells = table.cells.append_column("text", pa.array(texts, pa.string()))
    if labelled and not has_label and any(labels):
        cells = cells.append_column("label", pa.array(labels, pa.string()))
    return replace(
        table,
        cells=cells,
        how=["chat messages", *table.how],
        not_inferred=[name for name in table.columns if name.startswith(tuple(paths))],
        has_own_text=True,
    )


def _chat_path(table: Table, column: str) -> str | None:
    """The path of a list of messages, if the column is such a list or a part of one."""
    path, _, key = column.rpartition(".0.")
    if path:
        role_keys = _ALL_ROLE_KEYS if path == "messages" else _ROLE_KEYS
        return path if key in role_keys else None

    first = next(iter(table.columns[column][:1].to_pylist()), None)
    return column if first and _HAS_ROLES.match(str(first)[:10_000]) else None


def _texts_and_labels(table: Table, paths: list[str]) -> tuple[list[str], list[str | None]]:
    texts = []
    labels = []
    for chats in zip(*(lists_at(table, path) for path in paths), strict=True):
        text, answer = _question_and_answer(_turns(chain.from_iterable(chats)))
        texts.append(text)
        labels.append(_label(answer))
    return texts, labels


def _turns(messages: Iterable[Any]) -> Iterator[_ChatTurn]:
    """What the user and the assistant said. System prompts and tools' messages are left out."""
    for message in messages:
        role = _role(message)
        if role in _USERS or role in _ASSISTANTS:
            yield _ChatTurn(is_assistant=role in _ASSISTANTS, words=_words(message))


def _role(message: Any) -> str:
    if not isinstance(message, dict):
        return ""
    role = next(filter(None, map(message.get, _ALL_ROLE_KEYS)), "")
    return str(role).strip().lower()


def _words(value: Any) -> str:
    if isinstance(value, dict):
        contents = (value[key] for key in _CONTENT_KEYS if value.get(key) is not None)
        return _words(next(contents, None))
    if isinstance(value, list):
        return "\n".join(filter(None, map(_words, value)))
    return "" if value is None else str(value)


def _question_and_answer(turns: Iterable[_ChatTurn]) -> tuple[str, str | None]:
    """What the user asked and the assistant's answer, without a prompt's worked examples."""
    asked: list[str] = []
    answer = None
    for turn in turns:
        if turn.is_assistant:
            answer = turn.words.strip()
            continue

        if answer and not _is_like_a_label(answer):  # the conversation goes on
            answer = None
        elif answer and asked:  # that was an example
            asked = []
            answer = None
        asked.append(turn.words)
    return "\n".join(asked), answer


def _is_like_a_label(answer: str) -> bool:
    return len(answer.split()) < 4 and not answer.endswith((".", "?", "!"))


def _label(answer: str | None) -> str | None:
    """The answer, or its one value if it is an object such as {"category": "billing"}."""
    parsed = literal(answer or "")
    if isinstance(parsed, dict) and len(parsed) == 1:
        return str(*parsed.values())
    return answer
