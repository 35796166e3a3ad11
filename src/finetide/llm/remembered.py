"""The LLM settings of each name's last run, by which `predict` and `serve` need no config.

They lie in the workspace and not with a version. So a model that was imported, or that another
workspace registered, can never have texts and the key sent to an address of its maker's choice.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetide.system import workspace
from finetide.system.files import read_json, replacing, write_json
from finetide.system.names import is_model_name

if TYPE_CHECKING:  # `predict` reads these settings, and loads no pydantic
    from finetide.config import Config


def remember(config: "Config", classes: dict[str, str]) -> None:
    """`classes` are those of the run's prompt, so that later questions are put the same way."""
    assert config.llm
    settings: dict[str, Any] = {"llm": config.llm.model_dump(), "data.classes": classes}
    if config.llm.answers_unsure and config.serve and config.serve.log:
        settings["serve.log"] = config.serve.log
    with replacing(_file(str(config.name))) as draft:
        write_json(draft, settings)


def forget(name: str) -> None:
    _file(name).unlink(missing_ok=True)


def remembered(model: str) -> dict[str, Any]:
    """The config keys for a MODEL argument. Put the command's own after them, so that those win."""
    name = model.partition("@")[0]
    if not is_model_name(name) or not _file(name).exists():
        return {}
    return dict(read_json(_file(name)))


def _file(name: str) -> Path:
    return workspace.home() / "llm" / "settings" / f"{name}.json"
