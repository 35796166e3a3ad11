"""Applies corrections to the rows: it mends labels, adds rows and reports conflicts."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from finetide.config.data import DataConfig
from finetide.data.corrections.corrected_labels import AnswerReader
from finetide.data.corrections.corrected_rows import with_their_rows
from finetide.data.corrections.correction_files import (
    LabelCorrection,
    ReviewedData,
    read_corrections,
)
from finetide.data.dataset import BESIDE, CORRECTIONS
from finetide.data.frames import looked_up, text_columns
from finetide.data.hashes import hash_row, with_hashes
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.readers import database
from finetide.data.review_format import AT_RANDOM, SUSPECT, is_from_page
from finetide.errors import UserError
from finetide.system.text import counted, listed

LEAST_AT_RANDOM = 10  # rows on either side, for those chosen at random to be the held-out ones

Answers = dict[int, LabelCorrection]  # the one that counts, by the `inputs` of its row


def relabel(
    loaded: Loaded, labels: Labels, paths: list[Path], data: DataConfig
) -> tuple[Loaded, Labels]:
    """Apply the corrections in some files.

    Rows that a review chose get `placed`, their split. Those that a model chose get `picked`, and
    those that were changed to its suggestion get `followed`. A row that had no label, and that
    someone answered unasked, is `volunteered`.
    """
    loaded, corrections = _read(loaded, labels, paths, data)
    reader = AnswerReader(labels, data)
    answers, disagreements = _latest_answers(corrections, reader)
    loaded = replace(loaded, reviewed=_reviewed_hashes(answers))

    data_cells = dict(loaded.in_use.select("inputs", "cell").iter_rows())
    gone = []
    for key, correction in list(answers.items()):
        if key not in data_cells and _is_suspect(correction):  # its row was deleted since
            gone.append(correction.place)
            del answers[key]

    loaded = _with_answers(loaded, answers, data_cells, reader, has_time=bool(data.time))
    labels, warnings = reader.relabelled(Counter(loaded.in_use["cell"].to_list()), loaded.declared)

    overruled = _overruled(answers, data_cells, reader)
    conflicts = {
        "Corrections disagree, and the later one counts": disagreements,
        "The export has another label than at the review, and the correction counts": overruled,
        "Corrections are for rows that the export no longer has": gone,
    }
    warnings += [f"{what}: {listed(places, 3)}." for what, places in conflicts.items() if places]
    return loaded.with_warnings(*warnings), labels


def _read(
    loaded: Loaded, labels: Labels, paths: list[Path], data: DataConfig
) -> tuple[Loaded, list[LabelCorrection]]:
    """The corrections from earliest to latest, and `loaded` with what is to be said of them."""
    reviewed = ReviewedData(
        loaded.tables[0], loaded.columns, labels.names, data, loaded.beside_names
    )
    reading = list(loaded.reading)
    warnings = list(loaded.warnings)
    corrections = []
    for path in paths:
        in_file = read_corrections(path, reviewed, warnings)
        if path.stem.endswith(CORRECTIONS):
            reading.append(f"{path.name}: {counted(len(in_file), 'answer')} for data.corrections")
        corrections += in_file

    # The page shows what the other files say, so its answers are the later ones.
    corrections.sort(key=lambda correction: is_from_page(correction.table))
    corrections = with_their_rows(corrections, loaded, warnings)
    return replace(loaded, reading=reading, warnings=warnings), corrections


def _latest_answers(
    corrections: list[LabelCorrection], reader: AnswerReader
) -> tuple[Answers, list[str]]:
    """The last answer for each row, and the places of the answers that disagree."""
    keyed = [(correction.key, correction) for correction in corrections]
    # An answer that a later one replaces may name a class that is long gone.
    reader.admit_classes(list(dict(keyed).values()))

    answers: Answers = {}
    disagreements = []
    for key, correction in keyed:
        earlier = answers.get(key)
        if earlier and reader.answer(earlier) != reader.answer(correction):
            _require_an_order(earlier, correction)
            disagreements.append(f"{correction.place} and {earlier.place}")
        if earlier and _is_suspect(correction):  # a row that was added stays added
            correction = replace(correction, reason=earlier.reason)
        answers[key] = correction
    return answers, disagreements


def _require_an_order(first: LabelCorrection, second: LabelCorrection) -> None:
    if first.table is second.table and not first.table.is_ordered:
        raise UserError(
            f"{first.place} and {second.place} give one row different labels, and nothing says "
            "which is the later. Give a data.corrections_query whose ORDER BY puts the latest last."
        )


def _reviewed_hashes(answers: Answers) -> list[int]:
    hashes = set(answers)
    for correction in answers.values():
        hashes.add(hash_row(correction.texts))
        if correction.sent:
            hashes.add(correction.sent.hash)
    return sorted(hashes)


def _with_answers(
    loaded: Loaded,
    answers: Answers,
    data_cells: dict[int, str],
    reader: AnswerReader,
    *,
    has_time: bool,
) -> Loaded:
    cells = {}
    followed = {}
    picked = {}
    volunteered = {}
    in_source = set(loaded.rows["inputs"])
    for key, correction in answers.items():
        answer = reader.answer(correction)
        exported = reader.exported(data_cells.get(key))
        would_flatter = exported not in (None, answer) or correction.reason == AT_RANDOM
        cells[key] = reader.cell_for(answer)
        followed[key] = would_flatter and answer == reader.meaning(correction.suggestion)
        if correction.reason:
            # A suspect that had no person's label is new among people's rows, by a model's choice.
            is_new_suspect = _is_suspect(correction) and exported is None
            picked[key] = _is_picked(correction) or is_new_suspect
        else:
            volunteered[key] = exported is None
            # A database's corrections add the rows that the champion answered wrongly.
            if correction.table.unit == database.UNIT and key not in in_source:
                picked[key] = True

    placed = looked_up("hash", _splits_by_hash(answers, picked, data_cells))
    if has_time:  # an added row has no date to be split by
        is_added = pl.col("row") >= len(loaded.rows)
        placed = pl.coalesce(placed, pl.when(is_added).then(pl.lit("train")))

    loaded = _with_added_rows(loaded, answers, data_cells)
    marks = {
        "cell": looked_up("inputs", cells),
        "placed": placed,
        "followed": looked_up("inputs", followed, pl.Boolean),
        "picked": looked_up("inputs", picked, pl.Boolean),
        "volunteered": looked_up("inputs", volunteered, pl.Boolean),
    }
    for name in marks.keys() & loaded.rows.columns:
        marks[name] = pl.coalesce(marks[name], name)
    return replace(loaded, rows=loaded.rows.with_columns(**marks))


def _with_added_rows(loaded: Loaded, answers: Answers, data_hashes: Collection[int]) -> Loaded:
    """Add a training row for each answer whose text the data lacks."""
    answer_tables = {id(correction.table): correction.table for correction in answers.values()}
    tables = [*loaded.tables, *answer_tables.values()]
    table_index = {id(table): index for index, table in enumerate(tables)}

    sides = text_columns(loaded.rows)
    added = [correction for key, correction in answers.items() if key not in data_hashes]
    added.sort(key=_order_in_database)
    records = [
        {
            **dict(zip(sides, correction.texts, strict=True)),
            **{BESIDE + name: cell for name, cell in correction.beside.items()},
            "row": row,
            "idx": row,
            "table": table_index[id(correction.table)],
            "line": correction.line,
            "split": "train",
            "is_malformed": False,
        }
        for row, correction in enumerate(added, len(loaded.rows))
    ]
    added_rows = with_hashes(pl.DataFrame(records, loaded.rows.schema))
    return replace(loaded, rows=pl.concat([loaded.rows, added_rows]), tables=tables)


def _order_in_database(correction: LabelCorrection) -> int:
    """A database's rows come in any order, which must not change what is trained."""
    return correction.key if correction.table.unit == database.UNIT else 0


