"""Prodigy: each record is a proposal, with the annotator's `answer` to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.readers.lists import cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import JOINED, SKIPPED, Annotation, ToolExport

_REFUSALS = {"reject": "the annotator rejected the label", "ignore": SKIPPED}
_UNKNOWN = "its answer is not accept, reject or ignore"
# How the names of its own columns begin.
_OWN = ("_", "answer", "accept", "options.", "config.", "meta.", "spans", "tokens", "versions")


@dataclass(frozen=True)
class _ProdigyTask:
    """One record: what was proposed for a text, and what a person made of it."""

    row: int
    text: Any  # Prodigy's hash of it
    person: Any
    verdict: str  # accept, reject or ignore; blank if no one has answered
    proposal: Any  # one label to accept or reject
    options: list[Any] | None  # those that were chosen, if there were any to choose from


def read(table: Table, _: DataConfig) -> ToolExport | None:
    if "answer" not in table.columns or not {"label", "accept", "_input_hash"} & set(table.columns):
        return None
    annotator = next(filter(table.columns.__contains__, ("_annotator_id", "_session_id")), None)
    tasks = _tasks(table, annotator)
    verdicts = [task.verdict for task in tasks if task.verdict]
    if 2 * sum(verdict in ("accept", *_REFUSALS) for verdict in verdicts) <= len(verdicts):
        return None  # `answer` is about something else

    label_columns = ["label", "accept"]
    if _asks_yes_or_no(tasks):
        question = str(tasks[0].proposal or "answer")
        annotations = list(_yes_or_no_annotations(tasks, question))
        label_columns.append("answer")
    else:
        question = "label"
        annotations = [*_option_annotations(tasks), *_accepted_proposals(tasks)]

    own_columns = [name for name in table.columns if name.startswith(_OWN)]
    aliases = {name: {question} for name in label_columns}
    return ToolExport("Prodigy", table, annotations, own_columns, aliases, annotator)


def _tasks(table: Table, annotator: str | None) -> list[_ProdigyTask]:
    texts = values(table, "_input_hash")
    people = values(table, annotator or "")
    proposals = values(table, "label")
    has_options = [cell not in (None, "") for cell in values(table, "accept")]
    options = lists_at(table, "accept")
    return [
        _ProdigyTask(
            row,
            text=texts[row] or ("row", row),
            person=people[row],
            verdict=str(verdict or "").strip().lower(),
            proposal=proposals[row],
            options=options[row] if has_options[row] else None,
        )
        for row, verdict in enumerate(values(table, "answer"))
    ]


def _asks_yes_or_no(tasks: list[_ProdigyTask]) -> bool:
    """If one label is proposed throughout, a rejection is an answer too."""
    has_one_proposal = len({task.proposal for task in tasks}) == 1
    has_rejections = any(task.verdict == "reject" for task in tasks)
    return has_one_proposal and has_rejections and all(task.options is None for task in tasks)


def _yes_or_no_annotations(tasks: list[_ProdigyTask], question: str) -> Iterator[Annotation]:
    for task in tasks:
        if task.verdict in ("accept", "reject"):
            yield Annotation(task.row, question, task.verdict)
        elif task.verdict:
            yield Annotation(task.row, question, refusal=_REFUSALS.get(task.verdict, _UNKNOWN))


def _option_annotations(tasks: list[_ProdigyTask]) -> Iterator[Annotation]:
    """The options that were accepted, and a refusal for each task that was not."""
    for task in tasks:
        if task.verdict not in ("accept", ""):
            yield Annotation(task.row, "label", refusal=_REFUSALS.get(task.verdict, _UNKNOWN))
        elif task.verdict and task.options is not None:
            yield Annotation(task.row, "label", cell_of(task.options))


def _accepted_proposals(tasks: list[_ProdigyTask]) -> Iterator[Annotation]:
    """A text is asked about once for each label, and what someone accepted is their answer."""
    for group in _by_text_and_person(list(filter(_is_judged_proposal, tasks))):
        *earlier, last = group
        for task in earlier:
            yield Annotation(task.row, "label", refusal=JOINED)
        accepted = [task.proposal for task in group if task.verdict == "accept"]
        yield Annotation(last.row, "label", cell_of(accepted))


def _is_judged_proposal(task: _ProdigyTask) -> bool:
    is_proposal = task.options is None and task.proposal not in (None, "")
    return is_proposal and task.verdict in ("accept", "reject")


def _by_text_and_person(tasks: list[_ProdigyTask]) -> list[list[_ProdigyTask]]:
    # Sessions are people only if they were asked the same. Else each may be about another label.
    questions = {(task.text, task.proposal) for task in tasks}
    are_people = len({(task.text, task.proposal, task.person) for task in tasks}) > len(questions)
    labelled_texts = {task.text for task in tasks if task.verdict == "accept"}

    groups = defaultdict(list)
    for task in tasks:
        if are_people and task.text in labelled_texts:
            groups[task.text, task.person].append(task)
        elif task.verdict == "accept":
            groups[task.text, None].append(task)
    return list(groups.values())
