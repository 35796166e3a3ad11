"""What a run says about a name's data, and remembering what it has said."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from finetide.data.summary import Summary
from finetide.system import workspace
from finetide.system.files import digest_of_json, read_json, replacing, write_json

# What validation finds and has dealt with itself. Any other finding asks for action.
_NEEDS_NO_ACTION = re.compile(
    r"Duplicate texts"
    r"|Pairs in \w+ share one sentence"
    r"|An encoder may read only"
    r"|The classes are imbalanced"
    r"|There are no labelled test rows"
    r"|Set aside [\d,]+ rows? [^,]+"  # bad rows are called so, and do not match
    r"|Annotators disagree"
    r"|Rows that stand together"
    r"|Labels are split at"
    r"|Spellings of a label were merged"
    r"|The classes are the machine's common answers"
    r"|No person has labelled a row"
)

ALWAYS_SHOWN = {"is_always_shown": True}  # on a line of the log that even a quiet run prints

log = logging.getLogger(__name__)


def needs_action(finding: str) -> bool:
    return not _NEEDS_NO_ACTION.match(finding)


def remark_on(summary: Summary, name: str, *, is_known: bool) -> None:
    """Log what validation found. What the name's last run said too is only a detail now.

    A name that has no version yet is not known, and hears everything.
    """
    before = _said_before(name) if is_known else []
    said = []
    repeated_warnings = 0

    ignored = set(summary.ignored)
    for line in summary.brief_reading():
        if line in ignored:
            said.append(_key(line))
        if line in ignored and _key(line) not in before:
            log.info("Note: %s", line, extra=ALWAYS_SHOWN)
        else:
            log.info("%s", line)

    for finding in summary.warnings:
        said.append(_key(finding))
        if _key(finding) in before:
            repeated_warnings += needs_action(finding)
            log.info("As before: %s", finding)
        elif needs_action(finding):
            log.warning("%s", finding)
        else:
            log.info("Note: %s", finding, extra=ALWAYS_SHOWN)

    if repeated_warnings:
        log.info(
            "Earlier warnings about this data still hold (%d). `finetide validate` lists them.",
            repeated_warnings,
            extra=ALWAYS_SHOWN,
        )
    if name and said != before:
        with replacing(_file(name)) as draft:
            write_json(draft, said)


def forget(name: str) -> None:
    _file(name).unlink(missing_ok=True)


def _key(finding: str) -> str:
    """A digest, which holds no text. A warning is new if its count is; a note only by its kind."""
    kind = _NEEDS_NO_ACTION.match(finding)
    words = re.sub(r"[\d,]+ rows?", "", kind[0]) if kind else finding
    return digest_of_json(words)[:16]


def _said_before(name: str) -> list[str]:
    with suppress(OSError, ValueError):  # then it is all said again
        return list(read_json(_file(name)))
    return []


def _file(name: str) -> Path:
    return workspace.home() / "remarks" / f"{name}.json"
