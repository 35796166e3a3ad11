import html
import json
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest

from finetide.errors import UserError
from finetide.inference import Predictor
from finetide.registry.changes import is_update
from finetide.steps import gate as gate_step
from support.servers import browser_page, prefect_auth, until
from support.toys import TOPICS, messages, write_csv


def events(prefect_url, name):
    query = {
        "filter": {"event": {"prefix": ["finetide."]}, "resource": {"id": [name]}, "order": "ASC"}
    }
    reply = httpx.post(f"{prefect_url}/events/filter", json=query, auth=prefect_auth())
    return [event["event"] for event in reply.json()["events"]]


@pytest.mark.slow
def test_the_champions_life(run, cli, inbox, prefect_url, tmp_path):
    first = run(inbox, name="life")
    assert first.model.champion and "no champion to compare with" in first.gate.reason
    assert "champion already" in run(inbox, name="life", gate__margin=0.2).gate.reason
    assert first.gate.reason in cli("models", "list", "--json")[1]
    poor = run(inbox, name="life", train__learning_rate=1e-9)
    assert (poor.gate.verdict, poor.model.champion, poor.gate.champion_version) == (
        "worse",
        False,
        1,
    )

    wider = write_csv(tmp_path / "wider.csv", messages(400) + messages(200, ["news"], seed=1))
    third = run(wider, name="life")
    assert third.model.champion and "1 new class (news)" in third.gate.reason
    assert cli("models", "rollback", "life")[1] == "life@1 is the champion.\n"
    for settings in ({}, {"gate__margin": 0.5}):
        assert run(wider, name="life", **settings).gate.champion_version == 1

    cli("models", "promote", "life", 2)
    listed = json.loads(cli("models", "list", "life", "--json")[1])
    assert [(v["version"], v["aliases"]) for v in listed] == [(1, []), (2, ["champion"]), (3, [])]
    assert cli("run", inbox, "--name=life", "--set=metric=pearson")[0] == 2
    told = ["promoted", "refused", "promoted", "rolled-back", "refused", "refused", "promoted"]
    expected = [*(f"finetide.model.{what}" for what in told), "finetide.run.failed"]
    assert until(lambda: len(found := events(prefect_url, "life")) >= 8 and found) == expected


def test_a_decision_is_announced_once_however_the_gate_is_retried(run, prefect, inbox, monkeypatch):
    monkeypatch.setattr("finetide.tasks.context.DIRECT_DELAYS", [0.01])
    told, faults, staleness = [], [], gate_step.staleness

    def fail_once_it_is_decided(*arguments):
        if faults:
            raise faults.pop()
        return staleness(*arguments)

    monkeypatch.setattr(gate_step, "staleness", fail_once_it_is_decided)
    monkeypatch.setattr("finetide.tasks.events.emit", lambda event, *_, **__: told.append(event))
    for _ in ("a first run", "a cached run"):
        faults.append(ConnectionError("a passing fault"))
        run(inbox)
        assert not faults and told == ["finetide.model.promoted"]


@pytest.mark.slow
def test_a_version_promoted_before_it_was_judged_gets_its_report(run, cli, inbox, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError):
        patch.setattr(gate_step, "standing_decision", Mock(side_effect=UserError("Stopped.")))
        run(inbox, train__learning_rate=1e-9)
    cli("models", "promote", "toy", 1)
    result = run(inbox, train__learning_rate=1e-9)
    assert result.model.champion and result.gate.reason == "Version 1 is the champion already."
    assert result.gate.reason in Path(result.model.report).read_text()


@pytest.mark.slow
def test_rows_that_the_champion_trained_on_do_not_count(run, tmp_path):
    old, fresh = messages(300), messages(30, seed=5)
    for folder, train, test in (("a", old, fresh), ("b", messages(300, seed=6), fresh + old[:50])):
        write_csv(tmp_path / folder / "train.csv", train)
        write_csv(tmp_path / folder / "validation.csv", messages(30, seed=7))
        write_csv(tmp_path / folder / "test.csv", test)
    run(tmp_path / "a")
    result = run(tmp_path / "b")
    assert result.rows["test"] == 80 and "on 30 rows" in result.gate.reason


def test_a_threshold_makes_a_version_that_the_gate_and_predict_apply(run, inbox):
    run(inbox)
    strict = run(inbox, evaluate__threshold=1, data__positive_label="spam")
    assert (strict.steps["train"], strict.model.version, strict.gate.verdict) == (
        "cached",
        2,
        "worse",
    )
    assert [Predictor(f"toy@{n}").predict("cash prize")[0]["label"] for n in (1, 2)] == [
        "spam",
        "ham",
    ]


