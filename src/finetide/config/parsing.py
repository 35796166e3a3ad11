"""YAML with its scalars left as text, and its errors explained."""

from typing import Any

import yaml

from finetide.errors import UserError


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
