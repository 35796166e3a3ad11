"""`models export`: a version as a Hugging Face folder with a model card."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from finetide.errors import UserError
from finetide.evaluation.record import Record
from finetide.registry.versions import REPORT_FILE, Registry, Version
from finetide.spec import RIDGE_FILE
from finetide.system.text import markdown

CARD_FILE = "README.md"
log = logging.getLogger(__name__)


def export(registry: Registry, version: Version, target: Path, with_texts: bool = False) -> None:
    files = {file.name: file for file in shareable_folder(registry, version, with_texts).iterdir()}
    files |= report_files(registry, version, with_texts)
    with export_draft(target, [*files, CARD_FILE]) as draft:
        for name, file in files.items():
            shutil.copyfile(file, draft / name)  # not the mode: safetensors is for its owner alone
        (draft / CARD_FILE).write_text(model_card(version, registry.record(version)), "utf-8")


def shareable_folder(registry: Registry, version: Version, with_texts: bool) -> Path:
    """The version's own, unless it holds what the training texts can be put together from."""
    folder = registry.model_folder(version)
    if not (folder / RIDGE_FILE).exists() or not _holds_word_pairs(folder / RIDGE_FILE):
        return folder
    danger = (
        f"{version} was trained by release 0.3.0 or before, and holds the word pairs of its "
        "training texts. Whoever gets it can put those texts together again."
    )
    if not with_texts:
        raise UserError(
            f"{danger} Train it again with `finetide run SOURCE --name {version.name}`, and export "
            f"{version.name}@latest. Or add --with-texts, for someone who may read the texts."
        )
    log.warning("%s", danger)
    return folder


def _holds_word_pairs(graph_file: Path) -> bool:
    import onnx

    nodes = onnx.load(graph_file, load_external_data=False).graph.node
    attributes = (attribute for node in nodes for attribute in node.attribute)
    return any(one.name == "max_gram_length" and one.i > 1 for one in attributes)


def report_files(registry: Registry, version: Version, with_texts: bool) -> dict[str, Path]:
    """It quotes labelled rows, so it goes along only when it is asked for."""
    report = registry.report(version) if with_texts else None
    return {REPORT_FILE: report} if report else {}


@contextmanager
def export_draft(target: Path, names: list[str]) -> Iterator[Path]:
    """A draft, whose files of these names go into a new or empty folder if all goes well."""
    # The draft goes last, so while it is there, so may be the files of an export that was killed.
    draft = target / ".finetide-export"
    ours, is_new = {draft.name, *names} if draft.exists() else set(), not target.exists()
    if not is_new and (not target.is_dir() or {file.name for file in target.iterdir()} - ours):
        raise UserError(f"{target} is in use. Give a new or empty folder.")
    draft.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    except UserError:
        shutil.rmtree(target if is_new else draft)
        raise
    for name in set(names):
        (draft / name).replace(target / name)
    shutil.rmtree(draft)


def model_card(version: Version, record: Record) -> str:
    spec, base, data = record.spec, record.base.origin, record.data
    task = "fill-mask" if spec.task == "mlm" else "text-classification"
    header = {"library_name": "transformers", "pipeline_tag": task, "tags": ["finetide"]}
    origin = "a local checkpoint"
    if not Path(base.checkpoint).is_absolute():
        header["base_model"] = base.checkpoint
        origin = f"{markdown(base.checkpoint)} at revision `{base.revision}`"
    example = '{"text": "...", "text_pair": "..."}' if len(spec.text) == 2 else '"..."'
    call = (
        'f"... {model.tokenizer.mask_token} ..."'
        if spec.task == "mlm"
        else f"{example}, truncation=True"
    )
    splits = record.metrics
    counts = ", ".join(f"{count:,} {split}" for split, count in data.rows.items() if count)
    history = (
        f"imported from {origin}."
        if version.is_imported
        else f"trained with finetide from {origin}.\n"
        f"Its data has {counts} rows and the digest `{data.digest}`."
    )
    lines = [
        f"---\n{yaml.safe_dump(header)}---\n",
        f"# {markdown(version.name)}, version {version.version}\n",
        f"A model for {spec.purpose}, {history}\n",
        *([f"Labels: {', '.join(map(markdown, spec.labels))}\n"] if spec.labels else []),
        "## Use\n\n```python\nfrom transformers import pipeline\n",
        f'model = pipeline("{task}", "path/to/this/folder")\nmodel({call})\n```\n',
    ]
    if splits:
        lines.append(f"## Metrics\n\n| metric | {' | '.join(splits)} |")
        lines.append(f"| --- |{' --- |' * len(splits)}")
        for name in splits["validation"]:
            lines.append(f"| {name} | {' | '.join(f'{of[name]:.4f}' for of in splits.values())} |")
    if record.estimate:
        lines.append(f"\n{markdown(record.estimate.in_words())}")
    if not spec.is_stock:
        lines.append(
            "\n`pipeline` loads only the stock checkpoint in this folder. The whole model "
            "counts words too, and is what `finetide predict FOLDER`, the ONNX export and "
            "these figures use."
        )
    if shortfall := stock_shortfall(record):
        lines.append(f"{shortfall} `model.stock_only` trains a checkpoint that needs no more.")
    if spec.join:
        lines.append(
            f"\nIts text is the columns {', '.join(map(markdown, spec.join))}, in that order, with "
            "a line break between them and blank ones left out."
        )
    if spec.visible_text:
        lines.append(
            "\nIt learned from the visible text of HTML, and expects that. `finetide predict` "
            "takes the markup out. With `pipeline`, do so yourself."
        )
    if spec.task != "mlm":
        lines.append("\nA blank row has no answer. `pipeline` gives it one, which means nothing.")
    if spec.thresholds:
        lines.append(
            "\nThese use a threshold for each label, which `finetide predict` applies. With "
            "`pipeline`, apply the `thresholds` in finetide.json to the scores yourself."
        )
    elif spec.threshold is not None:
        lines.append(
            f"\nThese use a threshold of {spec.threshold:.6g}, which `finetide predict` applies. "
            "With `pipeline`, apply it to the scores yourself."
        )
    lines.append("\nThe licences of the base model and of the data apply to this model too.\n")
    return "\n".join(lines)


def stock_shortfall(record: Record) -> str | None:
    if not (figures := record.training.stock_alone):
        return None
    points = 100 * (figures.alone - figures.whole)
    return (
        f"On left-out rows, the checkpoint alone has a {record.metric} that is {abs(points):.1f} "
        f"points {'higher' if points > 0 else 'lower'} than the whole model's."
    )