@pytest.mark.slow
def test_the_report_shows_users_text_as_text_in_a_browser(run, tmp_path):
    label, trap = (
        "<i>spam</i>_with_a_name_that_goes_on_and_on_without_any_space_in_it",
        "<script>document.title='run'</script><img src=//example.invalid/x>",
    )
    rows = [
        (text, label if topic == "spam" else topic) for text, topic in messages(340, list(TOPICS))
    ]
    write_csv(tmp_path / "d/train.csv", rows[:300])
    write_csv(tmp_path / "d/test.csv", [*rows[300:], (f"{trap}{' cash prize' * 20}", "ham")])
    run(tmp_path / "d")
    result = run(tmp_path / "d", train__seed=1)
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := f"file://{result.model.report}")
        page.eval_on_selector_all("details", "all => all.forEach((one) => one.open = true)")
        text = page.inner_text("body")
        assert page.locator("script, i").count() == 0 and requests == [address]
        assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [1, 1]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator(".mistakes .text").first.bounding_box()["width"] > 300
    for part in (
        result.gate.reason,
        trap,
        label,
        "Confusion matrix",
        "TF-IDF",
        "It gets ",
        "rows that it was not trained on",
        "test.csv, line 42",
        "Version 1, which was in use at the time",
        "moved since version 1",
    ):
        assert part in text


@pytest.mark.slow
def test_a_name_stays_current_through_a_third_class_a_rename_and_bad_exports(
    run, cli, inbox, prefect_url, registry, caplog
):
    def week(rows, **names):
        renamed = [(text, names.get(label, label)) for text, label in rows]
        written = {"data__task": "binary", "evaluate__threshold": 0.5}  # in its first week
        return run(write_csv(inbox, renamed), name="weeks", train__epochs=5, **written)

    rows = messages(300)
    week(rows)
    rows += messages(200, ["news"], seed=1)
    assert week(rows).model.champion and "this run goes without a setting" in caplog.text
    renamed = week(rows, spam="junk")
    assert renamed.model.champion and "read with 'spam' as 'junk'" in renamed.gate.reason

    rows = [(text, label.replace("spam", "junk")) for text, label in rows]
    for export, names, doubt in (
        (rows[:300], {}, "1 of the champion's 3 classes have gone"),
        (rows, {"ham": "news", "news": "ham"}, "most of the old rows of 'ham', 'news'"),
        (rows[::2], {}, "there are 250 rows"),
    ):
        result = week(export, **names)
        assert (result.gate.verdict, result.gate.champion_version) == ("held", 3)
        assert doubt in result.gate.reason
        assert f"`finetide models promote weeks {result.model.version}`" in result.gate.reason
        assert bool(result.gate.stale) == (result.model.version == 6)
    assert week(rows[::2]).gate.reason.startswith("Nothing has changed since it was judged. On 20")
    told = until(
        lambda: "finetide.model.stale" in (found := events(prefect_url, "weeks")) and found
    )
    assert told.count("finetide.model.stale") == 1

    entry = registry.client.get_model_version("weeks", "6")
    assert "Held for a person" in entry.description
    assert registry.client.get_run(entry.run_id).info.run_name == "weeks@6"


@pytest.mark.slow
def test_going_back_to_earlier_data_is_judged_anew_and_both_judgements_stay(run, inbox):
    rows = messages(300)
    first = run(write_csv(inbox, rows))
    assert run(write_csv(inbox, rows + messages(500, seed=1))).model.champion
    back = run(write_csv(inbox, rows))
    assert (back.model.version, back.gate.verdict, back.gate.champion_version) == (1, "held", 2)
    page = html.unescape(Path(back.model.report).read_text())
    assert "Promoted" not in back.gate.reason and page.count(" UTC.</b>") == 2
    assert page.index(back.gate.reason) < page.index(first.gate.reason)
    assert "This version is not in use." in page

    opening = page.split("<dl>")[1].split("</dl>")[0]
    assert "90% certainty" in opening
    assert "evaluate." not in opening and "go to a person" not in opening


@pytest.mark.slow
def test_a_champion_that_has_seen_under_half_of_the_rows_is_called_stale(run, inbox):
    run(inbox)
    write_csv(inbox, messages(400) + messages(600, seed=1))
    poor = run(inbox, train__learning_rate=1e-9, train__epochs=1)
    assert "made with only 40% of today's rows" in poor.gate.stale
    assert "It loses clearly to TF-IDF" in poor.gate.reason


@pytest.mark.slow
def test_only_the_same_recipe_on_other_data_is_an_update(run, inbox, registry):
    run(inbox, train__epochs=1)
    run(write_csv(inbox, messages(440)), train__epochs=1)
    run(inbox, train__epochs=1, train__seed=1)
    run(inbox, train__epochs=1, evaluate__threshold=0.4)
    first, *later = map(registry.record, registry.versions("toy"))
    assert [is_update(record, first) for record in later] == [True, False, False]
    assert first.config["gate"]["on_inconclusive"] == "auto"
