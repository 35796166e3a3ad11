"""`models export`: a version as a Hugging Face folder with a model card."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from finetide.errors import UserError
from finetide.evaluation.record import Record
from finetide.registry import migrations
from finetide.registry.versions import REPORT_FILE, Registry, Version
from finetide.spec import Spec
from finetide.system.text import listed, markdown, quoted

CARD_FILE = "README.md"

log = logging.getLogger(__name__)


def export(registry: Registry, version: Version, target: Path, with_texts: bool = False) -> None:
    source = shareable_folder(registry, version, with_texts)
    files = {file.name: file for file in source.iterdir()}
    files |= report_files(registry, version, with_texts)

    with export_draft(target, [*files, CARD_FILE]) as draft:
        for name, file in files.items():
            # Without the file's mode, as safetensors makes its files readable by their owner alone.
            shutil.copyfile(file, draft / name)
        spec = note_version(draft, version)
        (draft / CARD_FILE).write_text(model_card(version, registry.record(version)), "utf-8")

    if spec.columns:
        log.warning(
            "transformers would read only the text, and not %s. Use the folder with finetide, "
            "or export it with --format onnx.",
            listed(map(quoted, spec.columns)),
        )


def note_version(folder: Path, version: Version) -> Spec:
    """Write the version into a folder's spec, so that its answers say which gave them."""
    spec = replace(Spec.load(folder), version=version.version)
    spec.save(folder)
    return spec


def shareable_folder(registry: Registry, version: Version, with_texts: bool) -> Path:
    """The version's model folder. One that gives its training texts away needs `with_texts`."""
    folder = registry.model_folder(version)
    danger = migrations.export_danger(folder, str(version))
    if not danger:
        return folder

    if not with_texts:
        raise UserError(
            f"{danger} Train it again with `finetide run SOURCE --name {version.name}`, and export "
            f"{version.name}@latest. Or add --with-texts, for someone who may read the texts."
        )
    log.warning("%s", danger)
    return folder


def report_files(registry: Registry, version: Version, with_texts: bool) -> dict[str, Path]:
    """The report by its file's name, but only `with_texts`, as it quotes labelled rows."""
    report = registry.report(version) if with_texts else None
    return {REPORT_FILE: report} if report else {}


@contextmanager
def export_draft(target: Path, names: list[str]) -> Iterator[Path]:
    """A folder to write the named files in. If all goes well, they then move to `target`."""
    draft = target / ".finetide-export"
    is_new = not target.exists()
    if not is_new:
        _require_unused(target, draft, names)

    draft.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    except UserError:
        shutil.rmtree(target if is_new else draft)
        raise

    for name in set(names):
        (draft / name).replace(target / name)
    shutil.rmtree(draft)


def _require_unused(target: Path, draft: Path, names: list[str]) -> None:
    """Refuse a target that holds anything but what a killed export has left."""
    # The draft is removed last, so one that is still there shows that an export was killed.
    leftovers = {draft.name, *names} if draft.exists() else set()
    if not target.is_dir() or {file.name for file in target.iterdir()} - leftovers:
        raise UserError(f"{target} is in use. Give a new or empty folder.")


def model_card(version: Version, record: Record) -> str:
    """The README of an exported folder, in the form that the Hugging Face hub shows."""
    lines = [
        *_card_opening(version, record),
        *_card_usage(record.spec),
        *_card_figures(record),
        *_card_stock_notes(record),
        *_card_input_notes(record.spec),
        *_card_threshold_notes(record.spec),
        "\nThe licences of the base model and of the data apply to this model too.\n",
    ]
    return "\n".join(lines)


def _pipeline_task(spec: Spec) -> str:
    return "fill-mask" if spec.task == "mlm" else "text-classification"


