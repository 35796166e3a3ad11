"""Reading what earlier releases stored. No other module knows how they differed from today."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.evaluation.decision import Decision
from finetide.evaluation.record import FORMAT, Record
from finetide.evaluation.report import QUOTES_WITHHELD, CurveSection
from finetide.evaluation.report_standing import Standing
from finetide.spec import RIDGE_FILE
from finetide.store.arrow import read_table
from finetide.system.files import read_json

FIRST_DEFAULT_EPOCHS = 3  # release 0.1.0 wrote this out, where today's config leaves it unset
_AS_WRITTEN = "The rest of this page tells how things stood when it was checked."


def read_record(path: Path) -> Record:
    """A stored record of any release. What that release did not record gets its default."""
    values = read_json(path)
    if values["format"] == 1:  # releases 0.1.0 to 0.3.0
        _complete_config(values["config"])
        training = values["training"]
        training["stock_alone"] = training.get("stock_alone") or None  # empty for want of rows
        values["format"] = FORMAT
    return Record.model_validate(values)


def _complete_config(config: dict[str, Any]) -> None:
    """Say in today's settings what release 0.1.0 did, which had one recipe and no name for it."""
    if "recipe" in config["train"]:
        return

    config["train"]["recipe"] = "classic"
    pretrain = config.get("pretrain")
    if pretrain and pretrain["train"]["epochs"] == FIRST_DEFAULT_EPOCHS:
        pretrain["train"]["epochs"] = None


def read_rows(path: Path) -> pa.Table:
    """A version's stored rows. Releases up to 0.3.0 kept no ids."""
    rows = read_table(path)
    if "id" in rows.column_names:
        return rows
    return rows.append_column("id", pa.nulls(len(rows), pa.uint64()))


def read_request(values: dict[str, Any]) -> dict[str, Any]:
    """A training that Prefect has stored. Releases up to 0.3.0 sent no plan, and no ridges."""
    if "plan" in values:
        return values

    settings = dict(values["config"])
    is_frozen = settings.get("recipe") == "frozen"
    # Its rows were tokenized for a fine-tuning, so that is what it becomes.
    settings["recipe"] = "adaptive" if is_frozen else settings.get("recipe") or "classic"
    plan = {
        "recipe": settings["recipe"],
        "encoders": [values["base"]],
        "metric": values["metric"],
        "settings": settings,
        "random_init": values.get("random_init", False),
        "trust_remote_code": values.get("trust_remote_code", False),
        "masking": values.get("masking"),
    }
    parent = values.get("parent")
    if parent:
        plan["parent"] = {"model": parent.get("model") or values["base"], "rows": parent}
    return {"plan": plan, "spec": values["spec"], "rows": values["data"]}


def export_danger(folder: Path, version: str) -> str | None:
    """Why a model's folder would give its training texts away, or None if it would not."""
    if not _holds_word_pairs(folder / RIDGE_FILE):
        return None
    return (
        f"{version} was trained by release 0.3.0 or before, and holds the word pairs of its "
        "training texts. Whoever gets it can put those texts together again."
    )


def _holds_word_pairs(graph_file: Path) -> bool:
    if not graph_file.exists():
        return False

    import onnx

    nodes = onnx.load(graph_file, load_external_data=False).graph.node
    attributes = (attribute for node in nodes for attribute in node.attribute)
    return any(attribute.name == "max_gram_length" and attribute.i > 1 for attribute in attributes)


def decision_number(tag: str) -> int:
    """The number in the tag finetide.gate.KEY.NUMBER. Release 0.1.0's tags end with the key."""
    parts = tag.split(".")
    return int(parts[3]) if len(parts) == 4 else 0


def was_against(decision: Decision, champion: int | None) -> bool:
    """Whether a decision was about this champion. Release 0.1.0 kept neither that nor a date."""
    return not decision.date or decision.against == champion


def updated_page(page: str, curve: CurveSection | None, standing: Standing) -> str:
    """A report of releases up to 0.3.0, with today's standing and any later learning curve.

    They stored the page alone, and it cannot be rendered again without the rows. So these two
    parts are exchanged, or added where it has none. Users' text in a page is escaped, and so
    cannot be taken for one of the tags.
    """
    head, heading_end, body = page.partition("</h1>")
    if body.startswith('<p id="standing"'):
        body = body.partition("</p>")[2]
    page = head + heading_end + standing.as_html(_AS_WRITTEN) + body
    if not curve:
        return page

    before, old_section, rest = page.partition('<section id="more-labels">')
    if old_section:
        return before + curve.as_html() + rest.partition("</section>")[2]
    return page.replace("</html>", f"{curve.as_html()}</html>")


def page_without_quotes(page: str) -> str:
    """Such a report without the one section that quotes labelled rows."""
    before, heading, rest = page.partition("<h2>The most confident mistakes</h2>")
    if not heading:
        return page
    _, next_heading, after = rest.partition("<h2>")
    return before + heading + QUOTES_WITHHELD + next_heading + after
