"""What bot builders export: an intent with its example phrases, which become a row each."""

import re
from typing import Any

from finetide.data.readers import names
from finetide.data.readers.names import name_key

_NAMES = ("intent", "tag", "displayName", "intentName", "name")
_EXAMPLES = {"examples", "patterns", "samples", "utterances", "sampleutterances"}
_EXAMPLES |= {"usersays", "trainingphrases"}
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]*\}|\[\s*\{[^\[\]]*\}\s*\])")  # Rasa's
RASA_MARKDOWN = re.compile(rb"(?m)^## ?intent:")


def rows_of(record: Any) -> list[Any]:
    """Any other record stays as it is."""
    if not isinstance(record, dict) or "text" in record:
        return [record]
    if "isTemplate" in record or "repeatCount" in record:  # in Dialogflow's file for one intent
        return [{"text": _phrase(record)}]
    examples = next((record[key] for key in record if name_key(key) in _EXAMPLES), None)
    intent = next((record[key] for key in _NAMES if isinstance(record.get(key), str)), None)
    if intent is None or examples is None or any(name_key(k) in names.LABELS[0] for k in record):
        return [record]
    if isinstance(examples, str) and examples.lstrip().startswith("-"):
        examples = re.findall(r"(?m)^\s*- *(.*\S)", examples)
    if not isinstance(examples, list):
        return [record]
    return [
        {"text": _ENTITY.sub(r"\1", _phrase(one)).strip(), "intent": intent} for one in examples
    ]


def _phrase(example: Any) -> str:
    """Dialogflow cuts one into parts where its entities begin and end."""
    if isinstance(example, list):
        return "".join(map(_phrase, example))
    if isinstance(example, dict):
        keys = (key for key in ("text", "utterance", "data", "parts") if key in example)
        return _phrase(example.get(next(keys, "")))
    return "" if example is None else str(example)


def from_markdown(text: str) -> list[dict[str, Any]]:
    """Rasa's form before version 2."""
    sections = re.findall(r"(?ms)^## ?intent:([^\n]*)(.*?)(?=^##|\Z)", text)
    item = re.compile(r"(?m)^\s*[-*+] +(.*?)\s*(?:<!--.*-->)?\s*$")
    return [{"intent": name.strip(), "examples": item.findall(body)} for name, body in sections]
