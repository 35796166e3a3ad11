"""From label cells to a task and its classes. It works on the distinct cells, not on rows."""

import json
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import SequenceMatcher
from itertools import pairwise

from finetide.config.data import DataConfig
from finetide.data import numbers
from finetide.data.lists import FASTTEXT, as_list, bare_lists
from finetide.data.readers import names
from finetide.display.text import counted, listed, quoted
from finetide.errors import UserError
from finetide.spec import Task

MAX_CLASSES = 10_000
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|SPILL!)|Err:\d+")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))
_PRINTED_GAPS = {"na", "n/a", "nan", "null", "<na>", "\\n", "?", "-", "–", "."}
_NO_NUMBER = _PRINTED_GAPS | {"inf", "-inf", "none"}
_PRINTED_GAPS |= {"None", "NaT", "undefined", "(null)", "<null>", "(blank)", "--", "—"}

Counts = Mapping[str, int]  # rows, by what their label cell holds
Parts = dict[str, list[str]]  # the labels that each cell holds


@dataclass
class Labels:
    task: Task
    names: list[str]
    values: dict[str, int] | dict[str, float] | dict[str, list[int]]  # by cell, if it is usable
    missing: set[str]  # the cells that say "no label"; any other unusable cell is unparseable
    warnings: list[str] = field(default_factory=list)
    unwanted: set[str] = field(default_factory=set)  # the cells that `label_map` gives null
    advice: str | None = None  # about the unparseable ones


def parse_labels(counts: Counts, column: str, declared: list[str], data: DataConfig) -> Labels:
    """`declared` is the classes in order, if the file names them."""
    renames = renames_of(data)
    cells = {
        cell: label_parts(cell) for cell in counts if not _SPREADSHEET_ERROR.fullmatch(cell.strip())
    }
    bare = bare_lists(cells)
    cells |= {cell: _stripped(parts) for cell, parts in bare.items()}
    is_listed = {cell for cell in cells if cell in bare or as_list(cell) is not None}
    cells = _from_multi_hot(cells, column) if is_listed else cells
    nulls = {label_key(name) for name, new in data.label_map.items() if new is None}
    cells, unwanted = _without(cells, nulls)
    declared = [name for name in declared if label_key(name) not in nulls]
    missing = {cell for cell, parts in cells.items() if not parts} | _gaps_in_numbers(
        cells, renames
    )
    has_long_lists = any(len(cells[cell]) > 1 for cell in is_listed)
    if data.task == "multilabel" or (has_long_lists and not data.task):
        missing -= is_listed  # an empty list says that no label applies
    cells = {cell: parts for cell, parts in cells.items() if cell not in missing}

    single = {cell: renames.get(label_key(p[0]), p[0]) for cell, p in cells.items() if len(p) == 1}
    plain = Counter[str]()
    for cell, label in single.items():
        plain[label] += counts[cell]
    separator = None if is_listed or declared else _separator(plain, column, data)
    if separator:
        cut = {cell: cell.split(separator) for cell in cells}
        cut = cut if data.label_separator else _with_options_whole(cut, separator, counts)
        cells, also = _without({cell: _stripped(parts) for cell, parts in cut.items()}, nulls)
        unwanted |= also
    has_several = bool(separator) or any(len(parts) != 1 for parts in cells.values())
    task = data.task or ("multilabel" if has_several else None)
    strays = set() if task or declared else _stray_fractions(plain)
    cells = {cell: parts for cell, parts in cells.items() if single.get(cell) not in strays}
    plain = Counter({label: count for label, count in plain.items() if label not in strays})
    if task == "regression" or (not task and not declared and _is_regression(plain, column)):
        scores = numbers.parse_all(plain, column, data.decimal)
        values = {cell: scores[label] for cell, label in single.items() if label in scores}
        return Labels("regression", [], values, missing, unwanted=unwanted)

    if task != "multilabel":
        cells = {cell: parts for cell, parts in cells.items() if len(parts) == 1}
    labels = _classes(cells, counts, declared, renames, column, task == "multilabel")
    labels.missing, labels.unwanted = missing, unwanted
    if strays:
        labels.advice = (
            "Nearly all labels are whole numbers, so they are read as classes. "
            "If they are points on a scale, use --set data.task=regression."
        )
    labels.warnings += _doubtful_classes(labels.names, plain)
    if task == "binary" and len(labels.names) > 2:
        labels.warnings.append(
            f"data.task is binary, but {quoted(column)} has {len(labels.names):,} classes, and all "
            f"are used: {listed(map(quoted, labels.names))}. data.label_map can merge them."
        )
    if labels.task == "multiclass" and len(labels.names) > max(20, 0.9 * sum(counts.values())):
        finding = f"{quoted(column)} has another value in nearly every row, as an id or a text has"
        if not data.label and not declared:
            raise UserError(
                f"No column looks like labels: {finding}. Give --label COL; for texts that have "
                "no labels, use `finetide predict` or `finetide pretrain`."
            )
        labels.warnings.insert(
            0, f"{finding}. Check --label, and that --text is not swapped with it."
        )
    elif not data.task and not data.label_separator:
        labels.warnings += _notes_on_task(labels, column, separator)
    return labels


