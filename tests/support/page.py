"""The labelling page in this process, reached through its routes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from starlette.testclient import TestClient

from finetide.config import load_config
from finetide.data import review_format as c
from finetide.data.hashes import ordered_hash
from finetide.labelling.page.app import create_app
from finetide.labelling.page.learner import ActiveLearner
from finetide.labelling.page.pipeline_run import PipelineRun
from finetide.labelling.page.project import open_project
from finetide.labelling.page.session import Session
from finetide.steps.context import Context
from support.toys import TOPICS, messages

SECRET = "open sesame"
ROWS = messages(150, list(TOPICS))
TRUTH = dict(ROWS)
DESCRIBED = {name: " ".join(words) for name, words in TOPICS.items()}


class Page:
    """The real parts, with the work behind the page done when the test says."""

    def __init__(
        self, source, toy, own=None, classes=DESCRIBED, settings=None, texts=None, **options
    ):
        context = Context()
        given = load_config(source, {"name": "inbox", **(texts or {})})
        settings = {"model.checkpoint": str(toy), **(settings or {})}
        self.project = open_project(context, given, own, settings, classes=classes, **options)
        self.project.change()
        self.learner = ActiveLearner(Session(context, self.project), ThreadPoolExecutor)
        app = create_app(self.learner, PipelineRun(self.project.config_file), SECRET)
        self.client = TestClient(app, base_url="http://127.0.0.1")
        self.client.headers["authorization"] = f"Bearer {SECRET}"
        self.read_before = int(self.learner.session.pool.is_read.sum())

    @property
    def path(self):
        return Path(self.get("state")["answers"])

    def labelled(self):
        rows = self.post("search", among="labelled", count=1000)["rows"]
        return {row["texts"][0]: "+".join(row["labels"]) for row in rows}

    def catch_up(self):
        while self.learner.read_some() or self.learner.learn():
            pass
        return self

    def get(self, path):
        return self.client.get(f"/api/{path}").json()

    def post(self, path, status=200, **body):
        response = self.client.post(f"/api/{path}", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def next(self, tab="one", **more):
        return self.post("next", tab=tab, **more)["row"]

    def give(self, labelled, reason=c.AT_RANDOM, status=200, insist=False, **more):
        answers = [
            {"id": c.id_of(ordered_hash([text])), "reason": reason, **more}
            | {"labels": [label] if isinstance(label, str) else label}
            for text, label in labelled
        ]
        return self.post("answers", status, answers=answers, by="first", insist=insist)

    def sizes(self):
        return {entry["name"]: entry["rows"] for entry in self.get("state")["classes"]}

    def as_run_reads_it(self, validated):
        data = load_config(self.project.config_file).data
        found = validated(**data.model_dump(exclude_defaults=True))
        return dict(zip(found.texts, found.labels, strict=True))
