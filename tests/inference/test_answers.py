"""What goes with an answer: why it was given, whether the text was read, and the counts."""

import csv
import json
import random
import subprocess
import sys

import openpyxl
import pyarrow.parquet as pq
import pytest

from finetide.inference import Predictor
from finetide.inference.serving.follower import Follower
from support.toys import FILLER, TOPICS, messages, save_toy_classifier, sentence, write_csv


def tagged(count, seed=0):
    rng = random.Random(seed)
    topics = (rng.sample([*TOPICS], rng.randint(1, 2)) for _ in range(count))
    return [(sentence(rng, *some), "|".join(some)) for some in topics]


def test_a_ridge_from_file_to_workbook_and_counts(run, cli, registry, tmp_path):
    rows = tagged(120)
    run(write_csv(tmp_path / "rows.csv", rows), train__recipe="ridge")
    long = f"{' '.join(FILLER)} vote {' '.join(f'{word}s' for word in FILLER)} storm"
    both, narrowed = Predictor("toy").predict(["ba Cash be prize vote, storm", long], explain=True)
    assert both["labels"] == ["news", "spam"]
    assert {(word["text"], word["label"]) for word in both["words"][:4]} == {
        *(("Cash", "spam"), ("prize", "spam"), ("vote", "news"), ("storm", "news"))
    }
    assert len(narrowed["words"]) == 5
    text, labels = rows[1]
    [known] = json.loads(cli("predict", "toy", text, "--explain", "--json")[1])
    assert known["similar"][0] == {"text": text, "label": sorted(labels.split("|"))}
    assert f"like '{text}', labelled" in cli("predict", "toy", text, "--explain")[1]
    assert Follower(registry, "toy").served.labelled is None
    assert Follower(registry, "toy", quote_rows=True).served.labelled

    new = [
        (text, f"{13 + n % 9}/0{1 + n % 2}/2024 10:00", "=<b>A</b>", labels)
        for n, (text, labels) in enumerate([*tagged(200, seed=1), (" ", "")])
    ]
    path = write_csv(tmp_path / "new.csv", new, ["text", "When", "ward", "truth"])
    for name in ("out.xlsx", "out.parquet"):
        assert not cli("predict", "toy", "--input", path, "--explain", "--output", tmp_path / name)[
            0
        ]
    header, *lines = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    written = pq.read_table(tmp_path / "out.parquet").to_pylist()
    for line, row in zip(lines, written, strict=True):
        cells = dict(zip(header, line, strict=True))
        assert [n for n in sorted(TOPICS) if cells[f"predicted_has.{n}"]] == (
            row["predicted_labels"] or []
        )
        assert bool(cells["predicted_words"]) != cells["predicted_empty"] == (row["text"] == " ")

    count = ["count", "toy", "--input", path, "--by=when", "--by=ward"]
    found = json.loads(cli(*count, "--json", "--output", tmp_path / "counts.csv")[1])
    assert (found["empty_rows"], found["uncountable"], len(found["counts"])) == (1, [], 6)
    assert found["measured_rows"] > 100  # far more than were held out
    for cell in found["counts"]:
        month = f"/{cell['group']['when'].removeprefix('2024-')}/"
        true = sum(month in when and cell["label"] in labels for _, when, _, labels in new)
        assert cell["rows"] == 100 and cell["low"] <= true <= cell["high"] < cell["low"] + 15
    with (tmp_path / "counts.csv").open(encoding="utf-8-sig") as file:
        assert [row["ward"] for row in csv.DictReader(file)] == ["(all)"] * 3 + ["'=<b>A</b>"] * 6
    assert "90% range" in cli(*count, "--output", tmp_path / "counts.html")[1]
    assert "<figcaption>=&lt;b&gt;A" in (tmp_path / "counts.html").read_text()
    assert cli(*count[:4], "--output", tmp_path / "counts.xlsx")[0] == 0
    assert openpyxl.load_workbook(tmp_path / "counts.xlsx").active.max_row == 4
    assert "Did you mean 'ward'?" in cli(*count, "--by=wards")[2]

    version = registry.get("toy")
    sample = registry.sample(version)
    plain = sample.drop_columns(["scores", "features"])  # as some stored versions have it
    registry.store_texts(version, "sample.arrow", plain, share=False)
    held_out = sum(use != "train" for use in sample["use"].to_pylist())
    assert json.loads(cli(*count, "--json")[1])["measured_rows"] == held_out
    assert Predictor("toy").predict(text, explain=True)[0]["similar"][0]["text"] == text


@pytest.mark.slow
def test_a_ridge_explains_its_mistakes_and_needs_no_torch(run, registry, tmp_path):
    rows = [*messages(150), ("ba cash be prize bi winner", "ham")]
    run(write_csv(tmp_path / "rows.csv", rows), train__recipe="ridge")
    assert "<mark>cash</mark>" in registry.report(registry.get("toy")).read_text()
    check = "import sys, finetide.inference as i; i.Predictor('toy').predict('ba', explain=True);"
    subprocess.run([sys.executable, "-c", check + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.slow
def test_a_tuned_model_reads_beyond_the_length_that_it_was_trained_at(run, inbox):
    text = "ba " * 100 + "cash prize " * 20
    run(inbox, evaluate__target_accuracy=0.9)
    late, empty, short = Predictor("toy").predict([text, "", "ba cash be"], explain=True)
    assert late["cut_tokens"] == 142 - 130 and late["words"][0]["text"] in ("cash", "prize")
    assert empty["empty"] and not empty["confident"] and "cut_tokens" not in short
    assert short["words"][0]["text"] == "cash" and short["similar"][0]["label"] == "spam"


def test_blank_lines_keep_their_place_and_cut_texts_are_counted(cli, tmp_path):
    model = save_toy_classifier(tmp_path / "model")
    path = tmp_path / "new.txt"
    path.write_text(f"cash\n\n \n{'ba ' * 200}\n{'ba ' * 100_000}\n")
    _, output, notices = cli("predict", model, "--input", path, "--json")
    marks = [(answer.get("empty"), answer.get("cut_tokens")) for answer in json.loads(output)]
    assert marks[:4] == [(None, None), (True, None), (True, None), (None, 202 - 130)]
    assert marks[4][1] == pytest.approx(100_002 - 130, rel=1e-3)
    assert "No text in 2 rows" in notices and "cut: 2 texts" in notices
    assert "72 tokens cut" in cli("predict", model, "--input", path)[1]
