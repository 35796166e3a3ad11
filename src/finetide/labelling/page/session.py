"""Who has which row, what they have answered, and the classes. Every change is saved first."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain

from finetide.data.answers import answer_record as events
from finetide.data.answers.answer_record import Answer, Event, Labels, as_shown, key_of
from finetide.data.corrections.reading import (
    AT_RANDOM,
    FOUND,
    RARE,
    SUSPECT,
    UNDECIDED,
    UNFAMILIAR,
    as_cell,
)
from finetide.data.dataset import Dataset
from finetide.data.labels.spelling import near_miss
from finetide.data.markup import visible_text
from finetide.data.splits import ordered_hash
from finetide.errors import UserError
from finetide.labelling.page.learning import Findings, Hint
from finetide.labelling.page.pool import Pool, Row
from finetide.labelling.page.project import Project
from finetide.spec import SPLITS
from finetide.steps.context import Context
from finetide.system.text import listed, quoted

HELD_SECONDS = 600  # since a tab was last heard of
# The kinds of row in turn. The first random one gives way once there are enough to measure by.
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
ENOUGH_AT_RANDOM = 60


class NeedsConsent(UserError):
    """The page asks the person, and may then insist."""


@dataclass(frozen=True)
class Earlier:
    """A row that was labelled elsewhere."""

    labels: Labels
    group: int
    measures: bool
    is_checked: bool


@dataclass(frozen=True)
class Change:
    place: int
    labels: Labels | None  # None takes the answer back
    was: Labels | None  # as the person saw it
    reason: str
    suggestion: Labels | None = None


class Session:
    def __init__(self, context: Context, project: Project) -> None:
        self.project, self.lock, self.findings = project, threading.RLock(), Findings()
        self.revision = 0  # rises with whatever the model should hear of
        self.file = project.open_answers()
        self.file.sync(project.classes)
        # By place. A row stays its tab's when it is answered or skipped, since Undo may free it.
        self._handed: dict[int, tuple[str, Hint]] = {}
        self._heard: dict[str, float] = {}  # by tab
        self._turn = 0
        earlier = list(_earlier_rows(project.earlier)) if project.earlier else []
        # An answer keeps a text as the source has it. People and the model get its visible text.
        self._in_source = _visible_rows(project.source.texts)
        self._as_given = {key: one.texts for key, one in self.file.record.answers.items()}
        self._as_given |= {key: project.source.texts[raw] for key, raw in self._in_source.items()}
        texts = {key: as_shown(row) for key, row in self._as_given.items()}
        labelled = {key_of(row): row for row, _ in earlier}
        texts = labelled | texts
        self._as_given = labelled | self._as_given
        if len(sides := set(map(len, texts.values()))) != 1:
            raise UserError(
                "Some rows are pairs and some are not. Give --text as before, or another --name."
                if sides
                else "The source has no text that is not blank. Give another, or another --text."
            )
        self.pool = Pool(context, project.config.model, texts)
        self.earlier = {self.pool.places[key_of(row)]: one for row, one in earlier}
        self._relabel()

    def _relabel(self) -> None:
        places, record = self.pool.places, self.file.record
        self.answers = {places[key]: one for key, one in record.answers.items() if key in places}
        self.labels = {at: one.labels for at, one in (self.earlier | self.answers).items()}
        self.skipped = {places[key] for key in record.skipped if key in places}
        self.revision += 1

    def take_edits(self) -> None:
        """Those that a person has saved in the answers file. A name typed there is a class."""
        with self.lock:
            if not self.file.sync(self.project.classes):
                return
            self._relabel()
            in_use = (name for one in self.file.record.answers.values() for name in one.labels)
            if new := {name: "" for name in in_use if name not in self.project.classes}:
                self.project.change(classes=self.project.classes | new)

    def _save(self, happened: list[Event]) -> None:
        self.file.save(happened)
        self._relabel()
        self.take_edits()

    def close(self) -> None:
        with self.lock:
            self.take_edits()
            self.file.close()

    def context(self, place: int) -> dict[str, str]:
        """The row's other cells in the source."""
        key = self.pool.ids[place]
        return self.project.source.context(
            self._in_source.get(key, key), self.project.config.data.label
        )

    def measures(self, place: int) -> bool:
        """Not a row that a model or a search picked, nor one that took a model's suggestion."""
        answer, earlier = self.answers.get(place), self.earlier.get(place)
        if not answer:
            return bool(earlier and earlier.measures)
        is_fair = earlier.measures if earlier else answer.reason == AT_RANDOM
        return is_fair and answer.suggestion != as_cell(list(answer.labels))

    def is_unchecked(self, place: int) -> bool:
        answer, earlier = self.answers.get(place), self.earlier.get(place)
        return not answer.suggestion if answer else bool(earlier and not earlier.is_checked)

    def sizes(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.labels.values()))

    def skip(self, places: list[int], is_skipped: bool = True) -> None:
        with self.lock:
            self._save([events.skipped(self.pool.ids[place], is_skipped) for place in places])

    def next_for(self, tab: str, back: int | None = None) -> Hint | None:
        """The row that this tab has, until it is answered or skipped. No other tab gets it.

        `back` is a row that the tab has gone back to. Its other rows then wait for it.
        """
        with self.lock:
            now = self._heard[tab] = time.monotonic()
            own, taken = [], set()
            for place, (holder, hint) in reversed(self._handed.items()):
                if holder == tab:
                    own.append(hint)
                elif now - self._heard[holder] < HELD_SECONDS:
                    taken.add(place)
            if back is not None:
                own.insert(0, self._handed.get(back, (tab, Hint(back, FOUND, [])))[1])
            for hint in chain(own, self._in_turn()):
                if not any(hint.place in one for one in (taken, self.labels, self.skipped)):
                    self._handed.pop(hint.place, None)  # so that it is the tab's latest
                    self._handed[hint.place] = tab, hint
                    return hint
            return None

    def _in_turn(self) -> Iterator[Hint]:
        kind, self._turn = TURNS[self._turn], (self._turn + 1) % len(TURNS)
        if (
            kind == AT_RANDOM
            and self._turn
            and sum(map(self.measures, self.labels)) >= ENOUGH_AT_RANDOM
        ):
            kind = UNDECIDED
        if kind != AT_RANDOM:
            yield from sorted(
                self.findings.picks, key=lambda one: (one.reason != kind, one.reason != UNDECIDED)
            )
        yield from (Hint(place, AT_RANDOM, []) for place in range(len(self.pool.ids)))

    def answer(self, changes: list[Change], by: str, insist: bool = False) -> None:
        with self.lock:
            self.file.notice = ""
            self.take_edits()
            for change in changes:
                self._check(change, insist)
            self._save([self._event_of(change, by) for change in changes])

    def _event_of(self, change: Change, by: str) -> Event:
        texts = self._as_given[self.pool.ids[change.place]]
        if change.labels is None:
            return events.withdrawn(texts)
        old, earlier = self.answers.get(change.place), self.earlier.get(change.place)
        answer = Answer(
            texts,
            tuple(sorted(set(change.labels))),
            old.reason if old else SUSPECT if earlier else change.reason,
            by,
            datetime.now(UTC).isoformat(timespec="seconds"),
            as_cell(list(earlier.labels)) if earlier else "",
            "" if change.suggestion is None else as_cell(sorted(change.suggestion)),
        )
        return events.answered(answer)

    def _check(self, change: Change, insist: bool) -> None:
        labels, present = change.labels, self.labels.get(change.place)
        if unknown := set(labels or ()) - self.project.classes.keys():
            raise UserError(f"There is no class {listed(map(quoted, unknown))} now. Pick another.")
        if labels is not None and len(labels) != 1 and not self.project.is_multilabel:
            raise UserError("A row has one class here. Pick one.")
        seen = [set(one) for one in (change.was, labels) if one is not None]
        if present is not None and set(present) not in seen and not insist:
            who = self.answers[change.place].by if change.place in self.answers else "Someone"
            raise NeedsConsent(
                f"{who} has meanwhile labelled {quoted(self.pool.rows[change.place][0])} as "
                f"{as_cell(list(present))}. Replace that?"
            )

    def _rename(self, old: str, new: str) -> None:
        """Or merge, if there is such a class already."""

        def renamed(labels: Labels) -> Labels:
            return tuple(sorted({new if label == old else label for label in labels}))

        project = self.project
        label_map = project.config.data.label_map
        label_map = {name: new if meant == old else meant for name, meant in label_map.items()}
        if any(old in one.labels for one in self.earlier.values()):
            label_map[old] = new
        classes = {new if name == old else name: words for name, words in project.classes.items()}
        # Both names stand until the answers are saved, so a crash leaves no answer without a class.
        project.change(classes=project.classes | classes, label_map=label_map)
        self.file.save([events.renamed(old, new)])
        self.earlier = {
            n: replace(one, labels=renamed(one.labels)) for n, one in self.earlier.items()
        }
        self._relabel()
        project.change(classes=classes)
        self.take_edits()

    def set_class(self, old: str | None, typed: str, words: str, insist: bool) -> str:
        """Add a class, or rename, merge or describe one. Gives its name."""
        with self.lock:
            self.take_edits()
            classes, name = self.project.classes, self.project.named(typed, old)
            if old is not None and old not in classes:
                raise UserError(f"There is no class {quoted(old)} now. Reload the page.")
            if not insist and old and name != old and name in classes:
                raise NeedsConsent(
                    f"Merge {quoted(old)} into {quoted(name)}? That cannot be undone."
                )
            if (
                not insist
                and name not in classes
                and (alike := near_miss(name, classes.keys() - {old}))
            ):
                raise NeedsConsent(f"There is a class {quoted(alike)}. Is {quoted(name)} another?")
            words = words if name == old else classes.get(name) or words
            if old and name != old:
                self._rename(old, name)
            self.project.change(classes=self.project.classes | {name: " ".join(words.split())})
            self.revision += 1
            return name

    def remove_class(self, name: str) -> None:
        with self.lock:
            self.take_edits()
            if self.sizes()[name]:
                raise UserError(f"{quoted(name)} has rows. Merge it into another class instead.")
            self.project.change(
                classes={n: w for n, w in self.project.classes.items() if n != name}
            )
            self.revision += 1


def _visible_rows(rows: dict[int, Row]) -> dict[int, int]:
    """The source's key of each row that shows some text, by the page's. The first of a kind."""
    keys: dict[int, int] = {}
    for key, row in rows.items():
        if not any("<" in text for text in row):
            keys.setdefault(key, key)
        elif all(map(visible_text, row)):
            keys.setdefault(key_of(row), key)
    return keys


def _earlier_rows(dataset: Dataset) -> Iterator[tuple[tuple[str, ...], Earlier]]:
    facts, reviewed = dataset.context(*SPLITS).to_pylist(), set(dataset.reviewed().tolist())
    for record, about in zip(dataset.records(), facts, strict=True):
        row, label = tuple(record[n] for n in ("text", "text_pair") if n in record), record["label"]
        labels, key = (
            tuple(sorted(label)) if isinstance(label, list) else (label,),
            ordered_hash(row),
        )
        is_fair = not (about["picked"] or about["followed"])
        yield row, Earlier(labels, about["group"] or key, is_fair, key in reviewed)
