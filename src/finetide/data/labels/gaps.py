"""Which labels say that there is no label."""

from collections.abc import Collection

from finetide.data.labels import numbers
from finetide.data.labels.spelling import is_whole, label_key, whole_number

# Excel's, in English, German, French and Spanish; then Google Sheets' and LibreOffice's.
SPREADSHEET_ERROR = (
    r"#(?:N/A|NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|SPILL!|CALC!"
    r"|NV|BEZUG!|WERT!|ZAHL!|NOM\?|VALEUR!|NOMBRE!|N/D|¿NOMBRE\?|¡REF!|¡VALOR!|¡DIV/0!"
    r"|ERROR!)|Err:5[0-9]{2}"
)
_PRINTED_BY_PROGRAMS = {"nan", "NaN", "NAN", "NaT", "<NA>", "#N/A", "#NV", "#N/D", "\\N"}
_PRINTED_BY_PROGRAMS |= {"null", "NULL", "(null)", "<null>", "(blank)"}
_DASHES = {"-", "--", "–", "—"}
# People also name classes so: North America, or none of the above.
_WORDS_FOR_NOTHING = {"na", "n/a", "none", "undefined", "?", "."}
_NO_NUMBER = _WORDS_FOR_NOTHING | _DASHES | {"nan", "null", "inf", "-inf"}


def find(labels: Collection[str]) -> set[str]:
    """Those of a column's labels that stand for a missing one."""
    gaps = {label for label in labels if label in _PRINTED_BY_PROGRAMS}
    others = [label for label in labels if label not in gaps]
    no_numbers = {label for label in others if label_key(label) in _NO_NUMBER}
    real_labels = [label for label in others if label not in no_numbers]

    if len(real_labels) > 1 and all(map(numbers.is_number, real_labels)):
        return gaps | no_numbers
    has_words = any(character.isalpha() for label in real_labels for character in label)
    if has_words and "+" not in real_labels:  # beside a plus, a dash is a minus
        return gaps | _DASHES.intersection(others)
    return gaps


def minus_ones(labels: Collection[str]) -> set[str]:
    """The spellings of a -1 that means no label, as beside 0, 1 and 2. -1, 0, 1 is a scale."""
    if not all(map(is_whole, labels)):
        return set()
    codes = {label: float(whole_number(label) or label) for label in labels}
    if not codes or min(codes.values()) != -1 or max(codes.values()) < 2:
        return set()
    return {label for label, code in codes.items() if code == -1}


def may_be_gap(name: str) -> bool:
    """Whether a class is named like a missing label, which is worth a warning."""
    return name == "None" or label_key(name) in _WORDS_FOR_NOTHING - {"none"}
