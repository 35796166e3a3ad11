"""A machine's answers: the classes that they name, and the rows that only they label.

Rows gain these columns:

    machine      the name of the class that the machine gave, and in the end its number
    refused      the machine answered, but with no class
    by_machine   no person gave a label, so the row's is the machine's
"""

import re
from collections import Counter
from dataclasses import replace

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.dataset import NOT_YET_LABELLED
from finetide.data.frames import (
    BY_MACHINE,
    IN_USE,
    beside_columns,
    is_filled,
    set_aside,
    text_columns,
)
from finetide.data.hashes import with_hashes
from finetide.data.labels import classes, gaps
from finetide.data.labels.matching import ClassMatcher, bare_name
from finetide.data.labels.spelling import (
    class_named,
    map_setting,
    renames_of,
    undecorated,
    whole_number,
)
from finetide.data.labels.task import Labels
from finetide.data.loading.load import NO_CLASSES, Loaded
from finetide.data.readers.table import Table, row_numbers
from finetide.data.summary import Labellers
from finetide.errors import UserError
from finetide.system.text import counted, listed, quoted

LEAST_TO_MEASURE = 10  # rows that people labelled
SELDOM_CONFIRMED = 0.1  # of the rows that people correct, if they look only at mistakes
# Where only the answers tell the classes:
LEAST_ANSWERS = 5  # give a name, if it is a class; 2 among fewer than FEW_ANSWERS
FEW_ANSWERS = 100
LONGEST_NAME = 8  # words
PLAIN_SHARE = 0.8  # of the answers name one of those classes

# Reasons to set a row aside.
NO_CLASS = "the machine's answer is no class"
LABELLED_TWIN = "a person has labelled the same text"

LLM_ANSWERS = "the LLM's answers"  # in place of a file's name
_NO_ANSWER = re.compile(r"(?i)unknown|unclear|unsure|uncertain|n/a|refused|timeout|error\b.*|\W*")


def with_known_classes(
    loaded: Loaded, labels: Labels, data: DataConfig
) -> tuple[Loaded, list[str]]:
    """The classes that answers may name beside people's: those of `data.classes`.

    With neither, they are the names that the answers give again and again.
    """
    _require_single_label(labels.task if labels.values or data.task else "multiclass")
    if labels.names or data.classes or not data.machine_label:
        return loaded, list(data.classes)

    counts = Counter(loaded.in_use.filter(is_filled("answer"))["answer"])
    common = _common_names(counts, data)
    inferred = loaded.labels(common, data)
    _require_single_label(inferred.task)
    class_of = ClassMatcher(inferred.names, data.label_map)
    is_mapped = ClassMatcher(data.label_map)
    plain = sum(rows for answer, rows in counts.items() if class_of(answer) or is_mapped(answer))
    if len(inferred.names) < 2 or plain < PLAIN_SHARE * counts.total():
        raise UserError(
            f"No person has labelled a row, and the answers in {quoted(data.machine_label)} do not "
            f"show what the classes are. The commonest: {_commonest(counts) or 'none'}. A "
            "machine's label is one class a row. Name them: --set 'data.classes=[billing, login]'."
        )
    note = (
        f"The classes are the machine's common answers: {listed(map(quoted, inferred.names), 12)}. "
        "To choose them yourself, set data.classes."
    )
    return loaded.with_warnings(note), inferred.names


def _require_single_label(task: str) -> None:
    if task in ("multilabel", "regression"):
        label = "several labels" if task == "multilabel" else "a number"
        raise UserError(
            f"Machine labels are for one class a row, and here a row has {label}: there is no one "
            "answer on which model and machine agree or differ. Remove data.machine_label and llm."
        )


