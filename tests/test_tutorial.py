"""The tutorial's own commands and configs, with the quick effort and free ports."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from finetide.system import secret
from finetide.system.processes import running
from support.cluster import Api
from support.labelling import fill_in
from support.servers import free_port, until

DOCS = Path(__file__).parents[1] / "docs"
# These need no server, so this process runs them, which has loaded the libraries already.
IN_PROCESS = ("finetide validate ", "finetide predict ", "finetide models list ")


@pytest.mark.slow
@pytest.mark.xdist_group("up")
def test_the_tutorial(public_data, registry, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_HOME")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copy(DOCS / "tutorial_data.py", tmp_path)
    clinc = json.loads(Path(shutil.copy(public_data / "clinc150/data_full.json", ".")).read_bytes())
    truth = dict(row for part in clinc.values() for row in part)
    port, serving = free_port((0, 1)), free_port()
    api, printed = Api(f"http://127.0.0.1:{port}", ("finetide", secret.of_workspace())), {}
    config = {"effort": "quick"}
    page = (DOCS / "tutorial.md").read_text().replace("8000", str(serving))

    with ExitStack() as background:
        for kind, block in re.findall(r"(?ms)^```(yaml|console)\n(.*?)^```", page):
            if kind == "yaml":
                config |= yaml.safe_load(block)
                Path("tickets.yaml").write_text(yaml.safe_dump(config))
            for command in re.findall(r"(?m)^\$ (.*)", block):
                if command.startswith("finetide up"):
                    background.enter_context(running([*shlex.split(command), f"--port={port}"], 60))
                    until(lambda: httpx.get(f"http://127.0.0.1:{serving}/health").is_success)
                    until(lambda: api.ended("tickets"), 240)
                    continue
                if command.startswith(IN_PROCESS):
                    status, printed[command], notices = cli(*shlex.split(command)[1:])
                    assert status == 0, notices
                    continue
                if command.startswith("mv review.xlsx"):
                    fill_in("review.xlsx", truth)
                versions = len(registry.versions("tickets"))
                printed[command] = subprocess.check_output(command, shell=True, text=True)
                if command.startswith("mv "):  # the watcher retrains
                    until(lambda n=versions: len(registry.versions("tickets")) > n, 240)
                    until(lambda: len(api.ended("tickets")) == len(api.runs("tickets")))

    def output_of(start):
        return [text for command, text in printed.items() if command.startswith(start)][-1]

    assert json.loads(output_of("curl"))["predictions"][0]["label"] == "report_lost_card"
    assert "have drifted" in output_of("finetide monitor")
    labels = registry.record(registry.champion("tickets")).spec.labels
    assert {"report_fraud", "card_problem", "send_money"} <= set(labels)
    assert not {"transfer", "damaged_card"} & set(labels)
