"""The API's description as a plain page. FastAPI's own loads its scripts from the internet."""

from typing import Any

from jinja2 import Environment, PackageLoader


def page(openapi: dict[str, Any]) -> str:
    templates = Environment(loader=PackageLoader(str(__package__), "."), autoescape=True)
    return templates.get_template("docs.html.jinja").render(api=openapi, type_of=_type_of)


def _type_of(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_type_of, schema["anyOf"]))
    if schema["type"] == "array":
        limit = f"up to {schema['maxItems']:,} " if "maxItems" in schema else ""
        return f"a list of {limit}{_type_of(schema['items'])}s"
    return str(schema["type"])
