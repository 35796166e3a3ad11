"""The rows that a page starts with, by their keys, and what people and machines said of them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from finetide.data.answers import record as events
from finetide.data.answers.record import (
    AnswerRecord,
    Event,
    LabelNames,
    NamedCells,
    PageAnswer,
    key_of,
)
from finetide.data.batch.row_tables import cells_by_row, dataset_rows, machine_answers
from finetide.data.batch.unlabelled import UnlabelledSource, are_reviewed, as_classes
from finetide.data.dataset import Dataset, RowTexts, texts_of
from finetide.data.hashes import ordered_hash
from finetide.data.markup import visible_text
from finetide.errors import UserError
from finetide.labelling.page.project import Project
from finetide.spec import SPLITS
from finetide.system.text import listed, quoted


@dataclass(frozen=True)
class Row:
    """A row as its source has it."""

    texts: RowTexts
    columns: NamedCells = ()

    @property
    def key(self) -> int:
        return key_of(self.texts, self.columns)


@dataclass(frozen=True)
class EarlierRow:
    """What a person said of a row elsewhere."""

    labels: LabelNames
    group: int
    measures: bool
    is_checked: bool  # in a review


@dataclass
class StartingRows:
    rows: dict[int, Row] = field(default_factory=dict)
    earlier: dict[int, EarlierRow] = field(default_factory=dict)
    machine_answers: dict[int, str] = field(default_factory=dict)
    # Those that a machine was asked about because a model was unsure. They are no fair sample.
    picked: set[int] = field(default_factory=set)


def source_keys(source: UnlabelledSource) -> dict[int, int]:
    """For each row's key, the source's key of the first row that shows the same."""
    keys: dict[int, int] = {}
    for source_key, texts in source.texts.items():
        if not any("<" in text for text in texts):  # with no markup, the keys are the same
            keys.setdefault(source_key, source_key)
        elif all(visible_text(text) for text in texts):
            keys.setdefault(_source_row(source, source_key).key, source_key)
    return keys


def _source_row(source: UnlabelledSource, source_key: int) -> Row:
    return Row(source.texts[source_key], tuple(source.columns.get(source_key, {}).items()))


def starting_rows(project: Project, keys: dict[int, int]) -> StartingRows:
    """The name's own rows, and those of the source, whose `source_keys` are given."""
    source = project.source
    columns = list(project.columns)
    start = _own_rows(project.earlier, columns) if project.earlier else StartingRows()
    for key, source_key in keys.items():
        start.rows[key] = _source_row(source, source_key)
    start.picked -= keys.keys()

    written = [source.machine_cells.get(source_key) for source_key in keys.values()]
    matched = as_classes(written, list(project.classes), project.config.data)
    for key, name in zip(keys, matched, strict=True):
        if name:
            start.machine_answers.setdefault(key, name)
    return start


def _own_rows(dataset: Dataset, columns: list[str]) -> StartingRows:
    table = dataset_rows(dataset)
    texts = list(zip(*texts_of(table), strict=True))
    cells = cells_by_row(table, columns)
    labels = [label for split in SPLITS for label in dataset.labels(split)]
    machine = machine_answers(table)
    is_reviewed = are_reviewed(table, dataset)

    own = StartingRows()
    for number, context in enumerate(dataset.context(*SPLITS).to_pylist()):
        row = Row(texts[number], tuple(cells[number].items()))
        key = row.key
        own.rows[key] = row
        machine_answer = machine[number]
        if machine_answer:
            own.machine_answers[key] = machine_answer
        if context["by_machine"]:
            if context["picked"]:
                own.picked.add(key)
            continue

        label = labels[number]
        own.earlier[key] = EarlierRow(
            labels=tuple(sorted(label)) if isinstance(label, list) else (label,),
            group=context["group"] or ordered_hash(row.texts),
            measures=not (context["picked"] or context["followed"]),
            is_checked=bool(is_reviewed[number]),
        )
    return own


def moved_answers(record: AnswerRecord, rows: dict[int, Row], columns: list[str]) -> list[Event]:
    """Events that give today's columns to the answers that were given beside others, or none."""
    stale = [answer for answer in record.answers.values() if [*dict(answer.columns)] != columns]
    named = [] if record.columns == columns else [events.columns_named(columns)]
    if not stale:
        return named

    by_text = defaultdict(list)
    for row in rows.values():
        by_text[key_of(row.texts)].append(row)
    moved = [_with_columns(answer, by_text[key_of(answer.texts)], columns) for answer in stale]
    _check_none_is_lost(stale, moved)

    withdrawals = [events.withdrawn(answer.texts, answer.columns) for answer in stale]
    return [*named, *withdrawals, *map(events.answered, moved)]


def _with_columns(answer: PageAnswer, same_text: list[Row], columns: list[str]) -> PageAnswer:
    """Of the rows that the answer fits, the page showed the first."""
    kept = tuple((name, cell) for name, cell in answer.columns if name in columns)
    for row in same_text:
        shared = tuple((name, dict(row.columns)[name]) for name, _ in kept)
        if key_of(row.texts, shared) == key_of(answer.texts, kept):
            return replace(answer, columns=row.columns)
    return replace(answer, columns=tuple((name, dict(kept).get(name, "")) for name in columns))


def _check_none_is_lost(before: list[PageAnswer], after: list[PageAnswer]) -> None:
    labels_by_key: dict[int, LabelNames] = {}
    for old, new in zip(before, after, strict=True):
        if labels_by_key.setdefault(new.key, new.labels) != new.labels:
            dropped = [name for name, _ in old.columns if name not in dict(new.columns)]
            raise UserError(
                f"The answers give {quoted(new.texts[0])} different labels, which only "
                f"{listed(map(quoted, dropped))} can tell apart. Keep that among data.columns, "
                "or give another file as --answers."
            )
