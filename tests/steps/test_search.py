"""`--effort thorough`."""

import json
from dataclasses import replace
from statistics import mean

import pytest
import torch
from safetensors.torch import load_file

from finetide.errors import UserError
from finetide.models import catalog
from finetide.steps import search
from support.toys import messages, write_csv

THOROUGH = {"effort": "thorough", "train__learning_rate": None, "train__epochs": 2}


@pytest.mark.slow
def test_folds_choose_and_measure_and_a_failed_candidate_is_left_out(
    run, toy, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalog, "MULTILINGUAL", catalog.Entry(str(tmp_path / "absent"), None))
    monkeypatch.setattr(catalog, "E5", catalog.Entry(str(toy), None))
    monkeypatch.setattr(catalog, "is_english", lambda *_: False)
    settings = THOROUGH | {"model__checkpoint": "auto", "train__batch_size": 4}
    write_csv(tmp_path / "d/train.csv", messages(150))
    test = messages(150, seed=1)
    write_csv(tmp_path / "d/test.csv", test)
    first = run(tmp_path / "d", **settings)
    usual, slower, *seeds, average, failed = first.candidates
    assert failed.score is None and "not a folder" in failed.error
    assert (usual.scored_on, usual.learning_rate, slower.learning_rate) == ("folds", 6e-4, 3e-4)
    assert [one.seed for one in (*seeds, average)] == [42, 43, 44, None]
    assert {one.learning_rate for one in seeds} == {max(usual, slower, key=score).learning_rate}
    assert sum(one.chosen for one in first.candidates) == 1
    assert first.out_of_fold["accuracy"] > 0.7

    again = run(tmp_path / "d", **settings)
    assert set(again.steps.values()) == {"cached"} and again.candidates == first.candidates

    # With every test label wrong, nothing is trained or chosen differently.
    swap = {"ham": "spam", "spam": "ham"}
    write_csv(tmp_path / "d/test.csv", [(text, swap[label]) for text, label in test])
    blind = run(tmp_path / "d", name="other", **settings)
    assert blind.steps["train"] == "cached" and blind.candidates == first.candidates
    assert blind.out_of_fold["accuracy"] < first.out_of_fold["accuracy"] - 0.2


def score(trial):
    return trial.score


@pytest.mark.slow
def test_with_enough_rows_validation_chooses_and_the_average_is_that_of_the_seeds(
    run, tmp_path, home
):
    write_csv(tmp_path / "d/train.csv", messages(300))
    write_csv(tmp_path / "d/validation.csv", messages(310, seed=1))
    result = run(tmp_path / "d", effort="thorough", train__epochs=5)
    assert [(one.seed, one.scored_on) for one in result.candidates] == [
        (seed, "validation") for seed in (42, 43, 44, None)
    ]
    assert result.out_of_fold["accuracy"] > 0.9
    trainings = home.glob("store/train/*/*/training.json")
    seeds = [
        load_file(path.parent / "model/model.safetensors")["classifier.weight"]
        for path in trainings
        if json.loads(path.read_text())["examples"] == 5 * result.rows["train"]
    ]
    [folder] = home.glob("store/average/*/*/model")
    averaged = load_file(folder / "model.safetensors")["classifier.weight"]
    assert len(seeds) == 3 and not seeds[0].equal(seeds[1])
    temperature = json.loads((folder.parent / "training.json").read_text())["temperature"]
    torch.testing.assert_close(averaged * temperature, torch.stack(seeds).mean(0))


@pytest.mark.parametrize(("shift", "is_chosen"), [(0.01, True), (-0.01, False)])
def test_the_average_wins_unless_its_seeds_usually_do_better(
    run, inbox, monkeypatch, shift, is_chosen
):
    average = search.average

    def scoring(context, parts, dataset):
        usual = mean(map(score, parts))
        return replace(average(context, parts, dataset), score=usual + shift)

    monkeypatch.setattr(search, "average", scoring)
    *seeds, averaged = run(inbox, effort="thorough", train__epochs=1).candidates[1:]
    assert averaged.chosen == is_chosen
    assert is_chosen or max(seeds, key=score).chosen


def test_when_every_candidate_fails_the_run_does(run, inbox):
    with pytest.raises(UserError, match="loss became NaN"):
        run(inbox, effort="thorough", train__learning_rate=1e30)
