import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from finetide.inference import Predictor
from finetide.inference.predicting import predict
from finetide.inference.serving import follower as following
from finetide.registry import champion
from finetide.registry.versions import Registry
from finetide.system.processes import running
from support.servers import FINETIDE, browser_page, free_port, until
from support.toys import save_toy_classifier
from support.trainings import ridge_folder


@pytest.fixture
def versions(registry, cli, tmp_path):
    """Two, of which the first is the champion. Their answers show which one gave them."""
    for number in (1, 2):
        labels = [f"<b>ham {number}</b>", f"<b>spam {number}</b>"]
        cli("models", "import", save_toy_classifier(tmp_path / str(number), labels), "--name=toy")
    return registry.versions("toy")


def test_the_old_version_answers_while_the_new_cannot_be_had(versions, registry, monkeypatch):
    monkeypatch.setattr(following, "RETRY_SECONDS", 0)
    follower = following.Follower(registry, "toy")
    pinned = following.Follower(registry, "toy@1")

    def after_a_look(looking=follower):
        looking.look()
        [answer] = predict(looking.served.classifier, [["cash"]])
        assert str(looking.served.version) in answer["label"]
        return looking.served.version, looking.problem

    weights = registry.model_folder(versions[1]) / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    champion.promote(registry, "toy", "2")
    assert after_a_look() == (1, "Version 2 cannot be loaded")
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "model", lambda *_: 1 / 0)
        assert after_a_look() == (1, "The registry does not answer")
    weights.write_bytes(whole)
    assert (after_a_look(), after_a_look(pinned)) == ((2, None), (1, None))


@pytest.mark.slow
def test_a_server_follows_the_champion_under_load(versions, registry, home, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    done = threading.Event()
    expected = {
        v.version: Predictor(registry.model_folder(v)).predict("cash prize")[0]["scores"]
        for v in versions
    }

    def health():
        return httpx.get(f"{url}/health").json()

    def ask():
        seen = []
        with httpx.Client(timeout=60) as client:
            while not done.wait(0.05):
                reply = client.post(f"{url}/predict", json={"texts": ["cash prize"]})
                answer = reply.raise_for_status().json()
                scores = expected[answer["version"]]
                assert answer["predictions"][0]["scores"] == pytest.approx(scores, abs=1e-4)
                if seen[-1:] != [answer["version"]]:
                    seen.append(answer["version"])
        return seen

    command = [*FINETIDE, "serve", "toy", f"--port={port}", "--json"]
    with running(command, stdout=subprocess.PIPE) as server, ThreadPoolExecutor(4) as pool:
        until(health)
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            champion.promote(registry, "toy", "2")
            until(lambda: health()["version"] == 2)
            champion.rollback(registry, "toy")
            until(lambda: health()["version"] == 1)
        finally:
            done.set()
        assert [client.result() for client in clients] == [[1, 2, 1]] * 4

        with browser_page() as page:
            page.goto(url)
            page.get_by_label("Text", exact=True).fill("cash prize")
            page.get_by_role("button").click()
            page.locator("#answer").get_by_text(max(expected[1], key=expected[1].get)).wait_for()
            assert page.title() == "toy, version 1" and not page.locator("b").count()

        server.process.send_signal(signal.SIGINT)
        assert json.load(server.process.stdout) == {"name": "toy", "version": 1, "url": url}
        assert server.process.wait(60) == 0
    assert not [f for f in home.rglob("*") if f.is_file() and b"cash prize" in f.read_bytes()]


@pytest.mark.slow
def test_a_default_model_is_served_without_torch(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*FINETIDE, "serve", ridge_folder(tmp_path), f"--port={port}"]) as server:
        until(lambda: httpx.post(f"{url}/predict", json={"texts": ["cash"]}).is_success)
        mapped = psutil.Process(server.process.pid).memory_maps()
        assert not [region.path for region in mapped if "libtorch" in region.path]
