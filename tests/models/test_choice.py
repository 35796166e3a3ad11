import csv
import json
import random
import shutil
from pathlib import Path

import pytest
from transformers import BertTokenizer

from finetide.config import load_config
from finetide.models import catalog, hub
from finetide.models.choice import Memory, with_ridge
from finetide.models.ridge.tokens import whole_text_tokenizer
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import read
from support.toys import FILLER, SPECIAL, messages, write_csv


@pytest.mark.slow
def test_the_model_that_suits_the_rows_is_chosen_and_remembered(
    run, inbox, toy, tmp_path, monkeypatch, caplog
):
    blind = shutil.copytree(toy, tmp_path / "blind")  # to every word that tells the topic
    BertTokenizer({word: n for n, word in enumerate(SPECIAL + FILLER)}).save_pretrained(blind)
    monkeypatch.setattr(catalog, "MINILM", catalog.Entry(str(blind), None))
    monkeypatch.setattr(catalog, "E5", catalog.Entry(str(toy), None))

    def searches(rows, **settings):
        caplog.clear()
        settings |= {"model__checkpoint": "auto", "effort": "quick", "model__stock_only": True}
        result = run(write_csv(inbox, messages(rows)), **settings)
        assert [trial.checkpoint for trial in result.candidates] == [str(toy)]
        return f"Chose {toy}" in caplog.text

    assert searches(150) and "a quick fit gave it" in caplog.text
    run(inbox, model__checkpoint=str(blind), train__epochs=1)  # an experiment changes nothing
    assert not searches(250) and "as toy@1 did" in caplog.text
    assert searches(350)
    assert searches(350, model__search=True)


@pytest.fixture(scope="module")
def english(model_hub):
    files = hub.download(hub.resolve(catalog.E5.checkpoint, catalog.E5.revision), weights=False)
    return whole_text_tokenizer(files[0].parent).get_vocab()


@pytest.mark.parametrize(
    ("source", "settings", "expected"),
    [
        ("banking77", {}, ["E5"]),
        ("banking77", {"effort": "quick"}, ["MINILM"]),
        ("banking77", {"effort": "quick", "train.recipe": "ridge"}, ["E5"]),
        ("banking77", {"effort": "quick", "data.limit": 300}, ["MINILM", "E5"]),
        ("cola", {"data.text": "3", "data.label": "1"}, ["E5"]),
        ("stsb", {}, ["PAIRS"]),
        ("mrpc", {"effort": "thorough"}, ["PAIRS", "DEEPER_PAIRS"]),
        ("10kgnad", {"data.quoting": "single"}, ["MULTILINGUAL"]),
        ("10kgnad", {"data.quoting": "single", "effort": "thorough"}, ["MULTILINGUAL", "E5"]),
    ],
)
def test_the_task_and_the_language_make_the_short_list(
    public_data, english, source, settings, expected
):
    config, context = load_config(public_data / source, settings), Context()
    dataset = read(context, download(context, config.data), config.data)
    assert catalog.contenders(config, dataset, catalog.is_english(dataset, english))[0] == [
        getattr(catalog, name) for name in expected
    ]


@pytest.mark.parametrize(
    ("settings", "rows", "recipe"),
    [
        ({}, 100, "blend"),
        ({"train.seed": 1, "train.device": "cpu"}, 100, "blend"),
        ({"effort": "quick"}, 100, "ridge"),
        ({"effort": "quick"}, 400, "ridge"),
        ({}, 400, None),
        ({"effort": "thorough"}, 100, None),
        ({"train.epochs": 2}, 100, None),
        ({"model.checkpoint": "any"}, 100, None),
        ({"model.stock_only": True}, 100, None),
        ({"retrain.mode": "warm"}, 100, None),
        ({"train.recipe": "classic"}, 100, "classic"),
    ],
)
def test_fine_tuning_stays_where_it_wins_or_is_asked_for(
    settings, rows, recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalog, "FEW_ROWS", 200)
    config, context = (
        load_config(write_csv(tmp_path / "rows.csv", messages(rows)), settings),
        Context(),
    )
    dataset = read(context, download(context, config.data), config.data)
    assert with_ridge(None, config, dataset, []).train.recipe == recipe
    from_0_2_0 = [(None, Memory({"effort": "standard"}, rows))]
    assert with_ridge(None, config, dataset, from_0_2_0).train.recipe == config.train.recipe


def test_the_manual_lists_each_model_at_its_revision():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text()
    for entry in vars(catalog).values():
        if isinstance(entry, catalog.Entry):
            assert f"`{entry.checkpoint}`" in manual and (entry.revision or "")[:7] in manual


@pytest.mark.slow
def test_with_no_flags_few_labels_beat_tf_idf(cli, prefect, registry, public_data, tmp_path):
    for split in ("train", "test"):
        with (public_data / f"banking77/{split}.csv").open(newline="") as file:
            rows = list(csv.reader(file))[1:]
        intents = sorted({intent for _, intent in rows})[::5]
        rows = [row for row in rows if row[1] in intents]
        write_csv(tmp_path / f"few/{split}.csv", random.Random(0).sample(rows, 300))
    for effort in ("quick", "standard"):
        _, output, notices = cli("run", tmp_path / "few", f"--effort={effort}", "--json")
        result = json.loads(output)
        ours, theirs = (result[key]["test"]["accuracy"] for key in ("metrics", "yardstick"))
        assert ours > max(theirs, 0.93) and "these are English single texts" in notices
        assert result["estimate"]["low"] - 0.03 < ours and result["estimate"]["rows"] > 550
