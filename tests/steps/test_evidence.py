"""How runs with machine labels, levels and columns are measured, judged and reported."""

import json
import random
import re
import string
from pathlib import Path

import numpy as np
import pytest

from finetide.data.review_format import DISPUTED
from finetide.inference import Predictor
from finetide.registry.rows import left_out_scores
from support.reviews import filled, row
from support.toys import TOPICS, messages, write_csv

RIDGE = {"train__recipe": "ridge", "data__text": ["text"]}
MACHINE = RIDGE | {"data__label": "label", "data__machine_label": "llm"}
HEADER = ("text", "label", "llm")
CHANNELS = ("web", "phone")


def distinct(count, seed=0):
    """Each with rare words, so that none is another's near-duplicate."""
    rng = random.Random(seed)

    def rare_word():
        return "".join(rng.choices(string.ascii_lowercase, k=6))

    rows = messages(count, tuple(TOPICS), seed)
    return [(f"{text} {rare_word()} {rare_word()}", label) for text, label in rows]


def answered(rows, wrong_every):
    """With the answers of a machine that is wrong at regular steps."""
    other = {"ham": "spam", "spam": "news", "news": "ham"}
    return [
        (text, label, label if number % wrong_every else other[label])
        for number, (text, label) in enumerate(rows)
    ]


def unchecked(rows):
    return [(text, "", answer) for text, _, answer in rows]


def test_peoples_rows_measure_the_model_and_the_machine(run, registry, tmp_path):
    rows = answered(distinct(500), wrong_every=5)
    refused = [(text, label, "I cannot help with that.") for text, label, _ in rows[100:120]]
    never_asked = [(text, label, "") for text, label, _ in rows[120:150]]
    table = rows[:100] + refused + never_asked + unchecked(rows[150:])
    result = run(write_csv(tmp_path / "rows.csv", table, HEADER), **MACHINE)

    assert (result.estimate.rows, result.estimate.tfidf_rows) == (150, 150)
    assert result.estimate.value > 0.95 and not result.estimate.is_agreement
    takeover = result.takeover
    assert (takeover.rows, takeover.machine_accuracy) == (120, pytest.approx(80 / 120))
    assert takeover.local_share == 1 and takeover.combined_accuracy == takeover.model_accuracy
    assert result.about_takeover.startswith("The machine is right 67% of the time; the model can")
    assert result.about_automation is None and result.automation is None
    assert Predictor("toy").predict("cash prize")[0]["confident"]
    assert registry.sample(registry.get("toy"))["scores"].null_count == 350

    report = Path(result.model.report).read_text()
    assert result.about_takeover in report and "share of rows that are kept local" in report


def test_labels_for_rows_that_the_champion_learned_reach_the_gate(run, registry, tmp_path, caplog):
    rows = answered(distinct(200), wrong_every=4)
    source = write_csv(tmp_path / "rows.csv", rows[:30] + unchecked(rows[30:]), HEADER)
    first = run(source, **MACHINE)
    kept = left_out_scores(registry.rows(registry.get("toy")))
    assert len(kept) == 170

    write_csv(source, rows[:130] + unchecked(rows[130:]), HEADER)
    second = run(source, **MACHINE)
    assert f" on {100 + first.rows['test']} rows" in second.gate.reason
    assert "now held out" not in caplog.text


def test_a_class_that_no_person_gave_yet_is_not_taken_over(run, tmp_path):
    rows = [(text, label, label) for text, label in distinct(300)]
    checked = [row for row in rows if row[1] != "news"][:5]
    table = checked + unchecked([row for row in rows if row not in checked])
    result = run(write_csv(tmp_path / "rows.csv", table, HEADER), **MACHINE)

    news = [text for text, label in distinct(300, seed=1) if label == "news"]
    lost = sum(answer["confident"] for answer in Predictor("toy@1").predict(news))
    assert lost / 300 <= result.takeover.margin
    assert any("Name every class in data.classes" in sentence for sentence in result.advice)


def test_labels_for_only_the_machines_mistakes_are_held(run, tmp_path):
    rows = answered(distinct(120), wrong_every=4)
    table = [(text, "" if label == said else label, said) for text, label, said in rows]
    result = run(write_csv(tmp_path / "rows.csv", table, HEADER), **MACHINE)
    assert result.gate.verdict == "held" and "only its mistakes" in result.gate.reason


@pytest.mark.slow
def test_a_target_raises_the_threshold_and_the_verdict_follows(run, tmp_path):
    rows = answered(distinct(700), wrong_every=5)
    source = write_csv(tmp_path / "rows.csv", rows[:200] + unchecked(rows[200:]), HEADER)
    result = run(source, evaluate__target_accuracy=0.9, **MACHINE)
    assert result.automation.certified and result.takeover.threshold == result.automation.threshold
    answers = Predictor("toy").predict([text for text, _ in distinct(500, seed=1)])
    confident = np.mean([answer["confident"] for answer in answers])
    assert 0.9 < result.takeover.local_share < 1  # some texts are unfamiliar
    assert confident == pytest.approx(result.takeover.local_share, abs=0.04)

    takeover = run(source, evaluate__target_accuracy=0.999, **MACHINE).takeover
    assert takeover.local_share == 0 and takeover.combined_accuracy == takeover.machine_accuracy


