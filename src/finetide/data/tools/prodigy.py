"""Prodigy: each record is a proposal, with the annotator's `answer` to it."""

from collections import defaultdict

from finetide.config.data import DataConfig
from finetide.data.readers.table import Table
from finetide.data.tools.export import JOINED, SKIPPED, Answer, Export, cell_of, lists_at, values

_REFUSALS = {"reject": "the annotator rejected the label", "ignore": SKIPPED}
_UNKNOWN = "its answer is not accept, reject or ignore"


def read(table: Table, _: DataConfig) -> Export | None:
    if "answer" not in table.columns or not {"label", "accept", "_input_hash"} & set(table.columns):
        return None
    verdicts = [str(verdict or "").strip().lower() for verdict in values(table, "answer")]
    if 2 * sum(one in ("accept", *_REFUSALS) for one in verdicts) <= sum(map(bool, verdicts)):
        return None
    proposals, options = values(table, "label"), lists_at(table, "accept")
    has_options = [chosen not in (None, "") for chosen in values(table, "accept")]
    # With one label throughout, each record asks whether it applies, and a no is an answer too.
    is_yes_or_no = len(set(proposals)) == 1 and "reject" in verdicts and not any(has_options)
    question = str(proposals[0] or "answer") if is_yes_or_no else "label"
    answers, accepted, texts = [], defaultdict(list), values(table, "_input_hash")
    for row, verdict in enumerate(verdicts):
        if is_yes_or_no and verdict in ("accept", "reject"):
            answers.append(Answer(row, question, verdict))
        elif verdict and verdict != "accept":
            answers.append(Answer(row, question, refusal=_REFUSALS.get(verdict, _UNKNOWN)))
        elif verdict and has_options[row]:
            answers.append(Answer(row, question, cell_of(options[row])))
        elif verdict and proposals[row] not in (None, ""):
            accepted[texts[row] or (row,)].append(row)
    for rows in accepted.values():  # a text is asked about once for each label
        answers += [Answer(row, question, refusal=JOINED) for row in rows[:-1]]
        answers.append(Answer(rows[-1], question, cell_of(proposals[row] for row in rows)))
    names = ["label", "accept", *(["answer"] if is_yes_or_no else [])]
    tops = ("_", "answer", "accept", "options.", "config.", "meta.", "spans", "tokens", "versions")
    own = [name for name in table.columns if name.startswith(tops)]
    return Export("Prodigy", table, answers, own, {name: {question} for name in names})
