"""A source URL's password and token stay out of a run's parameters, which the UI shows.

A deployment keeps the whole URL in one of Prefect's encrypted Secret blocks.
"""

from contextlib import suppress
from typing import Any

from prefect.blocks.system import Secret

from finetide.config import Config
from finetide.config.sections import SOURCE_KEYS
from finetide.system.files import digest_of_json
from finetide.system.text import without_secrets

_SYNC: dict[str, Any] = {"_sync": True}


def stow(config: Config) -> None:
    for section, key, address in _addresses(config):
        name = _block_name(config, f"{section}.{key}")
        if (shown := without_secrets(address)) != address:
            value: Any = {"shown": shown, "whole": address}
            Secret(value=value).save(name, overwrite=True, **_SYNC)
        else:
            with suppress(ValueError):  # there is none
                Secret.delete(name, **_SYNC)


def restored(config: Config) -> Config:
    """With the secrets that were deployed. Another address, typed for one run, gets none."""
    config = config.model_copy(deep=True)
    for section, key, address in _addresses(config):
        with suppress(ValueError):
            block: Any = Secret.load(_block_name(config, f"{section}.{key}"), **_SYNC)
            if block.get()["shown"] == address:
                setattr(getattr(config, section), key, block.get()["whole"])
    return config


def _addresses(config: Config) -> list[tuple[str, str, str]]:
    places = [(s, key, getattr(getattr(config, s), key, None) or "") for s, key in SOURCE_KEYS]
    return [place for place in places if "://" in place[2]]


def _block_name(config: Config, key: str) -> str:
    return f"finetide-{digest_of_json([config.name, key])[:16]}"
