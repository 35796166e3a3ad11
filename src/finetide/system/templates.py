"""Filling in a package's own Jinja templates."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2

from finetide.system.text import markdown, printable, shorten


def render(package: str, name: str, values: dict[str, Any], **filters: Callable[..., str]) -> str:
    """Fill in a package's template. In an HTML one, every value is escaped."""
    return _environment(package, **filters).get_template(name).render(values)


@cache  # it keeps the templates compiled, which takes far longer than filling them in
def _environment(package: str, **filters: Callable[..., str]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"markdown": markdown, "printable": printable, **filters}
    environment.filters["shorten"] = lambda text, width: shorten(printable(text), width)
    return environment
