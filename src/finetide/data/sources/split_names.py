"""Whether a word in a name means a split. In tickets_dev_team.csv, it may as well be a team."""

import re

from finetide.data.sources.listing import COMPRESSED, FORMATS, SPLIT_WORDS, split_in, words_in
from finetide.errors import UserError
from finetide.system.text import quoted

_ONLY_SPLITS = re.compile(r"holdout|heldout|(set|data|split)$")  # as in testset
_EVERYDAY = {"dev", "testing", "evaluation", "valid"}  # as likely a team, a topic or a status
_FILLERS = {"data", "set", "split", "part", "of"}


def require_clear_splits(splits: dict[str, str], where: str = "") -> None:
    """`splits` has the split that each name of a file, folder or sheet seems to give."""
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
    word, rest = _split_word(name), _other_words(name)
    if not word or _ONLY_SPLITS.search(word):
        return True
    others = [other for other in splits if splits[other] == "train"]
    if others and all(_split_word(other) not in ("", "training") for other in others):
        return True  # every name gives a split
    partners = [other for other in others if _split_word(other)]
    if word in _EVERYDAY and partners != others:  # Dev, Sales and Training are departments
        partners = [other for other in partners if _split_word(other) != "training"]
    if any(_other_words(partner) <= rest for partner in partners):
        return True  # train.csv and dev_matched.csv, but not staff_training.csv
    if not others:  # tickets_dev.csv and tickets_test.csv
        return all(_other_words(other) == rest for other in splits)
    bare = {_split_word(other) for other in splits if not _other_words(other)}
    if not rest and "test" in bare:  # dev.csv and test.csv, beside a list of the classes
        return True
    # test.csv, or tickets_test.csv beside tickets.csv
    return word not in _EVERYDAY and (not rest or rest in map(_other_words, others))


def _split_word(name: str) -> str:
    return next((word for word in reversed(words_in(name)) if word in SPLIT_WORDS), "")


def _other_words(name: str) -> set[str]:
    """Of the folder or file whose name has the split's word, or else of the file."""
    parts = re.sub(COMPRESSED, "", name).split("/")
    part = next((one for one in reversed(parts) if split_in(one)), parts[-1])
    return set(words_in(part)) - SPLIT_WORDS.keys() - FORMATS.keys() - _FILLERS