def _common_names(counts: Counter[str], data: DataConfig) -> dict[str, int]:
    """The rows of each name that may be a class, under its commonest spelling."""
    spellings: dict[str, Counter[str]] = {}
    for answer, rows in sorted(counts.items()):
        name = _possible_name(answer)
        if name:
            key = whole_number(name) or undecorated(name)
            spellings.setdefault(key, Counter())[name] += rows

    least = LEAST_ANSWERS if counts.total() >= FEW_ANSWERS else 2
    common = {
        names.most_common(1)[0][0]: names.total()
        for names in spellings.values()
        if names.total() >= least
    }
    no_answers = gaps.find(common) | set(filter(_NO_ANSWER.fullmatch, common))
    vouched = {name for name in no_answers if class_named(name, data.label_map)}
    return {name: rows for name, rows in common.items() if name not in no_answers - vouched}


def _possible_name(answer: str) -> str | None:
    """The answer without its dress, unless it is a refusal or too long for a class's name."""
    name = bare_name(answer)
    return name if name and len(name.replace(">", "").split()) <= LONGEST_NAME else None


def _commonest(answers: Counter[str]) -> str:
    ranked = sorted(answers.items(), key=lambda item: (-item[1], item[0]))
    return listed((f"{quoted(answer, 40)} ({rows:,})" for answer, rows in ranked), 3)


def with_answers(
    loaded: Loaded, labels: Labels, llm_answers: pa.Table | None, data: DataConfig
) -> tuple[Loaded, Labels]:
    """Match the source's answers and the LLM's, and label the rows that no person has."""
    _require_single_label(labels.task)
    loaded = replace(loaded, classes=_all_classes(labels, data))
    loaded = _with_own_answers(loaded, data)
    if llm_answers:
        loaded = _with_llm_answers(loaded, llm_answers, data)
    loaded = _with_mends_picked(loaded, labels)
    loaded, labels = _with_machine_rows(loaded, labels)
    return loaded.with_warnings(*_about_refusals(loaded, data)), labels


def _all_classes(labels: Labels, data: DataConfig) -> list[str]:
    """People's classes, and those of `data.classes` that `label_map` has not done away with."""
    new_names = list(renames_of(data).values())
    names = list(labels.names)
    for name in sorted(data.classes):
        is_gone = class_named(name, data.label_map) and not class_named(name, new_names)
        if not is_gone and not class_named(name, names):
            names.append(name)
    if not names:
        raise UserError(f"There are no classes for a machine's answers. {NO_CLASSES}")
    return names


def _with_own_answers(loaded: Loaded, data: DataConfig) -> Loaded:
    # People's labels and the machine's may be in two files, or in two exports of one id.
    own = pl.when(is_filled("answer")).then("answer")
    rows = loaded.rows.with_columns(answer=pl.coalesce(own, own.drop_nulls().last().over("inputs")))
    machine = _matched(rows["answer"], ClassMatcher(loaded.classes, data.label_map))
    answers = Counter(rows["answer"].drop_nulls())
    if answers.total() >= FEW_ANSWERS and not machine.count():
        raise UserError(
            f"No answer in {quoted(data.machine_label)} names a class. The classes are "
            f"{listed(map(quoted, loaded.classes), 12)}, and the commonest answers "
            f"{_commonest(answers)}. {_remedies(data)}"
        )
    return replace(loaded, rows=rows.with_columns(machine=machine))


def _matched(answers: pl.Series, class_of: ClassMatcher) -> pl.Series:
    by_answer = {answer: class_of(answer) for answer in answers.drop_nulls().unique()}
    return answers.replace_strict(by_answer, default=None, return_dtype=pl.String)