def _splits_by_hash(
    answers: Answers, picked: dict[int, bool], data_hashes: Collection[int]
) -> dict[int, str]:
    """The split of each row that a review chose. A pair and its reverse have the same one."""
    splits = {}
    for key, correction in answers.items():
        row_hash = hash_row(correction.texts)
        if correction.reason.casefold() == AT_RANDOM:
            splits[row_hash] = "test" if row_hash // 100 % 2 else "validation"
        elif picked.get(key):  # held out, hard rows would make any model look worse
            splits[row_hash] = "train"

    held_out = sum(split != "train" for split in splits.values())
    has_only_answers = all(key in answers for key in data_hashes)
    if has_only_answers and min(held_out, len(answers) - held_out) < LEAST_AT_RANDOM:
        return {}  # there would be nothing to hold out, or to learn from
    return splits


def _overruled(answers: Answers, data_cells: dict[int, str], reader: AnswerReader) -> list[str]:
    """The places of the answers whose row has got a third label since it was sent out."""
    places = []
    for key, correction in answers.items():
        if correction.reason:
            expected = (None, reader.answer(correction), reader.meaning(correction.present))
            if reader.exported(data_cells.get(key)) not in expected:
                places.append(correction.place)
    return places


def _is_suspect(correction: LabelCorrection) -> bool:
    return correction.reason.casefold() == SUSPECT


def _is_picked(correction: LabelCorrection) -> bool:
    """Whether a model chose the row as one that it would learn from."""
    return correction.reason.casefold() not in ("", AT_RANDOM, SUSPECT)
