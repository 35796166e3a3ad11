"""From texts with no label to a model that asks the LLM less, as a user goes about it."""

import json
import os
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml

from finetide.config.llm import LlmConfig
from finetide.llm.in_bulk import BulkAsking
from finetide.system.processes import running
from support import llm as replay
from support.llm import HANG, completion, error
from support.servers import FINETIDE, free_port, until
from support.toys import messages, write_csv

llm = replay.llm
KEY = "key-of-the-test-7Qx"
SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUN_WITHOUT_PREFECT = """
import sys
from finetide.config import load_config
from finetide.flows.pipeline import run
from finetide.steps.context import Context
run(Context(), load_config(sys.argv[1]))
"""


@pytest.mark.slow
def test_the_loop_closes_and_nothing_is_paid_for_twice(
    llm, cli, registry, toy, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("FINETIDE_LLM_KEY", KEY)
    inbox = dict(messages(300))
    news = dict(messages(40, ["news"], seed=1))  # a class that only the traffic has
    llm.answers = {text: f"Label: {label}" for text, label in (inbox | news).items()}
    source = write_csv(tmp_path / "inbox.csv", [[text] for text in inbox], header=["text"])
    settings = {
        "name": "inbox",
        "effort": "quick",
        "data": {"source": str(source), "classes": {"ham": "", "spam": "prizes", "news": ""}},
        "model": {"checkpoint": str(toy)},
        "llm": {"url": llm.url, "model": "replay", "answers_unsure": True, "audit_share": 1},
        "serve": {"log": "log"},
    }
    config = tmp_path / "inbox.yaml"
    config.write_text(yaml.safe_dump(settings))

    # A run is killed while its four requests hang.
    llm.fail_with(*[None] * 100, *[HANG] * 4)
    with subprocess.Popen([sys.executable, "-c", RUN_WITHOUT_PREFECT, config]) as killed:
        try:
            until(lambda: len(llm.requests) == 104 or killed.poll() is not None)
        finally:
            killed.kill()
    paid = set(llm.texts[:100])
    llm.requests.clear()

    nonsense = completion("I cannot help with that.")
    llm.fail_with(error(429, headers={"Retry-After": "0.2"}), error(500), nonsense)
    status, out, said = cli("run", config, "--json")
    assert status == 0, said
    first = json.loads(out)
    assert set(llm.texts) == set(inbox) - paid and len(llm.requests) == 200 + 2
    assert first["llm"] == {"rows": 200, "input_tokens": 6000, "output_tokens": 400}
    assert sum(first["rows"].values()) == 299 and "agreement" in said

    # `predict` finds the LLM by the model's name, and so does the server.
    llm.requests.clear()
    unsure = write_csv(tmp_path / "new.csv", [[text] for text in news], header=["text"])
    off = "--set=llm.answers_unsure=false"
    assert "answered_by" not in cli("predict", "inbox", "--input", unsure, "--json", off)[1]
    assert not llm.requests
    answers = json.loads(cli("predict", "inbox", "--input", unsure, "--json")[1])
    for answer in answers:
        assert answer["answered_by"] == ("model" if answer["confident"] else "llm")
        assert (answer["label"] == "news") == (answer["answered_by"] == "llm")

    port = free_port()
    llm.answers["vote storm"] = "news"
    with running([*FINETIDE, "serve", "inbox", f"--port={port}"]):
        url = f"http://127.0.0.1:{port}"
        reply = until(
            lambda: httpx.post(f"{url}/predict", json={"texts": ["vote storm"]}, timeout=60)
        )
        assert "answered_by" in reply.json()["predictions"][0]
        until(lambda: "vote storm" in (tmp_path / "log/llm-answers.jsonl").read_text())
    assert sorted(llm.texts) == sorted([*news, "vote storm"])

    # The next run learns from those answers, and needs no store for the earlier ones.
    llm.requests.clear()
    shutil.rmtree(home / "store")
    second = json.loads(cli("run", config, "--json")[1])
    assert not llm.requests and second["rows"]["train"] == first["rows"]["train"] + 41
    assert "news" in registry.record(registry.get("inbox@2")).spec.labels

    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_a_run_without_the_section_ends_the_sending(llm, run, cli, inbox):
    llm.answers = dict(messages(400))
    section = {"url": llm.url, "model": "replay", "answers_unsure": True, "max_rows": 30}
    result = run(inbox, effort="quick", llm=section)
    assert result.llm.rows == result.takeover.rows == len(llm.requests) == 30
    assert "answered_by" in cli("predict", "toy", "cash", "--json")[1]

    run(inbox, effort="quick")
    assert "answered_by" not in cli("predict", "toy", "cash", "--json")[1]


@pytest.mark.slow
def test_a_real_server_is_understood(model_hub):
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", SMALL_LLM]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    config = LlmConfig(
        url=f"http://127.0.0.1:{port}/v1", model=SMALL_LLM, max_tokens=8, concurrency=2
    )
    rows = [["What a wonderful film!"], ["Dull, and far too long."], ["I loved every minute."]]
    classes = {"positive": "praise", "negative": "a complaint"}

    with running(command, env=os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}):
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success, seconds=300)
        asking = BulkAsking(config, rows, classes)
        asking.ask(lambda done, total: None)

    # So small a model is seldom right, so this holds only the protocol to account.
    usage = asking.labeller.usage
    assert usage.rows == 3 and all(asking.replies.values())
    assert usage.input_tokens > 3 * 50 and 3 <= usage.output_tokens <= 3 * 8
    assert BulkAsking(config, rows, classes).replies == asking.replies
