"""The classes that a machine's answers may name: people's, the config's, or its own commonest."""

import re
from collections import Counter

from finetide.config.data import DataConfig
from finetide.data.frames import is_filled
from finetide.data.labels import gaps
from finetide.data.labels.matching import ClassMatcher, bare_name
from finetide.data.labels.spelling import class_named, renames_of, undecorated, whole_number
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.loading.reference import NO_CLASSES
from finetide.errors import UserError
from finetide.system.text import listed, quoted

# Where only the answers tell the classes:
LEAST_ANSWERS = 5  # give a name, if it is a class; 2 among fewer than FEW_ANSWERS
FEW_ANSWERS = 100
LONGEST_NAME = 8  # words
PLAIN_SHARE = 0.8  # of the answers name one of those classes

_NO_ANSWER = re.compile(r"(?i)unknown|unclear|unsure|uncertain|n/a|refused|timeout|error\b.*|\W*")


def with_known_classes(
    loaded: Loaded, labels: Labels, data: DataConfig
) -> tuple[Loaded, list[str]]:
    """The classes that answers may name beside people's: those of `data.classes`.

    With neither, they are the names that the answers give again and again.
    """
    require_single_label(labels.task if labels.values or data.task else "multiclass")
    if labels.names or data.classes or not data.machine_label:
        return loaded, list(data.classes)

    counts = Counter(loaded.in_use.filter(is_filled("answer"))["answer"])
    common = _common_names(counts, data)
    inferred = loaded.labels(common, data)
    require_single_label(inferred.task)
    class_of = ClassMatcher(inferred.names, data.label_map)
    is_mapped = ClassMatcher(data.label_map)
    plain = sum(rows for answer, rows in counts.items() if class_of(answer) or is_mapped(answer))
    if len(inferred.names) < 2 or plain < PLAIN_SHARE * counts.total():
        raise UserError(
            f"No person has labelled a row, and the answers in {quoted(data.machine_label)} do not "
            f"show what the classes are. The commonest: {commonest(counts) or 'none'}. A "
            "machine's label is one class a row. Name them: --set 'data.classes=[billing, login]'."
        )
    note = (
        f"The classes are the machine's common answers: {listed(map(quoted, inferred.names), 12)}. "
        "To choose them yourself, set data.classes."
    )
    return loaded.with_warnings(note), inferred.names


def all_classes(labels: Labels, data: DataConfig) -> list[str]:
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


def require_single_label(task: str) -> None:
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


def commonest(answers: Counter[str]) -> str:
    ranked = sorted(answers.items(), key=lambda item: (-item[1], item[0]))
    return listed((f"{quoted(answer, 40)} ({rows:,})" for answer, rows in ranked), 3)


def is_another_class(answer: str, data: DataConfig) -> bool:
    """Whether an answer that matches no class looks like the name of one."""
    name = _possible_name(answer) or ""
    return not _NO_ANSWER.fullmatch(name) and not class_named(name, data.label_map)
