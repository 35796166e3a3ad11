"""Who has which row, what they have answered, and the classes. Every change is saved first.

A row's key is the hash of its visible texts and its columns. Its place is its number in the pool.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain

from finetide.data.answers import record as events
from finetide.data.answers.record import Event, LabelNames, NamedCells, PageAnswer, as_shown
from finetide.data.dataset import RowTexts
from finetide.data.labels.spelling import near_miss
from finetide.data.review_format import (
    AT_RANDOM,
    DISPUTED,
    FOUND,
    RARE,
    SUSPECT,
    UNDECIDED,
    UNFAMILIAR,
    as_cell,
)
from finetide.errors import UserError
from finetide.labelling.page.learning import Proposal, Refit
from finetide.labelling.page.pool import Pool
from finetide.labelling.page.project import Project
from finetide.labelling.page.rows import EarlierRow, Row, moved_answers, source_keys, starting_rows
from finetide.steps.context import Context
from finetide.system.text import listed, quoted

HELD_SECONDS = 600  # for which a tab keeps its rows after it was last heard of
ENOUGH_AT_RANDOM = 60  # to measure by. From then on, only the last turn draws a row at random
# The kinds of row that are handed out, in turn.
TURNS = (
    RARE,
    UNDECIDED,
    UNDECIDED,
    RARE,
    AT_RANDOM,
    UNDECIDED,
    UNFAMILIAR,
    RARE,
    UNDECIDED,
    AT_RANDOM,
)
# Where a machine's answers teach, people's are needed to measure, and get every other turn.
MACHINE_TURNS = (
    DISPUTED,
    AT_RANDOM,
    DISPUTED,
    AT_RANDOM,
    RARE,
    AT_RANDOM,
    DISPUTED,
    AT_RANDOM,
    UNFAMILIAR,
    AT_RANDOM,
)


class NeedsConsent(UserError):
    """The page asks the person, and may then insist."""


@dataclass(frozen=True)
class LabelChange:
    place: int
    labels: LabelNames | None  # None takes the answer back
    was: LabelNames | None  # as the person saw it
    reason: str
    suggestion: LabelNames | None = None


@dataclass(frozen=True)
class _Assignment:
    tab: str
    proposal: Proposal


class Session:
    """The state of one page, which several people's tabs may share."""

    def __init__(self, context: Context, project: Project) -> None:
        self.project = project
        self.registry = context.registry
        self.lock = threading.RLock()
        self.refit = Refit()  # the learner's latest
        self.revision = 0  # rises with whatever the model should hear of
        self.file = project.open_answers()
        self.file.sync(project.classes)

        # By place. A row stays its tab's when it is answered or skipped, since Undo may free it.
        self._assignments: dict[int, _Assignment] = {}
        self._last_heard: dict[str, float] = {}  # by tab
        self._turn = 0

        self._source_keys = source_keys(project.source)
        start = starting_rows(project, self._source_keys)
        self.file.save(moved_answers(self.file.record, start.rows, list(project.columns)))
        self.file.sync(project.classes)

        # An answer keeps a text as the source has it. People and the model get its visible text.
        answers = self.file.record.answers.items()
        self._rows = {key: Row(answer.texts, answer.columns) for key, answer in answers}
        self._rows |= start.rows
        visible = {key: as_shown(row.texts) for key, row in self._rows.items()}
        self.pool = Pool(context, project.config.model, _checked(visible))

        places = self.pool.places
        self.earlier = {places[key]: row for key, row in start.earlier.items()}
        # A machine's answers are no labels here. Their rows are still to be labelled.
        self.machine_answers = {places[key]: name for key, name in start.machine_answers.items()}
        self._drawable = [places[key] for key in self.pool.ids if key not in start.picked]
        self._read_record()

    def close(self) -> None:
        with self.lock:
            self.take_edits()
            self.file.close()

    def take_edits(self) -> None:
        """Take in what a person has saved in the answers file. A name typed there is a class."""
        with self.lock:
            classes = self.project.classes
            if not self.file.sync(classes):
                return
            self._read_record()
            answers = self.file.record.answers.values()
            in_use = chain.from_iterable(answer.labels for answer in answers)
            new_classes = {name: "" for name in in_use if name not in classes}
            if new_classes:
                self.project.change(classes=classes | new_classes)

    def _save(self, new_events: list[Event]) -> None:
        self.file.save(new_events)
        self._read_record()
        self.take_edits()

    def _read_record(self) -> None:
        """Each of these is replaced whole, so that other threads may read it without the lock."""
        places = self.pool.places
        record = self.file.record
        answers = {places[key]: answer for key, answer in record.answers.items() if key in places}
        self.answers = answers
        self.labels = {place: row.labels for place, row in (self.earlier | answers).items()}
        self.skipped = {places[key] for key in record.skipped if key in places}
        self.revision += 1

    # What is known about the rows

    def columns(self, place: int) -> NamedCells:
        """What the model reads beside the row's text."""
        return self._rows[self.pool.ids[place]].columns

    def context(self, place: int) -> dict[str, str]:
        """The row's other cells in the source."""
        key = self.pool.ids[place]
        return self.project.source.context(self._source_keys.get(key, key))

    def group(self, place: int) -> int:
        """The row's group in the data that it came from, or else one of its own."""
        return self.earlier[place].group if place in self.earlier else self.pool.ids[place]

    def measures(self, place: int) -> bool:
        """Whether a row is a fair sample: nothing picked it, and it took no model's suggestion."""
        answer = self.answers.get(place)
        earlier = self.earlier.get(place)
        if not answer:
            return earlier is not None and earlier.measures
        is_unpicked = earlier.measures if earlier else answer.reason == AT_RANDOM
        return is_unpicked and answer.suggestion != as_cell(list(answer.labels))

    def count_measuring(self) -> int:
        return sum(self.measures(place) for place in self.labels)

    def class_sizes(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.labels.values()))

    def unchecked_suspects(self) -> list[Proposal]:
        """The labels that look wrong, and that nobody has weighed against a suggestion yet."""
        return [suspect for suspect in self.refit.suspects if self._is_unchecked(suspect.place)]

    def _is_unchecked(self, place: int) -> bool:
        answer = self.answers.get(place)
        if answer:
            return not answer.suggestion
        return place in self.earlier and not self.earlier[place].is_checked

    # Handing out rows

    def next_for(self, tab: str, back: int | None = None) -> Proposal | None:
        """The row that this tab has, until it is answered or skipped. No other tab gets it.

        `back` is a row that the tab has gone back to. Its other rows then wait for it.
        """
        with self.lock:
            self._last_heard[tab] = time.monotonic()
            held = self._held_by_others(tab)
            for proposal in chain(self._own_rows(tab, back), self._new_rows()):
                place = proposal.place
                if place in held or place in self.labels or place in self.skipped:
                    continue
                self._assignments.pop(place, None)  # so that it becomes the latest
                self._assignments[place] = _Assignment(tab, proposal)
                return proposal
            return None

    def count_held(self, tab: str) -> int:
        """How many rows this tab could be given, if other tabs did not have them."""
        with self.lock:
            return len(self._held_by_others(tab) - self.labels.keys() - self.skipped)

    def _held_by_others(self, tab: str) -> set[int]:
        since = time.monotonic() - HELD_SECONDS
        return {
            place
            for place, assignment in self._assignments.items()
            if assignment.tab != tab and self._last_heard[assignment.tab] > since
        }

    def _own_rows(self, tab: str, back: int | None) -> list[Proposal]:
        """The row that the tab has gone back to, then those that it was given, the latest first."""
        latest_first = reversed(self._assignments.values())
        own = [assignment.proposal for assignment in latest_first if assignment.tab == tab]
        if back is None:
            return own
        if back in self._assignments:
            return [self._assignments[back].proposal, *own]
        return [Proposal(back, FOUND), *own]

    def _new_rows(self) -> Iterator[Proposal]:
        """Rows of the kind whose turn it is, then others. The turn passes once one is asked for."""
        kind = self._take_turn()
        if kind != AT_RANDOM:
            picks = self.refit.picks
            for reason in (kind, DISPUTED, UNDECIDED):
                yield from (pick for pick in picks if pick.reason == reason)
            yield from picks
        # The pool's order is as good as shuffled.
        yield from (Proposal(place, AT_RANDOM) for place in self._drawable)

    def _take_turn(self) -> str:
        turns = MACHINE_TURNS if self.machine_answers else TURNS
        kind = turns[self._turn]
        is_last_turn = self._turn == len(turns) - 1
        self._turn = 0 if is_last_turn else self._turn + 1
        if self.machine_answers:
            return kind
        if kind == AT_RANDOM and not is_last_turn and self.count_measuring() >= ENOUGH_AT_RANDOM:
            return UNDECIDED
        return kind

    # Answers and skips

    def skip(self, places: list[int], *, is_skipped: bool = True) -> None:
        with self.lock:
            self._save([events.skipped(self.pool.ids[place], is_skipped) for place in places])

    def answer(self, changes: list[LabelChange], by: str, *, insist: bool = False) -> None:
        """Save all of the changes, or none."""
        with self.lock:
            self.file.notice = ""
            self.take_edits()
            for change in changes:
                self._check_labels(change.labels)
                if not insist:
                    self._check_unchanged(change)
            self._save([self._event(change, by) for change in changes])

    def _check_labels(self, labels: LabelNames | None) -> None:
        if labels is None:
            return
        unknown = set(labels) - self.project.classes.keys()
        if unknown:
            raise UserError(f"There is no class {listed(map(quoted, unknown))} now. Pick another.")
        if len(labels) != 1 and not self.project.is_multilabel:
            raise UserError("A row has one class here. Pick one.")

    def _check_unchanged(self, change: LabelChange) -> None:
        """Nobody replaces a label that they have not seen, unless it is with the same."""
        current = self.labels.get(change.place)
        expected = [set(labels) for labels in (change.was, change.labels) if labels is not None]
        if current is None or set(current) in expected:
            return
        who = self.answers[change.place].by if change.place in self.answers else "Someone"
        text = self.pool.rows[change.place][0]
        raise NeedsConsent(
            f"{who} has meanwhile labelled {quoted(text)} as {as_cell(list(current))}. "
            "Replace that?"
        )

    def _event(self, change: LabelChange, by: str) -> Event:
        row = self._rows[self.pool.ids[change.place]]
        if change.labels is None:
            return events.withdrawn(row.texts, row.columns)

        earlier = self.earlier.get(change.place)
        if change.place in self.answers:  # the first reason stays, as it decides the row's split
            reason = self.answers[change.place].reason
        else:
            reason = SUSPECT if earlier else change.reason
        labels = tuple(sorted(set(change.labels)))
        now = datetime.now(UTC).isoformat(timespec="seconds")
        earlier_labels = as_cell(list(earlier.labels)) if earlier else ""
        suggestion = "" if change.suggestion is None else as_cell(sorted(change.suggestion))
        answer = PageAnswer(row.texts, labels, reason, by, now, earlier_labels, suggestion)
        return events.answered(replace(answer, columns=row.columns))

    # Classes

    def set_class(self, old: str | None, typed: str, description: str, *, insist: bool) -> str:
        """Add a class, or else rename, merge or describe the class `old`. Returns its name."""
        with self.lock:
            self.take_edits()
            classes = self.project.classes
            name = self.project.class_name(typed, old)
            if old is not None and old not in classes:
                raise UserError(f"There is no class {quoted(old)} now. Reload the page.")

            if name != old:
                if not insist:
                    self._check_new_name(name, old)
                description = classes.get(name) or description
                if old:
                    self._rename(old, name)
            description = " ".join(description.split())
            self.project.change(classes=self.project.classes | {name: description})
            self.revision += 1
            return name

    def _check_new_name(self, name: str, old: str | None) -> None:
        """A merge, or a name that may be another's misspelt, is asked about first."""
        classes = self.project.classes
        if name not in classes:
            similar = near_miss(name, classes.keys() - {old})
            if similar:
                question = f"There is a class {quoted(similar)}. Is {quoted(name)} another?"
                raise NeedsConsent(question)
        elif old:
            raise NeedsConsent(f"Merge {quoted(old)} into {quoted(name)}? That cannot be undone.")

    def _rename(self, old: str, new: str) -> None:
        """Rename a class, or merge it if there is a class of the new name already."""

        def renamed(name: str) -> str:
            return new if name == old else name

        def relabelled(row: EarlierRow) -> EarlierRow:
            return replace(row, labels=tuple(sorted({renamed(label) for label in row.labels})))

        data = self.project.config.data
        classes = {renamed(name): description for name, description in data.classes.items()}
        label_map = data.label_map | {
            written: new for written, meant in data.label_map.items() if meant == old
        }
        is_in_data = any(old in row.labels for row in self.earlier.values())
        if is_in_data or old in self.machine_answers.values():
            label_map[old] = new

        # Both names stand until the answers are saved, so a crash leaves no answer without a class.
        self.project.change(classes=data.classes | classes, label_map=label_map)
        self.file.save([events.renamed(old, new)])
        self.earlier = {place: relabelled(row) for place, row in self.earlier.items()}
        self.machine_answers = {
            place: renamed(name) for place, name in self.machine_answers.items()
        }
        self._read_record()
        self.project.change(classes=classes)
        self.take_edits()

    def remove_class(self, name: str) -> None:
        with self.lock:
            self.take_edits()
            if self.class_sizes()[name] or name in self.machine_answers.values():
                raise UserError(f"{quoted(name)} has rows. Merge it into another class instead.")
            classes = dict(self.project.classes)
            classes.pop(name, None)
            self.project.change(classes=classes)
            self.revision += 1


def _checked(rows: dict[int, RowTexts]) -> dict[int, RowTexts]:
    """The rows, unless there are none, or pairs are mixed with single texts."""
    if not rows:
        raise UserError(
            "The source has no text that is not blank. Give another, or another --text."
        )
    if len({len(texts) for texts in rows.values()}) > 1:
        raise UserError(
            "Some rows are pairs and some are not. Give --text as before, or another --name."
        )
    return rows