def renames_of(data: DataConfig) -> dict[str, str]:
    return {label_key(old): new.strip() for old, new in data.label_map.items() if new is not None}


def label_key(label: str) -> str:
    """Spellings that differ in case or spacing are one label, and so are 1.0 and 1, but not 01."""
    key = " ".join(unicodedata.normalize("NFKC", label).translate(_INVISIBLE).casefold().split())
    key = key.removeprefix(FASTTEXT)
    number = key.replace("−", "-")
    if re.fullmatch(r"-?[0-9]\.[0-9]*e[+-]?[0-9]{1,2}|-?[0-9]e[+-][0-9]{1,2}", number):
        number = f"{Decimal(number):f}"  # as NumPy saves whole numbers, too
    whole = re.fullmatch(r"\+?(-?(?:0|[1-9][0-9]*))(?:[.,]0+)?", number)
    return whole[1] if whole else key


def near_miss(label: str, classes: Iterable[str]) -> str | None:
    """The class that a new name is probably a slip for. Level 1 and level 2 are none."""
    key, names = label_key(label), {label_key(name): name for name in classes}

    def likeness(other: str) -> float:
        if re.findall(r"\d+", key) != re.findall(r"\d+", other):
            return 0
        edits = [op for op in SequenceMatcher(None, key, other).get_opcodes() if op[0] != "equal"]
        changed = sum(max(b - a, d - c) for _, a, b, c, d in edits)
        changed = min(changed, 1) if sorted(key) == sorted(other) else changed
        is_near = changed <= 1 + (len(other) > 7) and len(other) > 2
        return is_near / changed

    best = max(names, key=likeness, default=None) if key not in names else None
    return names[best] if best and likeness(best) else None


def label_parts(cell: str) -> list[str]:
    items = as_list(cell)
    return _stripped([cell] if items is None else items)


def _stripped(labels: list[str]) -> list[str]:
    tidy = (" ".join(raw.translate(_INVISIBLE).split()).removeprefix(FASTTEXT) for raw in labels)
    return list(filter(None, tidy))


def _without(cells: Parts, keys: set[str]) -> tuple[Parts, set[str]]:
    """The cells without these labels, and those of which nothing is then left."""
    if not keys:
        return cells, set()
    kept = {cell: [p for p in parts if label_key(p) not in keys] for cell, parts in cells.items()}
    emptied = {cell for cell in cells if cells[cell] and not kept[cell]}
    return {cell: parts for cell, parts in kept.items() if cell not in emptied}, emptied


def _from_multi_hot(cells: Parts, column: str) -> Parts:
    """Lists like [0, 1, 1] mark their labels by position."""
    vectors = {cell: [label_key(part) for part in parts] for cell, parts in cells.items()}
    lengths = {len(vector) for vector in vectors.values() if vector}
    marks = {mark for vector in vectors.values() for mark in vector}
    if len(lengths) != 1 or lengths == {1}:
        return cells
    if marks <= {"0", "1"} or marks <= {"false", "true"}:
        return {
            cell: [str(at) for at, mark in enumerate(vector) if mark in ("1", "true")]
            for cell, vector in vectors.items()
        }
    if all(re.fullmatch(r"0|1|0?\.[0-9]+", mark) for mark in marks):
        raise UserError(
            f"{quoted(column)} holds lists of scores, such as {quoted(max(cells, key=len))}, not "
            "labels. Give another column as --label, or round the scores to 0 and 1."
        )
    return cells


def _gaps_in_numbers(cells: Parts, renames: dict[str, str]) -> set[str]:
    """Among numbers, a word like NA is a missing label. Among words, it is a class."""
    gaps = {
        cell
        for cell in cells
        if cell.strip().lower() in _NO_NUMBER and label_key(cell) not in renames
    }
    others = [cell for cell, parts in cells.items() if parts and cell not in gaps]
    return gaps if gaps and len(others) > 1 and all(map(numbers.is_number, others)) else set()


