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

_SYNC: dict[str, Any] = {"_sync": True}  # Prefect's block methods could also be coroutines


def stow(config: Config) -> None:
    """Keep each URL that has a secret in a block, and delete the block of one that has none."""
    for (section, key), url in _urls(config).items():
        name = _block_name(config, f"{section}.{key}")
        shown = without_secrets(url)
        if shown != url:
            value: Any = {"shown": shown, "whole": url}
            Secret(value=value).save(name, overwrite=True, **_SYNC)
        else:
            with suppress(ValueError):  # there is no such block
                Secret.delete(name, **_SYNC)


def restored(config: Config) -> Config:
    """The config with the secrets that were deployed. Another URL, typed for one run, gets none."""
    config = config.model_copy(deep=True)
    for (section, key), url in _urls(config).items():
        with suppress(ValueError):  # there is no such block
            block: Any = Secret.load(_block_name(config, f"{section}.{key}"), **_SYNC)
            if block.get()["shown"] == url:
                setattr(getattr(config, section), key, block.get()["whole"])
    return config


def _urls(config: Config) -> dict[tuple[str, str], str]:
    """The sources that are URLs, by section and key."""
    urls = {}
    for section, key in SOURCE_KEYS:
        source = getattr(getattr(config, section), key, None)
        if source and "://" in source:
            urls[section, key] = source
    return urls


def _block_name(config: Config, key: str) -> str:
    return f"finetide-{digest_of_json([config.name, key])[:16]}"
