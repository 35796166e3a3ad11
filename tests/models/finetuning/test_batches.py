import os
from functools import partial

import pyarrow as pa
import pytest

from finetide.models.finetuning import batches
from finetide.models.finetuning.batches import Batches
from finetide.models.finetuning.job import Settings
from finetide.models.finetuning.loop import train
from finetide.models.finetuning.start import supervised
from finetide.models.transformer.rows import Rows
from support.toys import toy_job, toy_tokenizer


def draw(start=0, prepare=None, **settings):
    table = pa.table({"input_ids": [[5] * (n + 1) for n in range(10)], "labels": range(10)})
    settings = Settings(batch_size=8, epochs=2, **settings)
    batches = Batches(Rows(table, toy_tokenizer()), settings, prepare)
    return list(batches.from_step(start))


def rows(**settings):
    return [batch["labels"].tolist() for batch in draw(**settings)]


def test_each_epoch_has_every_row_once_in_a_new_order():
    batches = rows()
    assert list(map(len, batches)) == [8, 2, 8, 2]
    first = batches[0] + batches[1]
    second = batches[2] + batches[3]
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second and first != sorted(first)


def test_a_batch_depends_only_on_the_seed_and_the_step():
    assert rows(workers=2) == rows() != rows(seed=1)
    assert rows(start=3) == rows()[3:]


def test_drop_last_and_no_shuffle():
    assert rows(drop_last=True, shuffle=False) == [list(range(8))] * 2


def test_a_batch_is_as_wide_as_its_longest_row():
    batches = draw()
    assert [b["input_ids"].shape[1] for b in batches] == [b["labels"].max() + 1 for b in batches]


def process_group(batch, rng):
    return os.getpgrp()


def test_ctrl_c_in_a_terminal_does_not_reach_the_loaders():
    assert set(draw(prepare=process_group)) == {os.getpgrp()}
    assert os.getpgrp() not in draw(prepare=process_group, workers=1)


@pytest.mark.slow
def test_loader_processes_can_be_spawned(tmp_path, toy, monkeypatch):
    spawning = partial(batches.DataLoader, multiprocessing_context="spawn")
    monkeypatch.setattr(batches, "DataLoader", spawning)
    train(
        toy_job(tmp_path, toy, workers=1, epochs=1), tmp_path, supervised(lambda logits, truth: 0.0)
    )
    assert (tmp_path / "model/model.safetensors").exists()