def _separator(labels: Counts, column: str, data: DataConfig) -> str | None:
    """What stands between several labels in one cell, if anything does."""
    if data.task not in (None, "multilabel"):
        return None
    if data.label_separator:
        return data.label_separator
    marks = [mark for mark in ",;|" if any(mark in label for label in labels)]
    if data.task == "multilabel" and marks:
        return max(marks, key=lambda mark: sum(mark in label for label in labels))
    # doccano joins labels with a #, which also begins a hashtag and ends C#.
    hashes = [label for label in labels if "#" in label]
    marks += ["#"] if hashes and all(re.search(r"^[^#]*\S#\w", one) for one in hashes) else []
    for mark in marks:
        if mark == "," and all(numbers.is_number(label) for label in labels if mark in label):
            if not data.decimal and numbers.are_lists(labels, column):
                return mark
            continue
        # A class with a comma in its name shares no part with others. Labels come in many mixes.
        mixes = {frozenset(map(label_key, _stripped(label.split(mark)))) for label in labels}
        uses = Counter(part for mix in mixes for part in mix)
        mixed = {part for mix in mixes if len(mix) > 1 for part in mix}
        is_plural = names.leaf(column) in names.SEVERAL_LABELS and mark != "#"
        if mixed and (is_plural or 2 * sum(uses[part] > 1 for part in mixed) > len(mixed)):
            return mark
    return None


def _with_options_whole(cells: Parts, mark: str, counts: Counts) -> Parts:
    """Forms join the chosen options with ", " though an option may be "Bills, refunds"."""
    before, after, mixes = (defaultdict[str, set[str]](set) for _ in range(3))
    for cell, parts in cells.items():
        for first, second in pairwise(["", *map(label_key, parts), ""]):
            after[first].add(second)
            before[second].add(first)
            mixes[second].add(cell)

    def goes_on(first: str, second: str) -> bool:
        a, b = label_key(first), label_key(second)
        if before[b] != {a} or not second.startswith(" ") or not any(map(str.isalpha, b)):
            return False
        is_seen_often = len(mixes[b]) > 1 or sum(counts[cell] for cell in mixes[b]) >= 5
        is_mid_phrase = second.split()[0].islower() and all(c[:1].isupper() for c in mixes[b])
        return is_mid_phrase or (after[a] == {b} and is_seen_often)

    whole = {cell: parts[:1] for cell, parts in cells.items()}
    for cell, parts in cells.items():
        for first, second in pairwise(parts):
            whole[cell].append(
                whole[cell].pop() + mark + second if goes_on(first, second) else second
            )
    return whole


def _stray_fractions(labels: Counts) -> set[str]:
    """A few numbers with decimals among the codes of classes are slips."""
    if not all(map(numbers.is_number, labels)):
        return set()
    others = {label for label in labels if not re.fullmatch(r"-?[0-9]+", label_key(label))}
    codes = {label_key(label) for label in labels.keys() - others}
    are_few = 20 * sum(labels[label] for label in others) <= sum(labels.values())
    return others if are_few and len(codes) <= 11 else set()


def _is_regression(labels: Counts, column: str) -> bool:
    numeric = {label: count for label, count in labels.items() if numbers.is_number(label)}
    if 2 * sum(numeric.values()) <= sum(labels.values()):
        return False
    keys = set(map(label_key, numeric))
    if not all(re.fullmatch(r"-?[0-9]+", key) for key in keys):
        return True
    if names.leaf(column) in names.SCORES:
        return len(keys) > 11  # more than a scale from 0 to 10
    if len(keys) > 20 and 2 * len(keys) > sum(numeric.values()):
        raise UserError(
            f"{quoted(column)} holds {len(keys):,} different whole numbers in "
            f"{sum(numeric.values()):,} rows, which may be amounts or the codes of classes. "
            "Choose with --set data.task=regression or --set data.task=multiclass."
        )
    return False


def _classes(
    cells: Parts,
    counts: Counts,
    declared: list[str],
    renames: dict[str, str],
    column: str,
    is_multilabel: bool,
) -> Labels:
    def renamed(label: str) -> str:
        return renames.get(label_key(label), label)

    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, parts in cells.items():
        for label in map(renamed, parts):
            spellings[label_key(label)][label] += counts[cell]
        if len(spellings) > MAX_CLASSES:
            raise UserError(
                f"{quoted(column)} has more than {MAX_CLASSES:,} classes, which is the limit. "
                "If it is an id or a text, give the right column as --label."
            )
    chosen = {label_key(name): name for name in (*map(renamed, declared), *renames.values())}
    order = list(dict.fromkeys(label_key(renamed(name)) for name in declared))
    order += _in_order(spellings.keys() - set(order))
    classes = {key: chosen.get(key) or _commonest(key, spellings[key]) for key in order}
    index = {key: at for at, key in enumerate(order)}
    lists = {
        cell: sorted({index[label_key(renamed(p))] for p in parts}) for cell, parts in cells.items()
    }

    warnings = []
    merged = [
        " = ".join(map(quoted, sorted(found)))
        for _, found in sorted(spellings.items())
        if len(found) > 1
    ]
    if merged:
        warnings.append(f"Spellings of a label were merged: {listed(merged)}.")
    present = {label_key(part) for parts in cells.values() for part in parts}
    if unused := sorted(renames.keys() - present - set(map(label_key, declared))):
        warnings.append(
            f"data.label_map names labels that no row has: {listed(map(quoted, unused))}."
        )
    warnings += _lookalikes(list(classes.values()))
    if is_multilabel:
        return Labels("multilabel", list(classes.values()), lists, set(), warnings)
    task: Task = "multiclass" if len(classes) > 2 else "binary"
    values = {cell: indexes[0] for cell, indexes in lists.items()}
    return Labels(task, list(classes.values()), values, set(), warnings)


