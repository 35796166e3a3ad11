"""Chat messages, the exports of bot builders, and nested records."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from finetide.config import load_config
from finetide.config.data import DataConfig
from finetide.data.batch.inputs import read_input
from finetide.errors import UserError

MORE = Path(__file__).parents[1] / "cases/more-exports"
ROWS = {"where is my blue lamp": "delivery", "I was charged twice": "billing"}


def turns(*said, who="role", what="content"):
    return [{who: role, what: words} for role, words in said]


def check(validated, path):
    found = validated(path)
    assert dict(zip(found.texts, found.labels, strict=True)) == ROWS
    assert sorted(read_input(str(path), DataConfig(), None, 1).texts[0].to_pylist()) == sorted(ROWS)


@pytest.mark.parametrize(
    "shape",
    [
        lambda t, c: {
            "messages": turns(*[("system", "Sort it.")] * (c < "c"), ("user", t), ("assistant", c))
        },
        lambda t, c: {"messages": turns(("assistant", c), ("user", t))},
        lambda t, c: {
            "messages": turns(
                ("user", "an example"), ("assistant", "repair"), ("user", t), ("assistant", c)
            )
        },
        lambda t, c: {
            "messages": turns(
                ("user", [{"type": "text", "text": t}]), ("assistant", json.dumps({"team": c}))
            )
        },
        lambda t, c: {"conversations": turns(("human", t), ("gpt", c), who="from", what="value")},
        lambda t, c: {
            "contents": turns(("user", [{"text": t}]), ("model", [{"text": c}]), what="parts")
        },
        lambda t, c: {"messages": turns(("user", t), ("assistant", c), who="author")},
        lambda t, c: {"messages": turns(("human", t), ("ai", c), who="type")},
        lambda t, c: {"query": t, "label": c, "history": turns(("user", "good morning"))},
        lambda t, c: {"messages": turns(("user", t), ("assistant", c)), "comment": "seen by two"},
        lambda t, c: {"prompt": turns(("user", t)), "completion": turns(("assistant", c))},
        lambda t, c: {"messages": turns(("user", t), ("assistant", "I will look.")), "intent": c},
        lambda t, c: turns(("user", t), ("assistant", c)),
        lambda t, c: {
            "text": t,
            "intent": c,
            "entities": [{"text": "x", "label": "y", "start": 0}],
        },
        lambda t, c: {"body": t, "category": c, "replies": [{"text": "on it", "label": "auto"}]},
        lambda t, c: {"message": t, "label": c, "user": {"text": "about me", "label": "vip"}},
        lambda t, c: {"data": {"text": t}, "gold": {"label": c}, "score": len(t) / 7},
    ],
)
def test_roles_and_top_level_names_decide(validated, write, shape):
    check(validated, write("\n".join(json.dumps(shape(*row)) for row in ROWS.items()), "a.jsonl"))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_messages_in_a_tables_cells(validated, write, suffix):
    rows = [{"messages": turns(("user", t), ("assistant", c))} for t, c in ROWS.items()]
    getattr(pd.DataFrame(rows), f"to_{suffix}")(path := write("", f"a.{suffix}"))
    check(validated, path)


def test_a_dialogue_gives_all_that_the_user_said(validated, write):
    said = turns(("user", "it broke"), ("assistant", "What did?"), ("user", "the lamp"))
    path = write(f"{json.dumps({'messages': said, 'label': 'repair'})}\n" * 2, "a.jsonl")
    assert set(validated(path).texts) == {"it broke\nthe lamp"}


@pytest.mark.parametrize(
    "shape",
    [
        lambda t, c: {"intent": c, "examples": [{"text": t}]},
        lambda t, c: {"tag": c, "patterns": [t], "responses": ["On it."]},
        lambda t, c: {"name": c, "samples": [t]},
        lambda t, c: {
            "name": "p/1",
            "displayName": c,
            "trainingPhrases": [{"parts": [{"text": t[:5]}, {"text": t[5:]}]}],
        },
    ],
)
def test_an_intent_gives_a_row_for_each_example(validated, write, shape):
    document = {"name": "shop", "intents": [shape(*row) for row in ROWS.items()]}
    check(validated, write(json.dumps(document), "bot.json"))


RASA = """\
version: "3.1"
nlu:
- intent: delivery
  examples: |
    - where is my [blue]{"entity": "colour"} [lamp][{"entity": "a"}, {"entity": "b"}]
- regex: number
  examples: |
    - \\d+
- intent: billing
  metadata: {sentiment: angry}
  examples:
  - text: |
      I was charged [twice](times:2)
"""
MARKDOWN = """\
## intent:delivery
- where is my [blue lamp](product) <!-- a comment -->

## synonym:lamp
- light

## intent:billing
* I was charged twice
"""


def test_rasa_as_a_file_or_a_project(validated, write):
    check(validated, write(MARKDOWN, "nlu.md"))
    check(validated, write(RASA.replace("\n", "\r"), "old.yml"))
    path = write(RASA, "bot/data/nlu.yml")
    check(validated, path)
    assert load_config(path).data.source == str(path)
    write("rasa==3.6", "bot/requirements.txt")
    domain = write("intents:\n- delivery\n", "bot/domain.yml")
    check(validated, domain.parent)
    with pytest.raises(UserError, match="no intents with examples"):
        validated(load_config(domain).data.source)


@pytest.mark.parametrize("form", ["{}_usersays_en.json", "{}/trainingPhrases/en.json"])
def test_dialogflow_as_a_folder_or_a_zip(validated, write, tmp_path, form):
    for text, label in ROWS.items():
        parts = [{"text": text[:6]}, {"text": text[6:], "alias": "rest"}]
        phrases = [{"data": parts, "isTemplate": False}]
        if "training" in form:
            phrases = {"trainingPhrases": [{"parts": parts, "repeatCount": 1}]}
        write(json.dumps(phrases), "intents/" + form.format(label))
    write('[{"value": "lamp", "synonyms": ["light"]}]', "entities/product_entries_en.json")
    folder = write('{"language": "en"}', "agent.json").parent
    check(validated, folder)
    check(validated, shutil.make_archive(tmp_path / "agent", "zip", folder))


def test_an_intents_name_gives_no_split(validated, tmp_path):
    folder = shutil.copytree(MORE / "intents", tmp_path / "intents")
    (folder / "repair_usersays_en.json").rename(folder / "book_test_usersays_en.json")
    assert validated(folder).summary.train_labels["book_test"] > 10
