"""Whether a word in a name means a split. In tickets_dev_team.csv, it may as well be a team."""

import re

from finetide.data.sources.listing import COMPRESSED, FORMATS, SPLIT_WORDS, split_in, words_in
from finetide.errors import UserError
from finetide.system.text import quoted

_ONLY_SPLITS = re.compile(r"holdout|heldout|(set|data|split)$")  # as in testset
_EVERYDAY = {"dev", "testing", "evaluation", "valid"}  # as likely a team, a topic or a status
_FILLERS = {"data", "set", "split", "part", "of"}


def require_clear_splits(splits: dict[str, str], where: str = "") -> None:
    """Stop at a name that may or may not mean the split that it seems to give.

    `splits` has that split for each name of a file, folder or sheet.
    """
    if len(set(splits.values())) < 2:
        return  # all are alike, so the word decides nothing
    for name, split in splits.items():
        if split != "train" and not _is_clear(name, splits):
            raise UserError(
                f"{where}{name} has {quoted(_split_word(name))} in its name, but has no partner "
                "named train. Its rows may be:\n"
                f"  the {split} rows, with --set data.split_by_name=true\n"
                "  rows like all others, with --set data.split_by_name=false"
            )


def _is_clear(name: str, splits: dict[str, str]) -> bool:
    word = _split_word(name)
    if not word or _ONLY_SPLITS.search(word):
        return True

    rest = _other_words(name)
    train_names = [other for other in splits if splits[other] == "train"]
    if not train_names:  # tickets_dev.csv and tickets_test.csv
        return all(_other_words(other) == rest for other in splits)
    if _has_train_partner(name, train_names):
        return True

    if not rest:  # test.csv, or dev.csv and test.csv beside a list of the classes
        bare_words = {_split_word(other) for other in splits if not _other_words(other)}
        return word not in _EVERYDAY or "test" in bare_words
    # tickets_test.csv beside tickets.csv
    return word not in _EVERYDAY and rest in map(_other_words, train_names)


def _has_train_partner(name: str, train_names: list[str]) -> bool:
    if all(_split_word(other) not in ("", "training") for other in train_names):
        return True  # every name gives a split

    partners = list(filter(_split_word, train_names))
    # Dev, Sales and Training are departments.
    if _split_word(name) in _EVERYDAY and partners != train_names:
        partners = [other for other in partners if _split_word(other) != "training"]
    # train.csv is a partner of dev_matched.csv, and staff_training.csv is none.
    return any(_other_words(partner) <= _other_words(name) for partner in partners)


def _split_word(name: str) -> str:
    return next((word for word in reversed(words_in(name)) if word in SPLIT_WORDS), "")


def _other_words(name: str) -> set[str]:
    """The words beside the split's in its folder's or file's name, or else those of the file."""
    parts = re.sub(COMPRESSED, "", name).split("/")
    part = next(filter(split_in, reversed(parts)), parts[-1])
    return set(words_in(part)) - SPLIT_WORDS.keys() - FORMATS.keys() - _FILLERS
