"""What bot builders export: an intent with its example phrases, which become a row each."""

import re
from typing import Any

from finetide.data.readers import names
from finetide.data.readers.names import name_key

_INTENT_KEYS = ("intent", "tag", "displayName", "intentName", "name")
_EXAMPLES_KEYS = {
    "examples",
    "patterns",
    "samples",
    "utterances",
    "sampleutterances",
    "usersays",
    "trainingphrases",
}
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]*\}|\[\s*\{[^\[\]]*\}\s*\])")  # Rasa's
RASA_MARKDOWN = re.compile(rb"(?m)^## ?intent:")


def rows_of(record: Any) -> list[Any]:
    """A row for each example of an intent. Any other record stays as it is."""
    if not isinstance(record, dict) or "text" in record:
        return [record]
    if "isTemplate" in record or "repeatCount" in record:  # in Dialogflow's file for one intent
        return [{"text": _phrase(record)}]

    intent = next((record[key] for key in _INTENT_KEYS if isinstance(record.get(key), str)), None)
    examples = _examples(record)
    has_own_label = any(name_key(key) in names.LABELS[0] for key in record)
    if intent is None or examples is None or has_own_label:
        return [record]

    texts = (_ENTITY.sub(r"\1", _phrase(example)).strip() for example in examples)
    return [{"text": text, "intent": intent} for text in texts]


def _examples(record: dict[str, Any]) -> list[Any] | None:
    examples = next((record[key] for key in record if name_key(key) in _EXAMPLES_KEYS), None)
    if isinstance(examples, str) and examples.lstrip().startswith("-"):  # Rasa's block of lines
        return re.findall(r"(?m)^\s*- *(.*\S)", examples)
    return examples if isinstance(examples, list) else None


def _phrase(example: Any) -> str:
    """An example's text, which Dialogflow cuts into parts where its entities begin and end."""
    if isinstance(example, list):
        return "".join(map(_phrase, example))
    if isinstance(example, dict):
        keys = (key for key in ("text", "utterance", "data", "parts") if key in example)
        return _phrase(example.get(next(keys, "")))
    return "" if example is None else str(example)


def from_markdown(text: str) -> list[dict[str, Any]]:
    """Read the intents of the Markdown that Rasa used before its version 2."""
    sections = re.findall(r"(?ms)^## ?intent:([^\n]*)(.*?)(?=^##|\Z)", text)
    item = re.compile(r"(?m)^\s*[-*+] +(.*?)\s*(?:<!--.*-->)?\s*$")
    return [{"intent": name.strip(), "examples": item.findall(body)} for name, body in sections]
