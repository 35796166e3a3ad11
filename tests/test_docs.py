"""The manual names only pages, commands, flags and settings that exist."""

import re
import tomllib
from pathlib import Path

import typer

from finetide.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"


def code_in(page):
    """The lines of the page's code blocks, and its spans of code."""
    parts = page.read_text().split("```")
    yield from "".join(parts[1::2]).splitlines()
    yield from re.findall(r"`([^`]+)`", "".join(parts[::2]))


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}

    for page in (*PAGES, CHANGELOG):
        for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, anchor)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_command_exists_and_has_the_flags_that_it_is_given():
    finetide = typer.main.get_command(app)
    for page in PAGES:
        for code in code_in(page):
            call = re.match(r"(?:\$ |\w+=\S+ )?finetide ([^#]*)", code)
            if not call:
                continue

            words = call[1].split()
            command = finetide
            while hasattr(command, "commands") and not words[0].startswith("-"):
                assert words[0] in command.commands, (page.name, code)
                command = command.commands[words.pop(0)]

            flags = {flag for option in command.params for flag in option.opts}
            given = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert given <= flags, (page.name, code)


def test_every_setting_is_in_the_table_of_settings():
    """`tests/config/test_loading.py` holds that table to the code."""
    table = (ROOT / "docs/configuration.md").read_text()
    settings = set(re.findall(r"(?m)^\| `(\w+\.\w+)`", table))
    sections = "|".join({setting.partition(".")[0] for setting in settings})
    look_alikes = {"model.onnx", "train.csv", "gate.stale"}  # files, and a field of --json

    for page in (*PAGES, CHANGELOG):
        if page.name == "architecture.md":  # where `data.sources` is a package
            continue
        for code in code_in(page):
            named = set(re.findall(rf"(?<![\w./-])(?:{sections})\.[a-z_]+", code))
            assert named <= settings | look_alikes, (page.name, code)


def test_the_map_names_every_package_and_no_other():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {name.removeprefix("finetide.") for name in setup["packages"]} - {"finetide"}
    table = (ROOT / "docs/architecture.md").read_text().partition("## The map")[2]
    assert set(re.findall(r"(?m)(?:^\| `|`(?=\w+\.))([\w.]+)`", table)) == packages
