"""YAML with its scalars left as text, within limits, and with errors that name the line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from finetide.errors import UserError

MAX_DEPTH = 20
MAX_VALUES = 100_000  # a few lines of aliases can stand for billions

_ODD_SPACE = re.compile(r" *(?:\w+: *)?([\u00a0\u2000-\u200b\u202f\u3000])")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic: YAML would retype labels like `no` or `007`."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self.depth = 0
        self.values = 0
        self.sizes: dict[Any, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Counts values as they will be once aliases are spelled out."""
        before = self.values
        is_alias = self.check_event(yaml.AliasEvent)

        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise OverflowError(f"is nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1

        # An alias whose node has no size yet lies inside that node.
        self.values += self.sizes.get(node, MAX_VALUES + 1) if is_alias else 1
        self.sizes[node] = self.values - before
        if self.values > MAX_VALUES:
            raise OverflowError(f"holds more than {MAX_VALUES:,} values, its aliases counted")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a key that is set twice, where YAML would let the later one win."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"'{key.value}' is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_yaml(content: str | bytes, where: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except OverflowError as error:
        raise UserError(f"{where} {error}, which is the limit. Write the settings out.") from None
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
            odd = _ODD_SPACE.match(line)
            if odd:
                raise UserError(
                    f"{error}\n{path}, line {number}, has a special space (U+{ord(odd[1]):04X}), "
                    "as text copied from a web page can. Type an ordinary one there."
                ) from None
        raise
