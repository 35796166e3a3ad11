import json
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

from finetide.data.hashes import hash_row, ordered_hash
from finetide.data.review_format import id_of
from finetide.flows import deployed
from finetide.registry.rows import labelled_hashes, used_as
from support.labelling import fill_in
from support.toys import TOPICS, messages, sentence, write_csv
from support.trainings import NO_REVISION

OTHER = {"ham": "spam", "spam": "ham"}


def with_flips(rows, count):
    return [(text, OTHER[label]) for text, label in rows[:count]] + rows[count:]


@pytest.mark.slow
def test_review(run, cli, tmp_path, prefect):
    rows, pool = messages(600), messages(200, seed=1)
    source = write_csv(tmp_path / "inbox.csv", with_flips(rows, 6) + [(t, "") for t, _ in pool])
    report = Path(run(source, data__unlabelled="skip").model.report)
    arguments = ["review", "toy", "--output", tmp_path / "review.csv", "--json", "--rows=20"]
    found = json.loads(cli(*arguments, "--effort=thorough")[1])
    assert len(found["suspects"]) == len(found["next"]) == 20
    assert sorted(
        (r["line"], r["text"], r["suggested"], r["file"]) for r in found["suspects"][:6]
    ) == [(line, text, label, "inbox.csv") for line, (text, label) in enumerate(rows[:6], 2)]
    assert {row["text"] for row in found["next"]} < {text for text, _ in pool}
    assert "Going from 300 to 600 labelled rows" in report.read_text()

    fresh = [(text, "web") for text, _ in rows + messages(5, ["news"])]
    other = write_csv(tmp_path / "new.csv", fresh, ["body", "channel"])
    found = json.loads(cli(*arguments, "--unlabelled", other)[1])
    assert found["unlabelled_rows"] == len(found["next"]) == 5
    header, *lines = (tmp_path / "review.csv").read_text().splitlines()
    assert ",about: channel," in header and all(",web," in line for line in lines[-5:])


def test_a_review_after_a_ridge_encodes_no_text_that_training_read(
    run, cli, prefect, toy_catalog, texts_read, tmp_path, caplog
):
    source = write_csv(tmp_path / "rows.csv", messages(120))
    result = run(source, model__checkpoint="auto", effort="quick")
    new = write_csv(tmp_path / "new.csv", [row[:1] for row in messages(7, seed=1)], ["text"])

    assert "Training " in caplog.text
    caplog.clear()
    texts_read.clear()
    arguments = ["toy", "--unlabelled", new, "--output", tmp_path / "review.csv", "--json"]
    assert len(json.loads(cli("review", *arguments, NO_REVISION)[1])["next"]) == 7
    # The test rows went through the saved model, which stores no vectors.
    assert len(texts_read) == 2 * (7 + result.rows["test"])  # by each of the two encoders
    assert "Training " not in caplog.text


def test_pairs_that_share_a_passage_from_behind_a_token(run, cli, server, tmp_path, home, prefect):
    passages = [" ".join(text for text, _ in messages(20, seed=seed)) for seed in range(3)]
    rows = [(text, passages[at % 3], label) for at, (text, label) in enumerate(messages(130))]
    header = ["question", "sentence", "label"]
    export = write_csv(tmp_path / "rows.csv", rows[:100], header).read_bytes()
    server.pages["/rows.csv"] = lambda ask: ask.answer(
        export, 200 if "=hunter2" in ask.path else 401
    )
    run(f"{server.url}/rows.csv?token=hunter2", effort="quick")

    fresh = [row[:2] for row in rows[100:]] + [rows[0][1::-1]]  # and a labelled pair, reversed
    new = write_csv(tmp_path / "new.csv", [*fresh, fresh[0], rows[1][:2], ("b", " ")], header[:2])
    arguments = ["review", "toy", "--unlabelled", new, "--output", tmp_path / "r.csv", "--json"]
    _, output, notices = cli(*arguments)
    assert {(r["text"], r["text_pair"]): r["id"] for r in json.loads(output)["next"]} == {
        pair: id_of(ordered_hash(pair)) for pair in fresh
    }
    assert "the last run's copy is used" in notices
    assert not any(b"hunter2" in file.read_bytes() for file in home.rglob("*") if file.is_file())

    shutil.rmtree(home / "store/download")
    status, _, message = cli(*arguments)
    assert status == 2 and "--set data.source=URL" in message


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "regression", "pairs"])
def test_other_tasks(task, run, cli, tmp_path):
    rng = random.Random(0)
    topics = [rng.sample([*TOPICS], 2) for _ in range(500)]
    header, rows = {
        "multilabel": (["text", "labels"], [(sentence(rng, *t), "|".join(t)) for t in topics]),
        "regression": (["text", "label"], [(t, len(t) / 7) for t, _ in messages(500)]),
        "pairs": (["premise", "hypothesis", "label"], [(sentence(rng), *r) for r in messages(500)]),
    }[task]
    separator = "|" if task == "multilabel" else None
    run(write_csv(tmp_path / "rows.csv", rows[:300], header), data__label_separator=separator)
    new = write_csv(tmp_path / "new.csv", [row[:-1] for row in rows[300:]], header[:-1])
    for suffix in ("xlsx", "json"):
        output = tmp_path / f"review.{suffix}"
        arguments = ["toy", "--unlabelled", new, "--output", output, "--rows=10", "--json"]
        found = json.loads(cli("review", *arguments)[1])
        for row in (found["suspects"][0], found["next"][9]):
            assert isinstance(
                row["suggested"], {"multilabel": list, "regression": float}.get(task, str)
            )
            assert ("text_pair" in row) == (task == "pairs")
    assert json.loads(cli("monitor", "toy", "--input", new, "--json")[1])["drifted"] is False


@pytest.mark.slow
def test_a_drift_leads_to_a_review_whose_answers_go_into_the_next_version(
    run, cli, prefect, registry, tmp_path
):
    rows, news = messages(500), messages(100, ["news"])
    export = write_csv(tmp_path / "export.csv", with_flips(rows, 5))
    before, truth = export.read_bytes(), dict(rows + news + messages(200, seed=1))
    traffic = write_csv(tmp_path / "traffic.csv", [[text] for text in list(truth)[500:]], ["text"])
    settings = {"data__corrections": str(tmp_path / "reviews"), "monitor__source": str(traffic)}
    run(export, **settings)
    state = run(export, partial(deployed.monitor, return_state=True), **settings)
    assert state.name == "Drifted"

    output = tmp_path / "reviews/review.xlsx"
    assert cli("review", "toy", "--unlabelled", traffic, "--rows=40", "--output", output)[0] == 0
    reasons = fill_in(output, truth)
    run(export, **settings)

    used = registry.rows(version := registry.get("toy@2"))
    meant = [*rows, *((text, truth[text]) for text in reasons.keys() - dict(rows))]
    assert sorted(labelled_hashes(used)) == sorted((hash_row([t]), label) for t, label in meant)
    trained = set(used_as(used, "train")["hash"].to_pylist())
    for text in reasons.keys() - dict(rows):
        assert (hash_row([text]) in trained) == (reasons[text] != "chosen at random")
    assert "news" in registry.record(version).spec.labels and export.read_bytes() == before
