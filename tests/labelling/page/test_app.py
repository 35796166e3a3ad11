import errno
import html
import json
import random
from collections import Counter

import pytest

from finetide.config import load_config
from finetide.data import review_format as c
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.spec import SPLITS
from support.page import DESCRIBED, ROWS, TRUTH, Page
from support.toys import TOPICS, messages, sentence, write_csv


@pytest.fixture
def texts(tmp_path):
    rows = [(text, "web") for text, _ in ROWS]
    return write_csv(tmp_path / "texts.csv", rows, ["body", "channel"])


def test_from_no_labels_to_rows_that_a_run_takes(texts, toy, validated):
    before = texts.read_bytes()
    page = Page(texts, toy)
    seen = []
    assert page.post("next", tab="one")["waiting"]
    first = page.catch_up().next()
    assert first["suggested"] == [TRUTH[first["texts"][0]]]
    assert first["context"] == {"channel": "web"} and page.next() == first
    for number in range(60):
        row = page.next()
        seen.append(row)
        page.give([(row["texts"][0], TRUTH[row["texts"][0]])], row["reason"])
        if number % 15 == 14:
            page.catch_up()
    at_random = [row for row in seen if row["reason"] == c.AT_RANDOM]
    assert not any(row["suggested"] or row["likely"] for row in at_random)
    state = page.get("state")
    assert 12 <= len(at_random) == state["estimate"]["rows"] < 25 and state["labelled"] == 60
    assert 0.4 < state["estimate"]["low"] < state["estimate"]["value"] and not state["curve"]

    saved = json.loads(page.path.read_text().splitlines()[0])
    assert saved[c.BY] == "first" and saved[c.TIME] > "2020" and texts.read_bytes() == before
    found = validated(page.path)
    assert dict(zip(found.texts, found.labels, strict=True)).items() <= TRUTH.items()
    held_out = {text for text, split in found.splits.items() if split != "train"}
    assert held_out == {row["texts"][0] for row in at_random}
    picked = Dataset(found.ref, found.folder, None).context(*SPLITS)["picked"].to_pylist()
    assert sum(picked) == 60 - len(at_random)

    again = Page(texts, toy, classes={})
    assert again.sizes() == page.sizes() and again.read_before == len(ROWS)
    assert again.project.classes == DESCRIBED


def test_a_run_encodes_no_text_that_the_page_has_read(
    texts, toy_catalog, texts_read, cli, registry
):
    page = Page(texts, "auto", classes=dict.fromkeys(TOPICS, "")).catch_up()
    page.give(ROWS[:100], insist=True)
    assert len(texts_read) >= 2 * len(ROWS)  # by each of the two encoders

    texts_read.clear()
    status, _, notices = cli("run", page.project.config_file, "--effort=quick")
    assert status == 0, notices
    assert not texts_read


def test_answers_that_all_came_at_random_can_be_trained_on(texts, toy, validated):
    page = Page(texts, toy)
    page.give(ROWS[:100], insist=True)
    assert Counter(validated(page.path).splits.values())["train"] > 60


def test_long_texts_are_read_soon_after_they_are_labelled(tmp_path, toy):
    rows = [(" ".join([text] * 50), label) for text, label in ROWS]
    page = Page(write_csv(tmp_path / "long.csv", [row[:1] for row in rows], ["text"]), toy)
    page.learner.read_some()
    page.learner.learn()
    page.give(rows[:12])
    page.learner.read_some()
    pool = page.learner.session.pool
    assert pool.is_read[list(page.learner.session.labels)].all() and not pool.is_read.all()


def test_a_class_with_no_rows_is_sought_and_the_last_rows_come(texts, toy):
    page = Page(texts, toy)
    page.give([row for row in ROWS[:40] if row[1] != "news"], c.FOUND)
    row = page.catch_up().next()
    assert (row["reason"], TRUTH[row["texts"][0]]) == (c.RARE, "news")
    page.give(ROWS[1:-1], c.FOUND, insist=True)
    page.give(ROWS[:1])
    last = page.catch_up().next()
    assert last["texts"] == [ROWS[-1][0]] and page.next(skip=last["id"]) is None
    page.give(ROWS[-1:])
    assert page.catch_up().get("state")["estimate"] is None  # two random rows measure nothing


