"""YAML with its scalars left as text, and its errors explained."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from finetide.errors import UserError

_ODD_SPACE = re.compile(r" *(?:\w+: *)?([\u00a0\u2000-\u200b\u202f\u3000])")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic: YAML would retype labels like `no` or `007`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_yaml(content: str | bytes, where: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{where}{line}: {error.problem}. Indent with spaces, and put quotes around values "
            "that hold special characters."
        ) from error
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not readable text. Save it as UTF-8.") from error


@contextmanager
def blaming_odd_spaces(path: Path) -> Iterator[None]:
    """To YAML a no-break space is a letter, so the error that follows points somewhere else."""
    try:
        yield
    except UserError as error:
        lines = []
        with suppress(OSError):
            lines = path.read_text("utf-8-sig", "replace").splitlines()
        for number, line in enumerate(lines, 1):
            if odd := _ODD_SPACE.match(line):
                raise UserError(
                    f"{error}\n{path}, line {number}, has a special space (U+{ord(odd[1]):04X}), "
                    "as text copied from a web page can. Type an ordinary one there."
                ) from None
        raise