def _with_llm_answers(loaded: Loaded, answers: pa.Table, data: DataConfig) -> Loaded:
    """Answer the rows that have no class from a machine yet."""
    asked = _frame_of(_table_of(answers), loaded)
    # The LLM was told the classes, so label_map is only for a name that has gone since.
    as_told = _matched(asked["answer"], ClassMatcher(loaded.classes))
    as_mapped = _matched(asked["answer"], ClassMatcher(loaded.classes, data.label_map))
    asked = asked.with_columns(machine=pl.coalesce(as_told, as_mapped))
    asked = asked.sort(pl.col("machine").is_not_null(), "line")  # the last class counts

    last = asked.unique("ordered", keep="last").select("ordered", "answer", "machine")
    rows = loaded.rows.join(last, on="ordered", how="left", maintain_order="left")
    rows = rows.with_columns(
        answer=pl.coalesce("answer", "answer_right"),
        machine=pl.coalesce("machine", "machine_right"),
    ).drop("answer_right", "machine_right")
    return replace(loaded, rows=rows)


def _table_of(answers: pa.Table) -> Table:
    return Table(LLM_ANSWERS, answers, row_numbers(len(answers)), unit="row")


def _frame_of(table: Table, loaded: Loaded) -> pl.DataFrame:
    names = [*text_columns(loaded.rows), *beside_columns(loaded.rows), "answer"]
    asked = pl.DataFrame({name: columns.series(table, name) for name in names})
    picked = pl.Series(table.columns["picked"]) if "picked" in table.columns else pl.lit(False)
    asked = asked.with_columns(line=pl.Series(table.lines), picked=picked)
    return with_hashes(asked.filter(map(is_filled, [*text_columns(asked), "answer"])))


def with_asked_texts(loaded: Loaded, answers: pa.Table) -> Loaded:
    """Add a row for each text that the LLM has answered and the source lacks."""
    table = _table_of(answers)
    new = _frame_of(table, loaded).drop("answer").join(loaded.rows, on="ordered", how="anti")
    new = new.sort("line").unique("inputs", keep="last", maintain_order=True)
    if new.is_empty():
        return loaded
    new = new.with_row_index("row", offset=len(loaded.rows)).with_columns(
        idx=pl.col("row").cast(pl.Int32),
        table=pl.lit(len(loaded.tables)),
        split=pl.lit("train"),
        placed=pl.lit("train"),  # as it has no date or group to be split by
        cell=pl.lit(""),
        is_malformed=False,
    )
    rows = pl.concat([loaded.rows, new], how="diagonal_relaxed")
    return replace(loaded, rows=rows, tables=[*loaded.tables, table])


def _with_mends_picked(loaded: Loaded, labels: Labels) -> Loaded:
    """Corrections that mend only the machine's mistakes would make it look worse than it is."""
    if "volunteered" not in loaded.rows:
        return loaded
    is_corrected = IN_USE & pl.col("volunteered") & pl.col("machine").is_not_null()
    corrected = loaded.rows.filter(is_corrected)
    by_cell = labels.classes_by_cell()
    confirmed = sum(
        by_cell.get(cell) == [name] for cell, name in corrected["cell", "machine"].rows()
    )
    if corrected.is_empty() or confirmed > SELDOM_CONFIRMED * len(corrected):
        return loaded

    rows = loaded.rows.with_columns(
        picked=pl.when(is_corrected).then(True).otherwise("picked"),
        placed=pl.when(is_corrected).then(pl.lit("train")).otherwise("placed"),
    )
    return replace(loaded, rows=rows).with_warnings(
        "The corrections seem to be only of the machine's mistakes, so those "
        f"{counted(len(corrected), 'row')} teach and do not measure."
    )


def _with_machine_rows(loaded: Loaded, labels: Labels) -> tuple[Loaded, Labels]:
    """Mark the rows that only a machine labels, and number its answers by the final classes."""
    has_no_label = pl.col("cell").is_in(["", *labels.missing]) & ~pl.col("is_malformed")
    is_answered = pl.col("machine").is_not_null()
    is_refused = pl.col("answer").is_not_null() & ~is_answered
    rows = loaded.rows.with_columns(by_machine=has_no_label & is_answered, refused=is_refused)

    has_labelled_twin = (IN_USE & ~has_no_label).any().over("inputs")
    rows = set_aside(rows, has_no_label & has_labelled_twin & is_answered, LABELLED_TWIN)
    rows = set_aside(rows, has_no_label & is_refused, NO_CLASS)
    rows = set_aside(rows, has_no_label & ~is_answered, NOT_YET_LABELLED)

    answered = set(rows.filter(IN_USE)["machine"])
    more = [name for name in loaded.classes if name in answered and name not in labels.names]
    final = [*labels.names, *more]
    if more and not loaded.declared:
        final = classes.in_order(final)
    labels = labels.with_classes(final, labels.classes_by_cell())

    numbers = {name: number for number, name in enumerate(final)}
    machine = pl.col("machine").replace_strict(numbers, default=None, return_dtype=pl.Int64)
    return replace(loaded, rows=rows.with_columns(machine=machine)), labels


