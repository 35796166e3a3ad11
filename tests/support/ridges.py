"""Ridge models on the toy encoder, made without a registry."""

from finetide.config import load_config
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.ridge import fit_ridge
from finetide.steps.validate import validate
from support.toys import messages, save_toy, write_csv


class NoRegistry:
    def model(self, name):
        return None

    def versions(self, name):
        return []


def fitted(source, toy, **settings):
    """The result, and the data set."""
    defaults = {"model.checkpoint": str(toy), "train.recipe": "ridge"}
    config = load_config(source, defaults | {k.replace("__", "."): v for k, v in settings.items()})
    context = Context(registry=NoRegistry())
    dataset = validate(context, download(context, config.data), config)
    return fit_ridge(context, choose_model(context, config, dataset).configs[0], dataset), dataset


def ridge_folder(folder):
    return fitted(write_csv(folder / "rows.csv", messages(80)), save_toy(folder / "toy"))[0].folder
