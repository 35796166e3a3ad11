import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_map_has_a_line_for_every_file_and_no_other():
    sections = (ROOT / "docs/architecture.md").read_text().split("\n### `")[1:]
    mapped = {
        ROOT / section.partition("`")[0] / name
        for section in sections
        for name in re.findall(r"^\| `(.+?)` \| .", section, re.M)
    }
    files = {
        path
        for folder in ("cli", "flows", "tasks", "src/finetide")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".jinja") and path.name != "__init__.py"
    }
    assert mapped == files
