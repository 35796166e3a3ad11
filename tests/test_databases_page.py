"""The page's own config, commands and SQL, on SQLite and PostgreSQL under one `finetide up`."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa
import yaml

from finetide.data.sources.engines import writing
from finetide.system import secret
from finetide.system.processes import running
from support.cluster import Api
from support.servers import FINETIDE, free_port, until
from support.toys import messages

PAGE = (Path(__file__).parents[1] / "docs/databases.md").read_text()
TOPICS = {"ham": "delivery", "spam": "billing"}
PASSWORD = "hunter2"


def blocks(kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", PAGE)


@dataclass
class Team:
    name: str
    source: str

    def sql(self, statement, rows=None):
        with writing(self.source) as connection:
            result = connection.execute(sa.text(statement), rows)
            return result.all() if result.returns_rows else None

    def add_tickets(self, ids, *, labelled=False):
        truth = {}
        rows = []
        for id, (body, topic) in zip(ids, messages(len(ids), seed=ids[0]), strict=True):
            truth[id] = TOPICS[topic]
            rows.append({"id": id, "body": body, "topic": truth[id] if labelled else None})
        self.sql("INSERT INTO tickets VALUES (:id, :body, :topic)", rows)
        return truth

    def arguments(self, command):
        return shlex.split(command.replace("tickets.yaml", f"{self.name}.yaml"))[2:]


@pytest.mark.slow
@pytest.mark.xdist_group("up")
def test_the_page(postgresql, registry, cli, toy, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_HOME")
    monkeypatch.chdir(tmp_path)
    [config] = map(yaml.safe_load, blocks("yaml"))
    up, predict, rescore = blocks("console")
    select, correct = blocks("sql")
    server = f"postgresql://{postgresql.replace('@', f':{PASSWORD}@')}/postgres"
    teams = [Team("small", "support.db"), Team("large", server)]

    for team in teams:
        team.sql("CREATE TABLE tickets (id INTEGER PRIMARY KEY, body TEXT, topic TEXT)")
        team.sql("CREATE TABLE corrections (ticket_id INTEGER, topic TEXT, made_at TIMESTAMP)")
        team.add_tickets(range(120), labelled=True)
        truth = team.add_tickets(range(1000, 1020))
        config["data"] |= {"source": team.source, "poll_seconds": 1}
        quick = {"name": team.name, "effort": "quick", "model": {"checkpoint": str(toy)}}
        Path(f"{team.name}.yaml").write_text(yaml.safe_dump(config | quick))

    def answers(team):
        return {id: (label, version) for id, _, label, version in team.sql(select)}

    def is_champion(version):
        for team in teams:
            assert "FAILED" not in [run["state_type"] for run in api.ended(team.name)]
        champions = [registry.champion(team.name) for team in teams]
        return all(champion and champion.version == version for champion in champions)

    port = free_port((0, 1))
    api = Api(f"http://127.0.0.1:{port}", ("finetide", secret.of_workspace()))
    with running([*FINETIDE, *teams[0].arguments(up), "large.yaml", f"--port={port}"], 60):
        until(lambda: is_champion(1), 600, pause=1)
        for team in teams:
            status, printed, notices = cli(*team.arguments(predict))
            assert status == 0 and PASSWORD not in printed + notices
            assert answers(team) == {id: (label, 1) for id, label in truth.items()}
            team.sql(correct)
            later = team.add_tickets(range(2000, 2005))
        until(lambda: is_champion(2), 600, pause=1)

        nights = []
        for team in teams:
            versions = registry.versions(team.name)
            assert [len(registry.rows(version)) for version in versions] == [120, 121]
            deployment = api.get(f"deployments/name/finetide-predict/{team.name}")
            assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
            start = f"deployments/{deployment['id']}/create_flow_run"
            nights.append(f"flow_runs/{api.post(start, state={'type': 'SCHEDULED'})['id']}")
        until(lambda: all(api.get(night)["end_time"] for night in nights), 300, pause=1)

        for team, night in zip(teams, nights, strict=True):
            assert api.get(night)["state"]["message"].startswith(f"{team.name}@2 answered 5 rows")
            versions = {id: version for id, (_, version) in answers(team).items()}
            assert versions == dict.fromkeys(truth, 1) | dict.fromkeys(later, 2)
            assert cli(*team.arguments(rescore))[0] == 0
            assert [version for _, version in answers(team).values()] == [2] * 25

        for recorded in ("flow_runs", "deployments", "logs"):
            assert PASSWORD not in str(api.post(f"{recorded}/filter"))
