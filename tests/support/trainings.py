"""Models on the toy encoder, made by the real steps without Prefect or a registry."""

import json
import shutil

import numpy as np
import pytest

from support.toys import messages, save_toy, write_csv

TOY_PREFIX = "ba be "
# A version records the revision of the catalog's model, and a toy in a folder can have none.
NO_REVISION = "--set=model.revision=null"


class NoRegistry:
    def model(self, name):
        return None

    def versions(self, name):
        return []


def fitted(source, toy, **settings):
    """What was trained, and the data set. By default it is a ridge."""
    from finetide.config import load_config
    from finetide.models.plan import TrainingRequest
    from finetide.steps.choose_model import choose_model
    from finetide.steps.context import Context
    from finetide.steps.download import download
    from finetide.steps.evaluate import find_blocks
    from finetide.steps.select import select
    from finetide.steps.tokenize import tokenize
    from finetide.steps.train import train_best
    from finetide.steps.validate import validate

    defaults = {"model.checkpoint": str(toy), "train.recipe": "ridge"}
    config = load_config(source, defaults | {k.replace("__", "."): v for k, v in settings.items()})
    context = Context(registry=NoRegistry())
    dataset = validate(context, download(context, config.data), config)
    requests = []
    for plan in choose_model(context, config, dataset):
        tokenized = tokenize(context, dataset, plan)
        rows = select(context, tokenized, dataset, find_blocks(context, dataset))
        requests.append(TrainingRequest(plan, dataset.spec, rows))
    return train_best(context, requests, dataset, find_blocks(context, dataset)), dataset


def ridge_folder(folder):
    return fitted(write_csv(folder / "rows.csv", messages(80)), save_toy(folder / "toy"))[0].folder


def always_blending(monkeypatch, steps):
    """The toy's words alone are enough, so tuning would never pay."""
    monkeypatch.setattr("finetide.models.ridge.blending.STEPS", steps)
    monkeypatch.setattr("finetide.models.ridge.trainer.GAIN", np.inf)
    monkeypatch.setattr("finetide.models.ridge.left_out.CalibratedRegression.loss_on", lambda *_: 0)
    monkeypatch.setattr("finetide.models.ridge.top_layers.LEARNING_RATE", 5e-3)


def as_sentence_encoder(source, folder, pooling="mean", prefix=None):
    """A copy of a model that declares these, as sentence-transformers does."""
    shutil.copytree(source, folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": pooling}))
    if prefix:
        prompts = {"prompts": {"query": prefix}}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return folder


@pytest.fixture(scope="session")
def toy_e5(toy, tmp_path_factory):
    return as_sentence_encoder(toy, tmp_path_factory.mktemp("toys") / "first", prefix=TOY_PREFIX)


@pytest.fixture
def toy_catalog(toy, toy_e5, monkeypatch):
    """`model.checkpoint: auto` takes toys, of which the first has a prefix as e5 has."""
    from finetide.models.encoders import catalog

    monkeypatch.setattr(catalog, "E5", catalog.Checkpoint(str(toy_e5), None))
    for name in ("MINILM", "MPNET"):
        monkeypatch.setattr(catalog, name, catalog.Checkpoint(str(toy), None))


@pytest.fixture
def texts_read(monkeypatch):
    """The token ids of each text that a frozen encoder has run on."""
    from finetide.models.encoders import encoder

    seen = []
    run = encoder._run

    def noting(session, inputs):
        seen.extend(inputs["input_ids"])
        return run(session, inputs)

    monkeypatch.setattr(encoder, "_run", noting)
    return seen