def _about_refusals(loaded: Loaded, data: DataConfig) -> list[str]:
    refusals = Counter(_counted_refusals(loaded)["answer"])
    if not refusals:
        return []
    return [
        f"Set aside {counted(refusals.total(), 'machine answer')} with no plain class, such as "
        f"{_commonest(refusals)}. {_remedies(data)}"
    ]


def _remedies(data: DataConfig) -> str:
    renaming = map_setting(data, {"ANSWER": "CLASS"})
    return f"If one is a class, add it to data.classes. If it means one, use {renaming}."


def _counted_refusals(loaded: Loaded) -> pl.DataFrame:
    return loaded.rows.filter("refused", IN_USE | (pl.col("reason") == NO_CLASS))


def labellers(loaded: Loaded, data: DataConfig) -> Labellers:
    people = loaded.in_use.filter(~BY_MACHINE)
    return Labellers(
        people=len(people),
        machine_only=len(loaded.in_use) - len(people),
        both=people["machine"].count(),
        no_class=len(_counted_refusals(loaded)),
        unknown_share=_unknown_share(loaded, data),
    )


def _unknown_share(loaded: Loaded, data: DataConfig) -> float:
    """The share of answers that were set aside, and may be right all the same.

    Where people's labels are what tells the classes, none of their rows can show that the machine
    is right with another. How much such classes may hold shows in those that people gave only once
    (Good, "The population frequencies of species", 1953).
    """
    are_all_named = all(class_named(name, data.classes) for name in loaded.classes)
    if are_all_named or loaded.declared or not data.machine_label:
        return 0.0

    answers = Counter(loaded.rows.filter(reason=NO_CLASS)["answer"])
    names = {answer: _possible_name(answer) or "" for answer in answers}
    unknown = sum(
        answers[answer]
        for answer, name in names.items()
        if not _NO_ANSWER.fullmatch(name) and not class_named(name, data.label_map)
    )
    answered = loaded.in_use["answer"].count() + answers.total()

    given = Counter(loaded.in_use.filter(~BY_MACHINE)["label"])
    given_once = sum(rows == 1 for rows in given.values())
    return min(unknown / max(answered, 1), (given_once + 1) / (given.total() + 1))


def with_measuring_rows(loaded: Loaded) -> Loaded:
    """Mark who `may_be_held_out`: people's rows, or the machine's if those are next to none."""
    rows = loaded.in_use
    is_picked = pl.col("picked").fill_null(False) if "picked" in rows else pl.lit(False)
    measuring = len(rows.filter(~BY_MACHINE & ~is_picked))
    by_machine = int(rows["by_machine"].sum())
    if measuring >= min(LEAST_TO_MEASURE, by_machine):
        return replace(loaded, rows=loaded.rows.with_columns(may_be_held_out=~BY_MACHINE))

    if by_machine == len(rows):
        cause = "No person has labelled a row"
    else:
        cause = f"People have labelled fewer than {LEAST_TO_MEASURE} rows that no model picked"
    warning = f"{cause}, so the figures measure agreement with the machine, and not accuracy."
    rows = loaded.rows.with_columns(may_be_held_out=BY_MACHINE | ~IN_USE)
    return replace(loaded, rows=rows).with_warnings(warning)