def test_two_people_get_other_rows_and_do_not_overwrite_each_other(texts, toy):
    page = Page(texts, toy).catch_up()
    assert len({page.next(str(tab))["id"] for tab in range(30)}) == 30
    text = ROWS[0][0]
    page.give([(text, "ham")])
    assert "first has meanwhile" in page.give([(text, "spam")], status=409)["detail"]
    page.give([(text, "spam")], insist=True)
    assert page.sizes() == {"ham": 0, "spam": 1, "news": 0}
    page.give([(text, None)], was=["spam"])
    assert not any(page.sizes().values()) and not page.path.read_bytes()


def test_a_full_disk_is_told_and_loses_nothing(texts, toy, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    page = Page(texts, toy)
    page.give(ROWS[:3])
    before = page.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert "No space left" in page.give(ROWS[3:4], status=507)["detail"]
    assert page.path.read_bytes() == before and page.get("state")["labelled"] == 3
    assert Page(texts, toy).labelled() == dict(ROWS[:3])


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_any_text_and_several_labels_reach_a_run(suffix, toy, validated, tmp_path):
    awkward = ["=SUM(1) ba", "007", 'two\r\n"lines"', "a <b> é 日本\u2028😀"]
    rows = [(text, [label]) for text, label in ROWS[:20]]
    rows += zip(awkward, (["ham"], [], ["=news"], ["spam"]), strict=True)
    source = write_csv(tmp_path / "texts.csv", [row[:1] for row in rows], ["text"])
    path = tmp_path / f"answers{suffix}"
    classes = DESCRIBED | {"=news": ""}
    page = Page(source, toy, answers=path, is_multilabel=True, classes=classes)
    page.give(rows, c.FOUND)
    found = validated(path)
    assert dict(zip(found.texts, found.labels, strict=True)) == dict(rows)
    assert found.summary.rows["train"] < len(rows)
    assert suffix == ".jsonl" or "\n=" not in path.read_text()

    export = [(text, f"{label}|ham") for text, label in messages(30, seed=1)]
    export = write_csv(tmp_path / "export.csv", export, ["text", "labels"])
    found = validated(export, corrections=str(path), label_separator="|")
    assert dict(zip(found.texts, found.labels, strict=True)).items() > dict(rows).items()
    again = Page(source, toy, classes={})
    assert again.labelled() == page.labelled()
    assert again.catch_up().get("state")["multilabel"]


def test_search_by_words_and_by_meaning(texts, toy):
    page = Page(texts, toy).catch_up()
    found = page.post("search", query="PRIZE cash", count=1000)["rows"]
    wanted = {text for text in TRUTH if "prize" in text and "cash" in text}
    assert {row["texts"][0] for row in found} == wanted != set()
    text = found[0]["texts"][0]
    for asked in ({"by": "meaning", "query": text}, {"by": "row", "query": found[0]["id"]}):
        assert page.post("search", **asked)["rows"][0] == found[0]
    page.give([(text, "spam")])
    assert page.post("search", query="prize cash")["total"] == len(wanted) - 1
    assert page.post("search", among="answers", who="first", label="spam")["total"] == 1
    assert page.post("search", among="answers", who="second")["total"] == 0
    assert "not among these texts" in page.post("search", 422, by="row", query="no id")["detail"]


def test_texts_of_no_class_are_offered_as_groups(texts, toy):
    page = Page(texts, toy, classes={"ham": "", "spam": ""})
    page.give([row for row in ROWS[:70] if row[1] != "news"])
    [first, *_] = page.catch_up().get("groups")
    assert Counter(TRUTH[row["texts"][0]] for row in first["rows"]).most_common()[0][0] == "news"
    assert set(first["words"]) & set(TOPICS["news"])


def test_it_starts_from_labels_and_mends_renames_and_merges_them(toy, validated, tmp_path):
    wrong = next(text for text, label in ROWS if label == "ham")
    rows = list((dict(ROWS[:120]) | {wrong: "spam"} | dict.fromkeys([*TRUTH][120:], "")).items())
    page = Page(write_csv(tmp_path / "export.csv", rows), toy, classes={}).catch_up()
    state = page.get("state")
    assert state["estimate"]["rows"] == state["curve"]["rows"][-1] == 120
    [suspect] = page.get("suspects")
    assert (suspect["texts"], suspect["suggested"]) == ([wrong], ["ham"])
    assert len(suspect["neighbours"]) == 3 and suspect["id"] not in str(suspect["neighbours"])
    page.give([(wrong, "ham")], was=["spam"], suggestion=["ham"])
    page.give(ROWS[120:130], c.UNDECIDED)
    assert page.get("suspects") == [] and page.get("state")["measuring"] == 119
    assert page.as_run_reads_it(validated) == dict(ROWS[:130])

    assert "There is a class 'spam'" in page.post("classes", 409, name="spma")["detail"]
    assert page.post("classes", name=" SPAM")["name"] == "spam"
    page.post("classes", old="spam", name="junk", description="unwanted")
    page.post("classes", 409, old="junk", name="news")
    page.post("classes", old="junk", name="news", insist=True)
    assert page.post("classes", name="spam")["name"] == "news"
    page.post("classes/remove", 422, name="news")
    page.give([(ROWS[140][0], "junk")], status=422)
    merged = {text: label.replace("spam", "news") for text, label in ROWS[:130]}
    assert page.sizes() == Counter(merged.values())
    assert page.as_run_reads_it(validated) == merged
    assert Page(tmp_path / "export.csv", toy, classes=DESCRIBED).sizes() == page.sizes()


def test_answers_go_where_the_watcher_looks(texts, toy, tmp_path):
    from finetide.data.sources.finding import snapshot

    export = write_csv(tmp_path / "export.csv", messages(30, seed=1))
    own = load_config(export, {"name": "inbox", "data.corrections": str(tmp_path / "reviews")})
    before = snapshot(own.data)
    page = Page(texts, toy, own)
    page.give(ROWS[:1])
    assert snapshot(own.data).keys() - before.keys() == {str(tmp_path / "reviews/answers.jsonl")}
    again = Page(texts, toy, own)
    again.give([(ROWS[0][0], None)], insist=True)
    assert again.get("state")["labelled"] == 30


def test_pairs(toy, validated, tmp_path):
    rng = random.Random(0)
    rows = [(sentence(rng), text) for text, _ in ROWS[:40]]
    page = Page(write_csv(tmp_path / "pairs.csv", rows, ["premise", "hypothesis"]), toy).catch_up()
    for _ in range(12):
        row = page.next()
        page.post("answers", answers=[{"id": row["id"], "labels": [TRUTH[row["texts"][1]]]}])
    assert tuple(page.catch_up().next()["texts"]) in rows
    assert page.post("search", by="meaning", query="cash")["total"] == 28
    records = validated(page.path).records
    assert len({(row["sentence1"], row["sentence2"]) for row in records} & set(rows)) == 12


def test_who_gets_in(texts, toy):
    client = Page(texts, toy).client
    assert client.get("/").status_code == client.get("/main.js").status_code == 200
    for headers in ({"origin": "http://elsewhere.example"}, {"host": "elsewhere.example"}):
        assert client.post("/api/next", json={"tab": "a"}, headers=headers).status_code == 403
    del client.headers["authorization"]
    for path in ("/", "/api/state", "/api/suspects", "/?token=wrong"):
        assert client.get(path).status_code == 401
    assert client.post("/api/search", json={}).status_code == 401


def test_no_other_file_is_taken_for_the_answers(texts, toy, tmp_path, cli):
    with pytest.raises(UserError, match="did not write"):
        Page(texts, toy, answers=texts)
    page = Page(texts, toy, answers=tmp_path / "mine.jsonl")
    page.give(ROWS[:1])
    page.path.write_text(page.path.read_text().replace("{", "{{"))
    with pytest.raises(UserError, match="is left alone"):
        Page(texts, toy)
    status, _, message = cli("label", texts, "--host=0.0.0.0")
    assert status == 2 and "FINETIDE_SERVE_TOKEN" in message


def test_an_empty_csv_among_the_texts_is_not_the_answers_file(toy, tmp_path):
    folder = tmp_path / "inbox"
    folder.mkdir()
    write_csv(folder / "monday.csv", [row[:1] for row in ROWS], ["text"])
    (folder / "sunday.csv").touch()
    page = Page(folder, toy)
    page.give(ROWS[:2])
    assert page.labelled() == dict(ROWS[:2]) and not (folder / "sunday.csv").read_bytes()


def test_the_same_flags_bring_no_class_back(texts, toy):
    flags = DESCRIBED | {"other": "", "later": "some day"}
    page = Page(texts, toy, classes=flags)
    page.give(ROWS[:20])
    page.post("classes", old="spam", name="junk", description="unwanted")
    page.post("classes", old="news", name="ham", insist=True)
    page.post("classes", old="later", name="later", description="next week")
    page.post("classes/remove", name="other")
    classes = page.get("state")["classes"]
    assert [entry["name"] for entry in classes] == ["ham", "junk", "later"]
    assert Page(texts, toy, classes=flags).get("state")["classes"] == classes

    changed = Page(texts, toy, classes=flags | {"Spam": "", "news": "daily", "urgent": "now"})
    new = {"name": "urgent", "description": "now", "rows": 0}
    assert changed.get("state")["classes"] == [*classes, new]


def test_skips_outlast_a_restart(toy, tmp_path):
    source = write_csv(tmp_path / "texts.csv", [row[:1] for row in ROWS[:3]], ["text"])
    page = Page(source, toy).catch_up()
    skipped = page.next()["id"]
    page.next(skip=skipped)
    again = Page(source, toy).catch_up()
    rows = [again.next(tab) for tab in "abc"]
    assert rows[2] is None and skipped not in {rows[0]["id"], rows[1]["id"]}
    again.post("unskip")
    assert Page(source, toy).catch_up().post("next", tab="a")["skipped"] == 0


def test_rows_that_a_tab_goes_back_over_stay_its_own(toy, tmp_path):
    source = write_csv(tmp_path / "texts.csv", [row[:1] for row in ROWS[:3]], ["text"])
    page = Page(source, toy).catch_up()
    answered = []
    for _ in range(2):
        row = page.next()
        answered.append(row)
        page.give([(row["texts"][0], "ham")])
    last = page.next()
    for row in reversed(answered):
        page.give([(row["texts"][0], None)], was=["ham"])
        assert page.next("other") is None
        assert page.next(back=row["id"]) == row
    for row in (*answered, last):
        assert page.next() == row
        page.give([(row["texts"][0], "spam")])


def test_html_is_shown_and_learned_as_its_visible_text(toy, validated, tmp_path):
    quoting = "use <b>bold</b>, it said"
    truth = dict(ROWS[:30]) | {quoting: "ham"}
    rows = [(f'<div class="mail"><p>{html.escape(text)}</p></div>', "web") for text in truth]
    rows.append(("<p><br></p>", "web"))
    source = write_csv(tmp_path / "mail.csv", rows, ["body", "channel"])
    page = Page(source, toy).catch_up()
    found = page.post("search")["rows"]
    assert {row["texts"][0] for row in found} == set(truth)
    assert all(row["context"] == {"channel": "web"} for row in found)
    assert page.post("search", query="div")["total"] == 0
    page.post("answers", answers=[{"id": r["id"], "labels": [truth[r["texts"][0]]]} for r in found])
    assert Page(source, toy).labelled() == page.as_run_reads_it(validated) == truth
