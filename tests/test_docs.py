import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, anchor)


def test_the_map_names_every_package_and_no_other():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {name.removeprefix("finetide.") for name in setup["packages"]} - {"finetide"}
    table = (ROOT / "docs/architecture.md").read_text().partition("## The map")[2]
    assert set(re.findall(r"(?m)(?:^\| `|`(?=\w+\.))([\w.]+)`", table)) == packages
