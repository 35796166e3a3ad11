"""A seeded walk of answers in the page and saves in an editor, against what the person meant."""

import csv
import io
import json
import random

import pytest

from finetide.data.answers import record as events
from finetide.data.answers.file import AnswerFile, read_answers
from finetide.data.answers.record import PageAnswer

TEXTS = ["007", "=1+1", 'a "b", c', "two\nlines", "café 日本", *(f"text {c}" for c in "abcdefg")]
NAMES = ["apple", "berry", "citrus", "date", "elder", "fig", "grape", "hazel"]


class Walk:
    def __init__(self, path, seed):
        self.path = path
        self.rng = random.Random(seed)
        self.file = AnswerFile(path)
        self.classes = NAMES[:3]
        self.renames = {}
        self.meant = {}
        self.copy = []
        self.saved = {}  # the editor's rows, and their labels at its last save
        self.steps = 0

    def today(self, label):
        return self.today(self.renames[label]) if label in self.renames else label

    def answer(self):
        text = self.rng.choice(TEXTS)
        label = self.rng.choice(self.classes)
        time = f"2026-01-01T00:{self.steps // 60:02}:{self.steps % 60:02}+00:00"
        self.file.save([events.answered(PageAnswer((text,), (label,), "found", "someone", time))])
        self.meant[text] = label

    def undo(self):
        text = self.rng.choice(TEXTS)
        self.file.save([events.withdrawn((text,))])
        self.meant.pop(text, None)

    def rename(self):
        unused = [name for name in NAMES if name not in (*self.classes, *self.renames)]
        if unused:
            old = self.rng.choice(self.classes)
            new = unused[0]
            self.file.save([events.renamed(old, new)])
            self.renames[old] = new
            self.classes = list(map(self.today, self.classes))
            self.meant = {text: self.today(label) for text, label in self.meant.items()}

    def restart(self):
        self.file.close()
        self.file = AnswerFile(self.path)

    def open_copy(self):
        text = self.path.read_bytes().decode("utf-8-sig") if self.path.exists() else ""
        if self.path.suffix == ".csv":
            self.copy = list(csv.DictReader(io.StringIO(text, newline="")))
        else:
            self.copy = [json.loads(line) for line in text.splitlines()]
        self.saved = {row["text"]: row["label"] for row in self.copy}

    def edit(self):
        if self.copy:
            self.rng.choice(self.copy)["label"] = self.rng.choice([*self.classes, ""])

    def type_row(self):
        if self.copy:
            typed = {"text": f"typed {self.steps}", "label": self.rng.choice(self.classes)}
            self.copy.append(dict.fromkeys(self.copy[0], "") | typed)

    def sort(self):
        self.rng.shuffle(self.copy)

    def save(self):
        if not self.copy:
            return
        with self.path.open("w", encoding="utf-8", newline="") as file:
            if self.path.suffix == ".csv":
                writer = csv.DictWriter(file, list(self.copy[0]))
                writer.writeheader()
                writer.writerows(r | {"text": r["text"].replace("007", "7")} for r in self.copy)
            else:
                file.writelines(json.dumps(row) + "\n" for row in self.copy)
        for row in self.copy:
            label = self.today(row["label"])
            if label != self.today(self.saved.get(row["text"], "")):
                self.meant[row["text"].removeprefix("'")] = label
            self.saved[row["text"]] = label
        self.meant = {text: label for text, label in self.meant.items() if label}

    def cut(self):
        content = self.path.read_bytes() if self.path.exists() else b""
        self.path.write_bytes(content[: self.rng.randint(0, len(content))])

    def step(self):
        often = [self.answer, self.edit, self.save] * 4
        seldom = [self.undo, self.rename, self.restart, self.open_copy, self.type_row, self.sort]
        self.steps += 1
        self.rng.choice([*often, *seldom, self.cut])()


def labels_in(record):
    return {answer.texts[0]: answer.labels[0] for answer in record.answers.values()}


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("seed", range(16, 20))
def test_the_page_and_a_run_have_what_the_person_meant(tmp_path, suffix, seed):
    walk = Walk(tmp_path / f"answers{suffix}", seed)
    for _ in range(120):
        walk.step()
        assert labels_in(read_answers(walk.path, walk.classes)) == walk.meant
        walk.file.sync(walk.classes)
        assert (labels_in(walk.file.record), walk.file.problem) == (walk.meant, "")
    walk.file.close()
