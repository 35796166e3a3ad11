import json
import shutil

import pytest

from finetide.config.data import DataConfig
from finetide.data.batch.request_log import RequestLog
from finetide.flows import monitor
from finetide.labelling import drift
from finetide.steps.context import Context
from support.cluster import Api
from support.servers import prefect_auth, until
from support.toys import messages, write_csv


@pytest.mark.slow
def test_monitor(run, cli, prefect_url, home, tmp_path):
    run(write_csv(tmp_path / "inbox.csv", messages(800)), name="watched")
    shutil.rmtree(home / "store")
    (tmp_path / "inbox.csv").unlink()

    def look(source):
        return json.loads(cli("monitor", "watched", "--input", source, "--json")[1])

    usual = write_csv(tmp_path / "usual.csv", messages(300, seed=1))
    texts = [text for text, _ in messages(240, seed=2) + messages(60, ["news"])]
    RequestLog(tmp_path / "log").add(1, [texts], [{"label": "ham"}] * len(texts))
    with (tmp_path / "log/requests.jsonl").open("a") as file:
        file.write('{"time": "half a li')

    calm, moved = look(usual), look(tmp_path / "log")
    assert (calm["rows"], calm["drifted"], moved["rows"], moved["drifted"]) == (300, 0, 300, 1)
    assert calm["unfamiliar_share"] < 0.1 < moved["unfamiliar_share"]
    assert set(moved["groups"][0]["examples"]) < set(texts[240:])
    few = look(write_csv(tmp_path / "few.csv", messages(20, ["news"]) * 9))
    assert not few["drifted"] and "too few rows" in few["reason"]
    spam = look(write_csv(tmp_path / "spam.csv", messages(200, ["spam"])))
    assert "the answers have shifted, with 'spam' at" in spam["reason"]

    look(usual)
    assert "The texts have drifted" in cli("monitor", "watched", "--input", tmp_path / "log")[1]
    api, wanted = (
        Api(prefect_url.removesuffix("/api"), prefect_auth()),
        {"name": ["finetide.drift.detected"]},
    )
    query = {"event": wanted, "resource": {"id": ["watched"]}}
    events = until(
        lambda: len(e := api.post("events/filter", filter=query)["events"]) > 1 and e, 30
    )
    assert [event["payload"]["reason"] for event in events] == [moved["reason"]] * 2
    shown = api.post("artifacts/latest/filter", artifacts={"key": {"any_": ["watched-drift"]}})
    assert "data.share_texts" in shown[0]["data"]
    assert not [text for text in texts if text in shown[0]["data"]]


@pytest.mark.parametrize(("recipe", "are_compared"), [("ridge", True), ("adaptive", False)])
def test_features_are_compared_only_if_no_label_has_shaped_them(
    recipe, are_compared, run, registry, tmp_path, monkeypatch
):
    run(write_csv(tmp_path / "rows.csv", messages(120)), train__recipe=recipe)
    features_compared = []
    build = drift._NeighbourGraph.build

    def noting(words, features, is_recent):
        features_compared.append(features is not None)
        return build(words, features, is_recent)

    monkeypatch.setattr(drift._NeighbourGraph, "build", noting)
    monkeypatch.setattr(monitor.artifacts, "drift", lambda *_: None)  # it needs a Prefect server
    recent = DataConfig(source=str(write_csv(tmp_path / "recent.csv", messages(100, seed=1))))
    monitor.look(Context(), registry.get("toy"), recent, announce=False, device="cpu")
    assert features_compared == [are_compared]
