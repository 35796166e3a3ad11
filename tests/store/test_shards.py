import shutil

import datasets
import pytest

from finetide.config import load_config
from finetide.steps import download, select, tokenize, validate
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.store import pruning, shards
from finetide.store.arrow import read_table
from finetide.store.store import Store
from support.toys import messages, write_csv
from support.trainings import NoRegistry


def test_cuts_stay_where_they_are_and_are_few():
    assert shards.spans(20, 10) == [range(20)]
    short, long = shards.spans(100_003, 10), shards.spans(10**7, 10)
    assert short[:-1] == long[: len(short) - 1] and len(long) < 200
    assert [n for span in short for n in span] == list(range(100_003))


@pytest.fixture
def selected(toy, monkeypatch):
    monkeypatch.setattr(shards, "ROWS", 200)
    monkeypatch.setattr(shards, "BYTES", 5000)

    def selected(source, limit=None):
        context = Context(registry=NoRegistry())
        config = load_config(source, {"model.checkpoint": str(toy), "data.limit": limit})
        dataset = validate.read(context, download.download(context, config.data), config.data)
        [plan] = choose_model(context, config, dataset)
        tokenized = tokenize.tokenize(context, dataset, plan)
        return context.store.folder(select.select(context, tokenized, dataset, blocks=None))

    return selected


def stored_bytes():
    return sum(entry.bytes for entry in pruning.outputs(Store()) if entry.step != "base")


def test_appended_rows_share_the_earlier_pieces(selected, home, tmp_path, monkeypatch):
    rows = messages(4040)
    first = selected(write_csv(tmp_path / "rows.csv", rows[:4000]))
    before = stored_bytes()
    (first / "train/piece-00001.arrow").write_bytes(b"damaged")  # so it must not be shared
    second = selected(source := write_csv(tmp_path / "rows.csv", rows))
    assert stored_bytes() < 1.3 * before
    shutil.rmtree(first)
    assert len(read_table(selected(source, 500) / "train")) == 500

    monkeypatch.setattr(shards, "ROWS", 10**6)
    monkeypatch.setattr(shards, "BYTES", 10**9)
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "in-one-piece"))
    whole = read_table(selected(source) / "train")
    assert read_table(second / "train") == whole
    assert datasets.load_from_disk(str(second))["train"].data.table == whole


def test_a_remote_file_in_pieces_is_used_again(selected, server, tmp_path):
    server.pages["/rows.csv"] = write_csv(tmp_path / "rows.csv", messages(1000)).read_bytes()
    first = selected(f"{server.url}/rows.csv")
    server.stop()
    assert selected(f"{server.url}/rows.csv") == first
