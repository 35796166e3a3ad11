"""Prodigy: each record is a proposal, with the annotator's `answer` to it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.labels.lists import cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import JOINED, SKIPPED, Annotation, ToolExport

_REFUSALS = {"reject": "the annotator rejected the label", "ignore": SKIPPED}
_UNKNOWN = "its answer is not accept, reject or ignore"


def read(table: Table, _: DataConfig) -> ToolExport | None:
    if "answer" not in table.columns or not {"label", "accept", "_input_hash"} & set(table.columns):
        return None
    verdicts = [str(verdict or "").strip().lower() for verdict in values(table, "answer")]
    if 2 * sum(one in ("accept", *_REFUSALS) for one in verdicts) <= sum(map(bool, verdicts)):
        return None
    proposals, options = values(table, "label"), lists_at(table, "accept")
    has_options = [chosen not in (None, "") for chosen in values(table, "accept")]
    # With one label throughout, each record asks whether it applies, and a no is an answer too.
    is_yes_or_no = len(set(proposals)) == 1 and "reject" in verdicts and not any(has_options)
    question = str(proposals[0] or "answer") if is_yes_or_no else "label"
    annotator = next(
        (one for one in ("_annotator_id", "_session_id") if one in table.columns), None
    )
    answers, proposed = [], []
    for row, verdict in enumerate(verdicts):
        if is_yes_or_no and verdict in ("accept", "reject"):
            answers.append(Annotation(row, question, verdict))
            continue
        if verdict and verdict != "accept":
            answers.append(Annotation(row, question, refusal=_REFUSALS.get(verdict, _UNKNOWN)))
        elif verdict and has_options[row]:
            answers.append(Annotation(row, question, cell_of(options[row])))
        if verdict in ("accept", "reject") and not has_options[row]:
            proposed += [(row, verdict == "accept")] * (proposals[row] not in (None, ""))
    answers += _accepted(table, proposed, values(table, annotator or ""))
    names = ["label", "accept", *(["answer"] if is_yes_or_no else [])]
    tops = ("_", "answer", "accept", "options.", "config.", "meta.", "spans", "tokens", "versions")
    own = [name for name in table.columns if name.startswith(tops)]
    return ToolExport(
        "Prodigy", table, answers, own, {name: {question} for name in names}, annotator
    )


def _accepted(
    table: Table, proposed: list[tuple[int, bool]], people: list[Any]
) -> Iterator[Annotation]:
    """A text is asked about once for each label, and what someone accepted is their answer."""
    labels = values(table, "label")
    texts = [text or (row,) for row, text in enumerate(values(table, "_input_hash"))]
    # Sessions are people only if they were asked the same. Else each may be about another label.
    asked = {(texts[row], labels[row], people[row]) for row, _ in proposed}
    are_people = len(asked) > len({one[:2] for one in asked})
    liked = {texts[row] for row, is_accepted in proposed if is_accepted}
    groups = defaultdict(list)
    for row, is_accepted in proposed:
        if is_accepted or (are_people and texts[row] in liked):
            groups[texts[row], are_people and people[row]].append((row, is_accepted))
    for rows in groups.values():
        yield from (Annotation(row, "label", refusal=JOINED) for row, _ in rows[:-1])
        yield Annotation(rows[-1][0], "label", cell_of(labels[row] for row, yes in rows if yes))