def _in_order(keys: set[str]) -> list[str]:
    are_numbers = all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", key) for key in keys)
    return sorted(keys, key=lambda key: (float(key) if are_numbers else 0, key))


def _commonest(key: str, spellings: Counter[str]) -> str:
    if re.fullmatch(r"-?[0-9]+", key):
        return key
    return max(spellings, key=lambda spelling: (spellings[spelling], spelling))


def _lookalikes(classes: list[str]) -> list[str]:
    """Classes that may be one, typed in two ways. Only the user can tell, so they stay apart."""
    same = dict.fromkeys(("true", "yes", "y"), "1") | dict.fromkeys(("false", "no", "n"), "0")
    groups = defaultdict(list)
    for name in classes:
        bare = re.sub(r"(?<=\w)[\s_.'-]+|^'", "", name.casefold())
        groups[same.get(bare, bare)].append(quoted(name))
    alike = [" and ".join(group) for group in groups.values() if len(group) > 1]
    if not alike:
        return []
    return [
        f"Classes look alike: {listed(alike)}. If they are one, merge them with data.label_map."
    ]


def _doubtful_classes(classes: list[str], rows: Counts) -> list[str]:
    warnings, known = [], set(map(label_key, classes))

    def is_combination(name: str) -> bool:
        marks = (r"\s*(?:[#/+&,;|]|\band\b)\s*", " ", "_", "-", ":")
        cuts = (re.split(mark, label_key(name)) for mark in marks)
        return any(len(set(parts)) > 1 and known.issuperset(parts) for parts in cuts)

    def has_stray_bracket(name: str) -> bool:
        is_open = any(name.count(a) != name.count(b) for a, b in ("[]", "{}", "()"))
        is_list = re.search(r"""^[\[{].*[,:'"]|^\(['"]""", name) is not None
        return is_list or (is_open and any(map(str.isalnum, name)))  # :) is a class

    if combined := list(filter(is_combination, classes)):
        warnings.append(
            f"Classes look like combinations of others: {listed(map(quoted, combined))}. "
            "If they list several labels, set data.label_separator to what stands between them."
        )
    if bracketed := list(filter(has_stray_bracket, classes)):
        warnings.append(
            f"Classes hold stray brackets: {listed(map(quoted, bracketed))}. If they are lists "
            """that were not understood, write them as ["a", "b"]."""
        )
    gaps = [name for name in classes if _PRINTED_GAPS & {name, name.lower()}]
    if gaps and "+" not in known:
        setting = shlex.quote(
            f"data.label_map={json.dumps(dict.fromkeys(gaps), ensure_ascii=False)}"
        )
        warnings.append(
            f"Read as a class, but probably a missing value that a program printed: "
            f"{listed(map(quoted, gaps))}. To set those rows aside, use --set {setting}."
        )
    minus_one = sum(count for label, count in rows.items() if label_key(label) == "-1")
    codes = {str(number) for number in range(-1, len(classes) - 1)}
    # -1, 0 and 1 are a common scale of sentiment, on which -1 is not rare.
    if known == codes and (len(codes) > 3 or 20 * minus_one < sum(rows.values())):
        warnings.append(
            f"-1 is read as a class ({counted(minus_one, 'row')}), though it often means no "
            "label. To set those rows aside, use --set 'data.label_map={-1: null}'."
        )
    return warnings


def _notes_on_task(labels: Labels, column: str, separator: str | None) -> list[str]:
    if separator:
        return [
            f"Labels are split at {quoted(separator)}, so a row can have several. "
            "If each cell is one class, set data.task=multiclass."
        ]
    if labels.task == "multilabel":
        return []
    if joined := [name for name in labels.names if re.search("[,;|]", name)]:
        return [
            f"Labels like {quoted(joined[0])} are each read as one class. "
            "If they list several, set data.label_separator."
        ]
    is_scale = labels.task == "multiclass" and all(map(numbers.is_number, labels.names))
    if is_scale and names.leaf(column) in names.SCORES:
        return [
            f"The whole numbers in {quoted(column)} are read as classes. "
            "To predict a number on their scale, set data.task=regression."
        ]
    return []
