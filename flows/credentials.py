"""A source URL's password and token stay out of a run's parameters, which the UI shows.

A deployment keeps the whole URL in one of Prefect's encrypted Secret blocks.
"""

from contextlib import suppress
from typing import Any

from prefect.blocks.system import Secret

from finetide.config import Config
from finetide.config.sections import SOURCE_KEYS, as_shown
from finetide.system.files import digest_of_json

Urls = str | list[str]
_SYNC: dict[str, Any] = {"_sync": True}  # Prefect's block methods could also be coroutines


def stow(config: Config) -> None:
    """Keep each URL that has a secret in a block, and delete the block of one that has none."""
    for (section, key), urls in _urls(config).items():
        name = _block_name(config, f"{section}.{key}")
        shown = as_shown(urls)
        if shown != urls:
            value: Any = {"shown": shown, "whole": urls}
            Secret(value=value).save(name, overwrite=True, **_SYNC)
        else:
            with suppress(ValueError):  # there is no such block
                Secret.delete(name, **_SYNC)


def restored(config: Config) -> Config:
    """The config with the secrets that were deployed. Another URL, typed for one run, gets none."""
    config = config.model_copy(deep=True)
    for (section, key), urls in _urls(config).items():
        with suppress(ValueError):  # there is no such block
            block: Any = Secret.load(_block_name(config, f"{section}.{key}"), **_SYNC)
            setattr(getattr(config, section), key, _whole(urls, block.get()))
    return config


def _whole(urls: Urls, kept: dict[str, Urls]) -> Urls:
    wholes = dict(zip(_as_list(kept["shown"]), _as_list(kept["whole"]), strict=True))
    if isinstance(urls, str):
        return wholes.get(urls, urls)
    return [wholes.get(url, url) for url in urls]


def _as_list(urls: Urls) -> list[str]:
    return [urls] if isinstance(urls, str) else urls


def _urls(config: Config) -> dict[tuple[str, str], Urls]:
    """The settings that hold a URL, by section and key."""
    urls = {}
    for section, key in SOURCE_KEYS:
        places = getattr(getattr(config, section), key, None)
        if places and any("://" in place for place in _as_list(places)):
            urls[section, key] = places
    return urls


def _block_name(config: Config, key: str) -> str:
    return f"finetide-{digest_of_json([config.name, key])[:16]}"
