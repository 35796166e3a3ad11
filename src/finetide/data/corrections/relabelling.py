"""Applying corrections to an export's rows: mending labels, adding rows, reporting conflicts."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from finetide.config.data import DataConfig
from finetide.data import splits
from finetide.data.corrections.corrected_labels import Reader
from finetide.data.corrections.corrected_rows import with_their_rows
from finetide.data.corrections.reading import (
    AT_RANDOM,
    SUSPECT,
    Correction,
    Export,
    is_from_page,
    read_corrections,
)
from finetide.data.dataset import CORRECTIONS
from finetide.data.labels.task import Labels
from finetide.data.loading import Loaded
from finetide.data.readers.table import Table
from finetide.data.splits import IN_USE, looked_up
from finetide.system.text import counted, listed

LEAST_AT_RANDOM = 10


def relabel(
    found: Loaded, labels: Labels, paths: list[Path], data: DataConfig
) -> tuple[Loaded, Labels, list[int]]:
    """Also gives both hashes of each row that a person has answered.

    Rows that a review chose get `placed`, their split. Those that a model chose get `picked`, and
    those that were changed to its suggestion get `followed`.
    """
    in_use, reader = found.rows.filter(IN_USE), Reader(labels, data)
    exported = dict(in_use.select("ordered", "cell").iter_rows())
    answers: dict[int, Correction] = {}
    disagreements, reading, notes = [], [], list[str]()
    given: list[Correction] = []
    export = Export(found.tables[0], found.columns, labels.names, data)
    for path in paths:
        own = list(read_corrections(path, export, notes))
        if path.stem.endswith(CORRECTIONS):
            reading.append(f"{path.name}: {counted(len(own), 'answer')} for data.corrections")
        given += own
    # The page shows what the other files say, so its answers are the later ones.
    given.sort(key=lambda one: is_from_page(one.table))
    given = with_their_rows(given, found, notes)
    # An answer that a later one replaces may name a class that is long gone.
    reader.admit_classes(list({splits.ordered_hash(one.texts): one for one in given}.values()))
    for one in given:
        key = splits.ordered_hash(one.texts)
        if (earlier := answers.get(key)) and reader.answer(earlier) != reader.answer(one):
            disagreements.append(f"{one.place} and {earlier.place}")
        # A row that was added stays added, though it may come back as a suspect.
        answers[key] = replace(one, reason=earlier.reason) if earlier and _mends(one) else one

    gone = [one for key, one in answers.items() if key not in exported and _mends(one)]
    ids = (one.sent.hash for one in answers.values() if one.sent)
    reviewed = sorted({*answers, *ids, *(splits.hash_row(one.texts) for one in answers.values())})
    answers = {key: one for key, one in answers.items() if key in exported or not _mends(one)}
    cells, followed, overruled = {}, [], []
    for key, one in answers.items():
        answer, theirs = reader.answer(one), reader.exported(exported.get(key))
        if theirs not in (None, answer, reader.meaning(one.present)) and one.reason:
            overruled.append(one.place)
        is_changed = theirs not in (None, answer) or one.reason == AT_RANDOM
        if is_changed and answer == reader.meaning(one.suggestion):
            followed.append(key)
        cells[key] = reader.cell_for(answer)

    tables = found.tables + list({id(one.table): one.table for one in answers.values()}.values())
    rows = _with_added(found.rows, [answers[key] for key in answers if key not in exported], tables)
    # A pair and its reverse have their own labels, but one split.
    placed = {splits.hash_row(c.texts): split for c in answers.values() if (split := _split_for(c))}
    at_random = sum(split != "train" for split in placed.values())
    fewer = min(at_random, len(answers) - at_random)
    if exported.keys() <= answers.keys() and fewer < LEAST_AT_RANDOM:
        placed = {}  # there would be nothing to hold out, or to learn from
    is_undated = pl.lit(bool(data.time)) & (pl.col("row") >= len(found.rows))
    rows = rows.with_columns(
        cell=pl.coalesce(looked_up("ordered", cells), "cell"),
        placed=pl.coalesce(looked_up("hash", placed), pl.when(is_undated).then(pl.lit("train"))),
        followed=looked_up("ordered", dict.fromkeys(followed, True), pl.Boolean),
        picked=looked_up("ordered", {key: _is_picked(answers[key]) for key in answers}, pl.Boolean),
    )
    kept = rows.filter(IN_USE)["cell"]
    labels, warnings = reader.relabelled(Counter(kept.to_list()), found.declared)
    for what, places in (
        ("Corrections disagree, and the later one counts", disagreements),
        ("The export has another label than at the review, and the correction counts", overruled),
        ("Corrections are for rows that the export no longer has", [one.place for one in gone]),
    ):
        warnings += [f"{what}: {listed(places, 3)}."] * bool(places)
    reading, warnings = found.reading + reading, found.warnings + notes + warnings
    found = replace(found, rows=rows, tables=tables, reading=reading, warnings=warnings)
    return found, labels, reviewed


def _mends(correction: Correction) -> bool:
    return correction.reason.casefold() == SUSPECT


def _is_picked(correction: Correction) -> bool:
    return correction.reason.casefold() not in ("", AT_RANDOM, SUSPECT)


def _split_for(correction: Correction) -> str | None:
    """Rows that were chosen for being hard would make any model look worse than it is."""
    if correction.reason.casefold() == AT_RANDOM:
        return ("validation", "test")[splits.hash_row(correction.texts) // 100 % 2]
    return "train" if _is_picked(correction) else None


def _with_added(rows: pl.DataFrame, added: list[Correction], tables: list[Table]) -> pl.DataFrame:
    numbers = {id(table): number for number, table in enumerate(tables)}
    records = [
        dict(zip(splits.sides_of(rows), one.texts, strict=True))
        | {"row": row, "idx": row, "line": one.line, "table": numbers[id(one.table)]}
        | {"split": "train", "is_malformed": False}
        for row, one in enumerate(added, len(rows))
    ]
    return pl.concat([rows, splits.with_hashes(pl.DataFrame(records, rows.schema))])
