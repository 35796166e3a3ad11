"""A machine's answers, matched to the classes, and the rows that only they label.

Rows gain these columns:

    machine      the name of the class that the machine gave, and in the end its number
    refused      the machine answered, but with no class
    by_machine   no person gave a label, so the row's is the machine's
"""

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
from finetide.data.labels import classes
from finetide.data.labels.matching import ClassMatcher
from finetide.data.labels.spelling import class_named, map_setting
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.readers.table import Table, row_numbers
from finetide.data.summary import Labellers
from finetide.data.validation.machine_classes import (
    FEW_ANSWERS,
    all_classes,
    commonest,
    is_another_class,
    require_single_label,
)
from finetide.errors import UserError
from finetide.system.text import counted, listed, quoted

SELDOM_CONFIRMED = 0.1  # of the rows that people correct, if they look only at mistakes

# Reasons to set a row aside.
NO_CLASS = "the machine's answer is no class"
LABELLED_TWIN = "a person has labelled the same text"

LLM_ANSWERS = "the LLM's answers"  # in place of a file's name


def with_answers(
    loaded: Loaded, labels: Labels, llm_answers: pa.Table | None, data: DataConfig
) -> tuple[Loaded, Labels]:
    """Match the source's answers and the LLM's, and label the rows that no person has."""
    require_single_label(labels.task)
    loaded = replace(loaded, classes=all_classes(labels, data))
    loaded = _with_own_answers(loaded, data)
    if llm_answers:
        loaded = _with_llm_answers(loaded, llm_answers, data)
    loaded = _with_mends_picked(loaded, labels)
    loaded, labels = _with_machine_rows(loaded, labels)
    return loaded.with_warnings(*_about_refusals(loaded, data)), labels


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
            f"{commonest(answers)}. {_remedies(data)}"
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
        f"{commonest(refusals)}. {_remedies(data)}"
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
    unknown = sum(rows for answer, rows in answers.items() if is_another_class(answer, data))
    answered = loaded.in_use["answer"].count() + answers.total()

    given = Counter(loaded.in_use.filter(~BY_MACHINE)["label"])
    given_once = sum(rows == 1 for rows in given.values())
    return min(unknown / max(answered, 1), (given_once + 1) / (given.total() + 1))
