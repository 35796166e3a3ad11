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
    rest = [label for label in others if label not in no_numbers]
    if len(rest) > 1 and all(map(numbers.is_number, rest)):
        return gaps | no_numbers
    has_words = any(character.isalpha() for label in rest for character in label)
    if has_words and "+" not in rest:  # beside a plus, a dash is a minus
        return gaps | _DASHES.intersection(others)
    return gaps


def minus_ones(labels: Collection[str]) -> set[str]:
    """Beside the classes 0, 1 and 2, a -1 is no label. -1, 0, 1 and -2 to 2 are scales."""
    if not all(map(is_whole, labels)):
        return set()
    codes = {label: float(whole_number(label) or label) for label in labels}
    if not codes or min(codes.values()) != -1 or max(codes.values()) < 2:
        return set()
    return {label for label, code in codes.items() if code == -1}


def may_be_gap(name: str) -> bool:
    return name == "None" or label_key(name) in _WORDS_FOR_NOTHING - {"none"}