@pytest.mark.slow
def test_from_agreement_to_accuracy_through_the_gate(run, cli, tmp_path):
    rows = answered(distinct(700), wrong_every=5)
    source = write_csv(tmp_path / "rows.csv", unchecked(rows[:500]), HEADER)
    first = run(source, **MACHINE)
    assert first.estimate.is_agreement and first.model.champion
    assert (first.takeover.rows, first.takeover.machine_accuracy) == (0, None)
    assert first.takeover.local_share < 0.15  # they disagree on a fifth of any rows
    assert "agreement with it, and not accuracy" in Path(first.model.report).read_text()

    strict = run(source, name="strict", evaluate__target_accuracy=0.5, **MACHINE)
    assert strict.takeover.local_share == 0 and "people's labels" in strict.about_automation

    # People overrule the machine, and that is no sign of a bad export.
    write_csv(source, unchecked(rows[:500]) + rows[500:], HEADER)
    second = run(source, **MACHINE)
    assert second.model.champion and second.takeover.machine_accuracy == pytest.approx(0.8)
    assert " on 200 rows" in second.gate.reason

    # Nor is it one that most of the machine's labels go, and the rest change.
    write_csv(source, unchecked(answered(distinct(150), wrong_every=2)) + rows[500:], HEADER)
    assert run(source, **MACHINE).gate.verdict != "held"

    write_csv(source, unchecked(rows), HEADER)
    lost = run(source, **MACHINE)
    assert lost.gate.verdict == "held" and "only a machine's labels measure it" in lost.gate.reason

    write_csv(source, unchecked(rows[:500]) + rows[500:], HEADER)
    scored = json.loads(
        cli("evaluate", "toy@2", source, "--set=data.machine_label=llm", "--json")[1]
    )
    assert scored["rows"] == 200


@pytest.mark.slow
def test_a_fine_tuned_model_has_too_few_rows_to_stand_in(run, tmp_path):
    rows = answered(distinct(200), wrong_every=5)
    source = write_csv(tmp_path / "rows.csv", rows[:100] + unchecked(rows[100:]), HEADER)
    result = run(source, evaluate__target_accuracy=0.5, **MACHINE | {"train__recipe": "adaptive"})
    assert result.takeover.rows == result.rows["validation"] + result.rows["test"]
    assert result.takeover.local_share == 0


@pytest.mark.slow
def test_picked_rows_count_as_disagreements_but_do_not_measure(run, tmp_path):
    rows = answered(distinct(600), wrong_every=5)
    source = write_csv(tmp_path / "rows.csv", rows[:100] + unchecked(rows[100:]), HEADER)
    disputed = [(row(text, DISPUTED), label) for text, label, said in rows[100:] if label != said]
    review = filled(tmp_path / "review.csv", disputed)
    takeover = run(source, data__corrections=review, **MACHINE).takeover
    assert (takeover.rows, takeover.machine_accuracy) == (100, 0.8)
    assert takeover.agreement == pytest.approx(0.8, abs=0.03)


@pytest.mark.slow
def test_levels_and_columns_in_the_summary_the_gate_and_evaluate(run, cli, toy, tmp_path):
    """The text tells the team, and only the channel tells the topic."""
    rng = random.Random(0)
    rows = []
    for text, team in distinct(500):
        channel = rng.choice(CHANNELS)
        rows.append((text, team, f"by {channel}", channel, rng.randint(1, 900)))
    header = ("text", "team", "topic", "channel", "amount")
    source = write_csv(tmp_path / "rows.csv", rows[:300], header)
    settings = RIDGE | {"data__levels": ["team", "topic"], "evaluate__target_accuracy": 0.9}

    plain = run(source, **settings)
    top, leaf = plain.levels
    assert (top.name, leaf.name) == ("team", "topic") and top.accuracy > 0.95 > 0.7 > leaf.accuracy
    assert plain.sure_paths.coverage > 0.8 and plain.automation.coverage == 0
    assert Predictor("toy").predict(rows[-1][0])[0]["confident_label"] == rows[-1][1]
    assert "sure path ends here" in Path(plain.model.report).read_text()

    write_csv(source, rows[:400], header)
    flags = ["--name=toy", f"--model={toy}", "--effort=quick", "--text=text"]
    flags += ["--level=team", "--level=topic", "--column=channel", "--column=amount"]
    status, summary, _ = cli("run", source, *flags)
    assert status == 0 and "\nPromoted: " in summary and "at 'team'" in summary
    assert "uses 'channel'" in summary and "must be given 'channel'" in summary

    # One text with two channels is two rows.
    twice = [(text, team, f"by {way}", way, 5) for text, team, *_ in rows[400:] for way in CHANNELS]
    other = write_csv(tmp_path / "other.csv", twice, header)
    scored = json.loads(cli("evaluate", "toy", other, "--json")[1])
    assert scored["estimate"]["rows"] == 200 and scored["levels"][1]["accuracy"] > 0.8

    # The champion gets its columns if the rows have them, and else must not lose by that alone.
    write_csv(source, rows, header)
    blind = run(source, gate__on_inconclusive="promote", data__columns=["amount"], **settings)
    assert blind.gate.verdict == "held" and "the champion uses 'channel'" in blind.gate.reason
    fair = run(source, data__columns=["channel"], **settings)
    assert [(one.name, one.kind, one.used) for one in fair.columns] == [
        ("channel", "category", True)
    ]
    assert (
        fair.gate.verdict != "held"
        and float(re.search(r"version 2's (\S+)", fair.gate.reason)[1]) > 0.8
    )