def _card_opening(version: Version, record: Record) -> list[str]:
    """The hub's metadata, the title, where the model came from, and its labels."""
    spec = record.spec
    base = record.base.origin
    header = {
        "library_name": "transformers",
        "pipeline_tag": _pipeline_task(spec),
        "tags": ["finetide"],
    }
    origin = "a local checkpoint"
    if not Path(base.checkpoint).is_absolute():
        header["base_model"] = base.checkpoint
        origin = f"{markdown(base.checkpoint)} at revision `{base.revision}`"

    if version.is_imported:
        history = f"imported from {origin}."
    else:
        data = record.data
        counts = ", ".join(f"{count:,} {split}" for split, count in data.rows.items() if count)
        history = (
            f"trained with finetide from {origin}.\n"
            f"Its data has {counts} rows and the digest `{data.digest}`."
        )

    lines = [
        f"---\n{yaml.safe_dump(header)}---\n",
        f"# {markdown(version.name)}, version {version.version}\n",
        f"A model for {spec.purpose}, {history}\n",
    ]
    if spec.labels:
        lines.append(f"Labels: {', '.join(map(markdown, spec.labels))}\n")
    return lines


def _card_usage(spec: Spec) -> list[str]:
    if spec.columns:
        return [
            f"## Use\n\nIt reads {', '.join(map(markdown, spec.columns))} beside the text. "
            "The `pipeline` of transformers would leave those out.\n",
            "```\nfinetide predict path/to/this/folder --input rows.csv\n```\n",
        ]

    if spec.task == "mlm":
        arguments = 'f"... {model.tokenizer.mask_token} ..."'
    elif spec.is_pair:
        arguments = '{"text": "...", "text_pair": "..."}, truncation=True'
    else:
        arguments = '"...", truncation=True'
    return [
        "## Use\n\n```python\nfrom transformers import pipeline\n",
        f'model = pipeline("{_pipeline_task(spec)}", "path/to/this/folder")',
        f"model({arguments})\n```\n",
    ]


def _card_figures(record: Record) -> list[str]:
    by_split = record.metrics
    lines = []
    if by_split:
        lines.append(f"## Metrics\n\n| metric | {' | '.join(by_split)} |")
        lines.append(f"| --- |{' --- |' * len(by_split)}")
        for name in by_split["validation"]:
            cells = [f"{metrics[name]:.4f}" for metrics in by_split.values()]
            lines.append(f"| {name} | {' | '.join(cells)} |")
    if record.headline:
        lines.append(f"\n{markdown(record.headline.in_words())}")
    if record.estimate:
        lines.append(f"\n{markdown(record.estimate.in_words())}")
    return lines


def _card_stock_notes(record: Record) -> list[str]:
    """What is lost by loading only the stock checkpoint."""
    lines = []
    if not record.spec.is_stock:
        lines.append(
            "\n`pipeline` loads only the stock checkpoint in this folder. The whole model "
            "counts words too, and is what `finetide predict FOLDER`, the ONNX export and "
            "these figures use."
        )
    shortfall = stock_shortfall(record)
    if shortfall and record.spec.columns:
        lines.append(shortfall)
    elif shortfall:
        lines.append(f"{shortfall} `model.stock_only` trains a checkpoint that needs no more.")
    return lines


def _card_input_notes(spec: Spec) -> list[str]:
    """What `finetide predict` does to a row, and `pipeline` does not."""
    lines = []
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
    return lines


def _card_threshold_notes(spec: Spec) -> list[str]:
    if spec.thresholds:
        return [
            "\nThese use a threshold for each label, which `finetide predict` applies. With "
            "`pipeline`, apply the `thresholds` in finetide.json to the scores yourself."
        ]
    if spec.threshold is not None:
        return [
            f"\nThese use a threshold of {spec.threshold:.6g}, which `finetide predict` applies. "
            "With `pipeline`, apply it to the scores yourself."
        ]
    return []


def stock_shortfall(record: Record) -> str | None:
    """A sentence on how a ridge's stock checkpoint compares with the whole model, if known."""
    figures = record.training.stock_alone
    if not figures:
        return None

    points = 100 * (figures.alone - figures.whole)
    direction = "higher" if points > 0 else "lower"
    return (
        f"On left-out rows, the checkpoint alone has a {record.metric} that is {abs(points):.1f} "
        f"points {direction} than the whole model's."
    )
