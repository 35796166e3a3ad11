import json
import os
import time
from pathlib import Path

import pytest

from finetide.config import load_config
from finetide.flows.services import housekeeping
from finetide.inference import Predictor
from finetide.registry.champion import promote, rollback
from finetide.system import workspace


def copies_of_weights(home):
    return len({path.stat().st_ino for path in home.glob("**/model/model.safetensors")})


def test_weights_are_kept_once_and_a_rebuilt_store_mends_them(run, inbox, home):
    model = run(inbox).model
    assert copies_of_weights(home) == 1
    Path(model.path, "model.safetensors").write_bytes(b"damaged")
    assert run(inbox).model.version == 1
    assert Predictor("toy").predict("cash prize")[0]["label"] == "spam"


@pytest.mark.slow
def test_pruning_spares_what_is_in_use_and_keeps_the_lineage(run, cli, inbox, registry, home):
    def train(seed):
        return run(inbox, train__seed=seed, train__epochs=1)

    for seed in range(1, 7):
        train(seed)
    for number in "123":
        promote(registry, "toy", number)
    registry.client.set_registered_model_alias("toy", "staging", "4")
    housekeeping.tidy([load_config(inbox, {"name": "toy"})])
    planned = json.loads(cli("models", "prune", "toy", "--keep=1", "--dry-run", "--json")[1])
    assert planned["versions"] == [1, 5] and copies_of_weights(home) == 6
    housekeeping.tidy([load_config(inbox, {"name": "toy", "retention.versions": 1})])
    assert [v.version for v in registry.versions("toy") if v.is_pruned] == [1, 5]
    assert copies_of_weights(home) == 4 and "nothing to prune" in cli("models", "prune", "toy")[1]

    assert len(registry.rows(registry.get("toy@1"))) == 400
    shown = json.loads(cli("models", "show", "toy@1", "--json")[1])
    assert shown["pruned"] and shown["config"]["train"]["seed"] == 1
    for command in (("predict", "toy@1", "cash"), ("models", "promote", "toy@1")):
        assert "were pruned" in cli(*command)[2]
    assert rollback(registry, "toy").version == 2
    assert train(5).model.version == 5 and Predictor("toy@5").predict("cash")


def test_logs_are_cut_and_old_ones_go_as_the_longest_wish_allows():
    configs = [load_config("mrpc", {"retention.days": days}) for days in (3, 10)]
    (log := workspace.log_file("worker")).write_text("line\n" * 2**18)
    for day, age in (("2020-01-01", 11), ("2020-01-02", 9)):
        (old := Path(f"{log}.{day}")).touch()
        os.utime(old, (time.time() - age * 86400,) * 2)
    housekeeping.tidy(configs)
    current, kept, today = sorted(log.parent.iterdir())
    assert (current.read_text(), kept.suffix, today.stat().st_size) == (
        "",
        ".2020-01-02",
        5 * 2**18,
    )
    assert not housekeeping.days_kept([*configs, load_config("mrpc", {"retention.days": None})])
