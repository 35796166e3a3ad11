"""Everything that a user's program can rely on, held to the list in surface.txt.

A line never leaves that list. A new one is added by hand, as it is a promise for good.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import jsonschema
import pytest
import typer
from pydantic import BaseModel

from finetide.cli.app import app
from finetide.config import Config, load_config
from finetide.flows import deployed, deployments
from finetide.models.plan import REQUEST
from finetide.registry.migrations import read_request
from finetide.tasks import events
from support.toys import messages, write_csv
from support.trainings import NO_REVISION, always_blending

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SOURCE_FOLDERS = ("src", "cli", "flows", "tasks")
PACKAGES = ["finetide", *(f"finetide.{name}" for name in ("cli", "config", "flows", "inference"))]
# The keys below these are the user's own, or are listed as config keys.
OPEN_ENDED = (
    "column_weights",
    "spec columns",
    "validate: columns",
    "predicted_level",
    "scores",
    "labels",
    "has",
    "group",
    "thresholds",
    "config",
    "tokenized",
    "selected",
)
SCORING = {"predict.source": "new.csv", "predict.id": "id", "predict.output": "answers"}


def commands(command=None, path="finetide"):
    command = command or typer.main.get_command(app)
    yield f"command {path}"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"command {path} argument {place}{'' if argument.required else ', optional'}"
    for option in (p for p in command.params if p not in arguments):
        for flag in option.opts:
            yield f"command {path} {flag}{', required' * option.required}"
            kind = option.type_descriptor.annotation
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            choices = kind if isinstance(kind, enum.EnumType) else choices
            yield from (f"command {path} {flag} {choice}" for choice in choices)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def config_keys(schema=None, path=""):
    whole = Config.model_json_schema()
    schema = schema or whole
    if "$ref" in schema:
        schema = whole["$defs"][schema["$ref"].rpartition("/")[2]]
    yield from (f"config {path}: {choice}" for choice in schema.get("enum", ()))
    for alternative in schema.get("anyOf", ()):
        yield from config_keys(alternative, path)
    for key, below in schema.get("properties", {}).items():
        yield f"config {(name := f'{path}.{key}'.lstrip('.'))}"
        yield from config_keys(below, name)


def python_names():
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            yield from described(f"{package}.{name}", getattr(module, name))


def described(path, thing):
    yield f"python {path}"
    if isinstance(thing, type) and issubclass(thing, Exception | BaseModel):
        return
    if dataclasses.is_dataclass(thing):
        for field in dataclasses.fields(thing):
            yield f"python {path}.{field.name}"
            if dataclasses.is_dataclass(field.type):
                yield from described(f"{path}.{field.name}", field.type)
        return
    for place, one in enumerate(inspect.signature(getattr(thing, "fn", thing)).parameters.values()):
        how = "keyword" if one.kind == one.KEYWORD_ONLY else place
        yield f"python {path}({how}: {one.name}{'' if one.default is one.empty else '='})"
    for name, method in vars(thing).items() if isinstance(thing, type) else ():
        if not name.startswith("_") and callable(method):
            yield from described(f"{path}.{name}", method)


def deployed_names():
    config = load_config("mrpc", {"monitor.source": "recent.csv"} | SCORING)
    for one in (
        deployments.retraining(config),
        deployments.monitoring(config),
        deployments.scoring(config),
        deployments.TRAINING,
    ):
        module, _, name = one["entrypoint"].rpartition(".")
        flow = getattr(importlib.import_module(module), name)
        line = f"deployment {flow.name}/{one['name']}"
        yield f"{line} runs {one['entrypoint']} on the pool {one['work_pool']['name']}"
        yield from (f"{line} takes {parameter}" for parameter in flow.parameters.properties)


def variables_and_events():
    """The environment variables that the source reads, and the events that it sends."""
    files = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    for name in re.findall(r'"(FINETIDE_\w+)"', source):
        yield f"variable {name}"
    for name in (events.DATA_CHANGED, events.DRIFT, events.RUN_FAILED):
        yield f"event {name}"
    for first_argument in re.findall(r'announce\(("[^,]*),', source):
        for what in re.findall(r'"([a-z-]+)"', first_argument):
            yield f"event finetide.model.{what}"


def fields(value, path):
    yield path
    for item in value if isinstance(value, list) else ():
        yield from fields(item, path)
    if isinstance(value, dict) and not path.endswith(OPEN_ENDED):
        for key, item in value.items():
            yield from fields(item, f"{path} {key}")


def hold_to_the_list(found, *kinds):
    listed = {n for n in (HERE / "surface.txt").read_text().splitlines() if n.startswith(kinds)}
    assert not sorted(listed - set(found)), "These were released, and must stay."
    assert not sorted(set(found) - listed), "Add these to surface.txt if they are to stay for good."


def test_commands_settings_and_names():
    found = [*commands(), *config_keys(), *python_names(), *deployed_names()]
    found += variables_and_events()
    hold_to_the_list(found, "command", "config", "python", "deployment", "event", "variable")


@pytest.mark.slow
def test_json_fields(run, cli, inbox, toy, toy_catalog, tmp_path, hub, monkeypatch):
    always_blending(monkeypatch, steps=4)
    rows = messages(200)
    found = []
    several = [(text, f"{topic}|all" if n % 2 else topic) for n, (text, topic) in enumerate(rows)]
    sources = {
        "multilabel": write_csv(tmp_path / "several.csv", several),
        "regression": write_csv(tmp_path / "values.csv", [(t, len(t) / 7) for t, _ in rows]),
        "binary": inbox,
    }

    def note(title, *arguments):
        status, output, notices = cli(*arguments, "--json")
        assert status == 0, notices
        found.extend(fields(json.loads(output), f"json {title}:"))
        return json.loads(output)

    def note_written(title, *arguments):
        path = tmp_path / "out.jsonl"
        assert cli(*arguments, "--output", path)[0] == 0
        found.extend(fields(json.loads(path.read_text().splitlines()[0]), f"file {title}:"))

    for task, source in sources.items():
        result = note(f"run, {task}", "run", source, "--name", task)
        assert [trial["recipe"] for trial in result["candidates"] if trial["chosen"]] == ["blend"]
        note(f"predict, {task}", "predict", f"{task}@1", "cash")
        note_written(f"predict, {task}", "predict", f"{task}@1", "--input", source)
        note(f"predict --explain, {task}", "predict", f"{task}@1", "cash lunch", "--explain")
    (odd := tmp_path / "odd.txt").write_text("\n" + "cash " * 200)
    run(inbox, name="tuned", train__epochs=1)  # a blend reads a long text whole
    note("predict, empty and cut", "predict", "tuned@1", "--input", odd)
    note("count", "count", "binary@1", "--input", inbox, "--by=label")
    note("pretrain", "pretrain", inbox, "--model", toy, "--set=train.epochs=1")
    run(inbox, name="binary", model__checkpoint="auto", effort="quick")
    for command in ("list binary", "promote binary 1", "promote binary 2", "rollback binary"):
        note(f"models {command.split()[0]}", "models", *command.split())
    note("models show", "models", "show", "binary")
    note("models export", "models", "export", "binary", tmp_path / "exported")
    note("models import", "models", "import", tmp_path / "exported", "--name=imported")
    note("run, a target", "run", inbox, "--name=sure", "--set=evaluate.target_accuracy=0.9")
    note("predict, a target", "predict", "sure@1", "cash")
    whole = [
        (text, len(text), *[f"{topic} > {'ab'[n % 2]}"] * 2) for n, (text, topic) in enumerate(rows)
    ]
    whole = write_csv(tmp_path / "whole.csv", whole, ["text", "size", "label", "llm"])
    flags = ["--column=size", "--machine-label=llm", "--set=evaluate.target_accuracy=0.8"]
    note("run, whole rows", "run", whole, "--effort=quick", *flags)
    note("predict, whole rows", "predict", "whole@1", "cash", "--column=size=4")
    note("models delete", "models", "delete", "whole", "--yes")
    note("evaluate", "evaluate", "binary", write_csv(tmp_path / "new.csv", messages(450)))
    new = write_csv(tmp_path / "unlabelled.csv", messages(60, ["news"]))
    review = ["--output", tmp_path / "review.csv", "--unlabelled", new, "--rows=2"]
    note("review", "review", "binary", *review, NO_REVISION)
    note("monitor", "monitor", "binary", "--input", new)
    note("validate", "validate", inbox)
    note_written("validate", "validate", "sample")
    note("inspect", "inspect", inbox)
    note("inspect", "inspect", inbox, "--model", toy)  # only a fine-tuning shows token types
    note("score", "score", toy, "ba be")
    note_written("score", "score", toy, "--input", inbox)
    note("fill-mask", "fill-mask", toy, "ba [MASK]")
    note("models prune", "models", "prune", "binary")
    note("doctor", "doctor")
    note("cache list", "cache", "list")
    note("cache prune", "cache", "prune")
    hold_to_the_list(found, "json", "file")

    # A fine-tuning gives the same fields as the default model.
    found.clear()
    note("run, binary", "run", inbox, "--name=other", "--model", toy, "--set=train.epochs=1")
    note("predict, binary", "predict", "other@1", "cash")
    note("models show", "models", "show", "other@1")
    found.append("json models show: spec kind")  # which a stock checkpoint has none of
    hold_to_the_list(found, "json run, binary:", "json predict, binary:", "json models show:")


@pytest.mark.parametrize("flow", ["retrain", "train"])
def test_the_parameters_that_a_released_deployment_stored_are_taken(flow):
    stored = json.loads((HERE / "deployments.json").read_text())[flow]
    for parameters in stored["parameters"]:
        jsonschema.validate(parameters, getattr(deployed, flow).parameters.model_dump_for_openapi())
        assert getattr(deployed, flow).validate_parameters(parameters).keys() == parameters.keys()


def test_a_training_that_a_release_queued_is_read_as_a_plan():
    for parameters in json.loads((HERE / "deployments.json").read_text())["train"]["parameters"]:
        stored = parameters["request"]
        request = REQUEST.validate_python(read_request(stored))
        start = (stored.get("parent") or {}).get("model") or stored["base"]
        assert (request.plan.start.key, request.rows.key) == (start["key"], stored["data"]["key"])
        assert request.plan.settings.epochs == stored["config"]["epochs"]
        assert request.plan.recipe in ("classic", "adaptive")
