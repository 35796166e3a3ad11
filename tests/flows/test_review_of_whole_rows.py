"""A review and a look at the traffic with a machine's answers, columns, paths and a database."""

import csv
import json
import random
import sqlite3
from contextlib import closing

import pytest

from finetide.data import review_format as c
from finetide.data.hashes import hash_row
from finetide.registry.rows import are_by_machine, used_as
from support.toys import TOPICS, messages, write_csv

WRONG = {"ham": "spam", "spam": "news", "news": "ham"}


def lines_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def send_back(path, lines, answer_to):
    filled = [line | {c.ANSWER: answer_to(line)} for line in lines]
    write_csv(path, [line.values() for line in filled], list(filled[0]))


@pytest.mark.slow
def test_a_machines_rows_are_disputed_or_drawn_blind(run, cli, prefect, registry, tmp_path):
    truth = dict(messages(400, list(TOPICS)))
    mistaken = set(random.Random(0).sample(list(truth), 80))
    said = {text: WRONG[label] if text in mistaken else label for text, label in truth.items()}
    source = write_csv(
        tmp_path / "rows.csv", [(text, "", said[text]) for text in truth], ["text", "label", "llm"]
    )
    settings = {"data__machine_label": "llm", "data__corrections": str(tmp_path / "reviews")}
    run(source, effort="quick", **settings)

    output = tmp_path / "reviews/first.csv"
    status, printed, _ = cli("review", "toy", "--output", output, "--rows=60")
    assert status == 0 and "0 labels to check, and 60 of 400" in printed
    lines = lines_of(output)
    drawn = [line for line in lines if line[c.REASON] == c.AT_RANDOM]
    disputed = [line for line in lines if line[c.REASON] == c.DISPUTED]
    assert len(drawn) == 30 and not any(set(line.values()) & set(TOPICS) for line in drawn)
    assert not any(line[c.PRESENT] for line in lines)
    assert len(disputed) > 15 and sum(line["text"] in mistaken for line in disputed) > 15
    for line in disputed:
        assert line["about: machine's answer"] == said[line["text"]] != line[c.SUGGESTION]

    send_back(output, lines, lambda line: truth[line["text"]])
    run(source, effort="quick", **settings)
    rows = registry.rows(registry.get("toy@2"))
    assert are_by_machine(rows).sum() == 340
    held_out = used_as(rows, "test")["hash"].to_pylist()
    assert held_out and set(held_out) <= {hash_row([line["text"]]) for line in drawn}

    # The first review's picks are in no later draw's way, so that each is a fair sample.
    found = json.loads(cli("review", "toy", "--output", tmp_path / "second.csv", "--json")[1])
    later = [row for row in found["next"] if row["reason"] == c.AT_RANDOM]
    picked = [line["text"] for line in lines if line not in drawn]
    last_drawn = max(hash_row([row["text"]]) for row in later)
    assert last_drawn < min(hash_row([text]) for text in picked)
    assert found["unlabelled_rows"] == 340 and not any("machine_label" in row for row in later)
    assert {row["text"] for row in found["suspects"]} <= {line["text"] for line in lines}


@pytest.mark.slow
def test_columns_and_paths_from_a_database(run, cli, prefect, registry, tmp_path):
    def both_desks(count, seed):
        return [(text, desk, kind) for text, kind in messages(count, seed=seed) for desk in "ab"]

    done = [(*row, f"desk {row[1]}") for row in both_desks(150, seed=0)]
    done[0] = (*done[0][:3], "desk b")
    new = {(text, desk): f"{kind}>desk {desk}" for text, desk, kind in both_desks(60, seed=1)}
    database = tmp_path / "desk.db"
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE done (text, desk, kind, team)")
        connection.executemany("INSERT INTO done VALUES (?, ?, ?, ?)", done)
        connection.execute("CREATE TABLE new (text, desk, note)")
        connection.executemany("INSERT INTO new VALUES (?, ?, 'urgent')", new)
    settings = {"data__table": "done", "data__columns": ["desk"], "data__levels": ["kind", "team"]}
    settings |= {
        "data__corrections": str(tmp_path / "reviews"),
        "data__accept": ["leaking_columns"],
    }
    run(database, effort="quick", **settings)

    output = tmp_path / "reviews/review.csv"
    assert cli("review", "toy", "--table=new", "--rows=120", "--output", output)[0] == 0
    suspect, *lines = lines_of(output)
    assert (suspect["text"], suspect["about: desk"]) == done[0][:2]
    assert suspect[c.SUGGESTION] == f"{done[0][2]} > desk a"
    lines = [line for line in lines if line[c.REASON] != c.SUSPECT]
    assert {(line["text"], line["about: desk"]) for line in lines} == new.keys()
    assert {line["about: note"] for line in lines} == {"urgent"}
    assert all(line[c.SUGGESTION][-1:] in ("", line["about: desk"]) for line in lines)

    first_desk = [line for line in lines if line["about: desk"] == "a"]
    send_back(output, first_desk, lambda line: new[line["text"], "a"])
    run(database, effort="quick", **settings)
    assert len(registry.rows(registry.get("toy@2"))) == 360
    arguments = ["toy", "--table=new", "--output", tmp_path / "r.xlsx", "--json"]
    left = json.loads(cli("review", *arguments)[1])["next"]
    assert len(left) == 60 and all(row["columns"] == {"desk": "b"} for row in left)

    drift = json.loads(cli("monitor", "toy", "--query=SELECT * FROM new", "--json")[1])
    assert drift["rows"] == 120 and "classes" in drift["signals"]
    status, _, message = cli("monitor", "toy", "--query=SELECT text FROM new")
    assert status == 2 and "no column 'desk'" in message
