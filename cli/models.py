"""`finetide models`: what is registered, and which version is champion."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from finetide.cli.common import (
    Json,
    Settings,
    out,
    overrides_from,
    print_json,
    print_table,
    quiet_prefect,
    say,
)
from finetide.cli.details import print_estimate
from finetide.cli.summary import weakest_classes
from finetide.errors import UserError, if_a_write_fails
from finetide.system.files import plain
from finetide.system.progress import status
from finetide.system.text import counted, listed, printable, quoted, without_secrets

if TYPE_CHECKING:
    from finetide.evaluation.headline import Headline
    from finetide.evaluation.record import Record
    from finetide.registry.versions import Registry, Version

app = typer.Typer(
    no_args_is_help=True, help="List, show, promote, roll back, export, import, prune and delete."
)
Registered = Annotated[str, typer.Argument(help="NAME (its champion), NAME@3 or NAME@latest.")]
Name = Annotated[str, typer.Argument(help="A registered model's name.")]

# What `show` gives of a record, of the data and of the training. The rest is for the report.
_SHOWN = (
    "flow_run_id",
    "base",
    "parents",
    "baseline",
    "yardstick",
    "out_of_fold",
    "candidates",
    "automation",
    "libraries",
    "estimate",
    "classes",
    "levels",
    "sure_paths",
    "takeover",
    "columns",
    "spec",
    "data",
    "training",
    "config",
)
_SHOWN_OF_DATA = ("digest", "rows")
_SHOWN_OF_TRAINING = (
    "learning_rate",
    "best_epoch",
    "seconds",
    "device",
    "precision",
    "processes",
    "forward",
    "stepping",
    "temperature",
)


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered versions."""
    registry = _registry()
    if name:
        registry.get(f"{name}@latest")  # explains a name that is not there
    names = [name] if name else registry.names()
    versions = [version for model in names for version in registry.versions(model)]

    if as_json:
        print_json([_as_json(registry, version) for version in versions])
    elif versions:
        header = ["model", "aliases", "how good (90% range)", "gate", "created (UTC)"]
        print_table(header, [_as_table_row(registry, version) for version in versions])
    else:
        out.print("No model is registered yet. `finetide quickstart` makes one.")


@app.command()
def show(
    model: Registered,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Add all its figures and settings.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show how good a version is, the gate's decision, and where it came from."""
    registry = _registry()
    version = registry.get(model)
    record = registry.record(version)
    facts = _facts(registry, version, record)
    if as_json:
        print_json(facts)
        return

    _print_in_brief(registry, version, record)
    if verbose:
        _print_all(record, facts)


@app.command()
def promote(
    name: Annotated[str, typer.Argument(help="A registered model's name, or NAME@VERSION.")],
    version: Annotated[str | None, typer.Argument(help="A number, or latest.")] = None,
    as_json: Json = False,
) -> None:
    """Make a version the champion, whatever the gate said."""
    from finetide.registry import champion

    if version is None:
        name, _, version = name.partition("@")
    if not version:
        raise UserError(f"Say which version, as in `finetide models promote {name} latest`.")
    with if_a_write_fails(lambda: "The champion has not changed."):
        promoted = champion.promote(_registry(), name, version)
    _announce("promoted", promoted, as_json)


@app.command()
def rollback(name: Name, as_json: Json = False) -> None:
    """Go back to the champion before this one. No later run undoes it."""
    from finetide.registry import champion

    _announce("rolled-back", champion.rollback(_registry(), name), as_json)


class Format(StrEnum):
    TRANSFORMERS = "transformers"
    ONNX = "onnx"


@app.command()
def export(
    model: Registered,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    form: Annotated[
        Format, typer.Option("--format", help="onnx needs neither Python nor torch.")
    ] = Format.TRANSFORMERS,
    int8: Annotated[
        bool, typer.Option("--int8", help="A quarter of the size, unless that is clearly worse.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Write int8 even if it is worse.")] = False,
    with_texts: Annotated[
        bool, typer.Option("--with-texts", help="Let labelled texts go along, as in report.html.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a version as a Hugging Face folder with a model card, or in ONNX form."""
    from finetide.registry.export import export as export_folder
    from finetide.registry.export import stock_shortfall

    if int8 and form != Format.ONNX:
        raise UserError("--int8 is for ONNX models. Add --format onnx.")

    registry = _registry()
    version = registry.get(model)
    record = registry.record(version)

    quantization = None
    if form == Format.ONNX:
        with status("Converting"):
            from finetide.inference.onnx_export import export_onnx

            trust = record.settings.model.trust_remote_code
            quantization = export_onnx(registry, version, folder, int8, trust, force, with_texts)
    else:
        export_folder(registry, version, folder, with_texts)
    size = sum(file.stat().st_size for file in folder.iterdir())

    if as_json:
        about = {"name": version.name, "version": version.version, "path": str(folder.resolve())}
        print_json(about | {"format": form, "bytes": size, "quantization": quantization})
        return

    if quantization:
        _print_quantization(quantization)
    out.print(f"Wrote {version} to {folder} ({decimal(size)}). Its README.md shows how to load it.")
    shortfall = stock_shortfall(record)
    if shortfall and form == Format.TRANSFORMERS:
        out.print(f"transformers loads only its stock checkpoint. {shortfall}")
    if with_texts and registry.report(version):
        out.print("report.html quotes labelled rows, so look at it before you publish the folder.")


@app.command("import")
def import_version(
    source: Annotated[str, typer.Argument(help="A folder or a hub id.")],
    name: Annotated[str, typer.Option(help="The name to register it under.")],
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="Your name for each of its outputs, in their order."),
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Register a classifier that was trained elsewhere, as the champion to beat."""
    from finetide.config.loading import changed

    config = changed({}, overrides_from(settings, {"data.source": "-", "name": name}))
    config.data.source = None
    with status("Importing"):
        from finetide.registry.importing import import_model

        registry = _registry()
        versions_before = len(registry.versions(name))
        with if_a_write_fails(lambda: _left_by_import(registry, name, versions_before)):
            version = import_model(registry, source, config, classes or [])

    if as_json:
        print_json(_as_json(registry, version))
        return

    labels = registry.record(version).spec.labels
    if labels:
        out.print(printable(f"Its classes are {listed(map(quoted, labels), 20)}."))
    if "champion" in version.aliases:
        out.print(f"{version} is the champion. `finetide run --name {name}` challenges it.")
    else:
        out.print(
            f"{version} is registered. `finetide models promote {version}` makes it the champion."
        )


@app.command()
def prune(
    name: Name,
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest versions stay.")] = 5,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Free old versions' weights. The champion, the one before it and any with an alias stay."""
    from finetide.registry.retention import prune_versions
    from finetide.store.store import Store

    freed = prune_versions(_registry(), Store(), name, keep, dry_run)
    if as_json:
        print_json({"versions": list(freed), "bytes": sum(freed.values())})
    elif freed:
        verb = "Would free" if dry_run else "Freed"
        out.print(
            f"{verb} {decimal(sum(freed.values()))}: the weights of "
            f"versions {', '.join(map(str, freed))}. Their records and reports stay."
        )
    else:
        out.print(f"'{name}' has nothing to prune with --keep {keep}.")


@app.command()
def delete(
    model: Annotated[str, typer.Argument(help="NAME for all its versions, or NAME@3 for one.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a model or one version for good, with its weights, records, reports and texts."""
    from finetide.registry.deleting import delete_versions, versions_to_delete
    from finetide.store.store import Store

    registry = _registry()
    versions = versions_to_delete(registry, model)
    name = versions[0].name
    is_whole = versions == registry.versions(name)
    what = f"'{name}' with its {counted(len(versions), 'version')}" if is_whole else versions[0]
    if not yes:
        _confirm(f"Delete {what}? This cannot be undone.")

    delete_versions(registry, Store(), versions)
    if as_json:
        print_json({"name": name, "versions": [version.version for version in versions]})
        return
    out.print(f"Deleted {what}. The store keeps its rows until `finetide cache prune` takes them.")
    if is_whole:
        out.print("If its config is deployed, the next run trains it anew.")


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise UserError(f"{question} There is no terminal to ask in, so add --yes.")
    if not typer.confirm(question, err=True):
        raise UserError("Nothing was deleted.")


def _registry() -> "Registry":
    from finetide.registry.versions import Registry

    return Registry()


def _headline(registry: "Registry", version: "Version") -> "Headline | None":
    try:
        return registry.record(version).headline
    except UserError:  # a version with no record is still listed
        return None


def _when(version: "Version") -> str:
    return version.created[:16].replace("T", " ")


def _as_json(registry: "Registry", version: "Version") -> dict[str, Any]:
    from finetide.registry.decisions import decision_of

    decision = decision_of(version)
    return {
        "name": version.name,
        "version": version.version,
        "aliases": version.aliases,
        "created": version.created,
        "headline": _headline(registry, version),
        "metrics": version.metrics,
        "pruned": version.is_pruned,
        "gate": {"verdict": decision.verdict, "reason": decision.reason} if decision else None,
    }


def _as_table_row(registry: "Registry", version: "Version") -> list[object]:
    from finetide.registry.decisions import decision_of

    decision = decision_of(version)
    unjudged = "(imported)" if version.is_imported else ""
    headline = _headline(registry, version)
    return [
        version,
        "(pruned)" if version.is_pruned else ", ".join(version.aliases),
        headline.in_brief() if headline else "",
        decision.in_brief() if decision else unjudged,
        _when(version),
    ]


def _facts(registry: "Registry", version: "Version", record: "Record") -> dict[str, Any]:
    """What `show --json` prints."""
    report = registry.report(version)
    places = {
        "path": None if version.is_pruned else str(registry.model_folder(version)),
        "report": str(report) if report else None,
        "tracking_uri": without_secrets(registry.uri),
    }

    values = record.model_dump()
    shown = {key: values[key] for key in _SHOWN}
    shown["base"] = record.base.model_dump(exclude_none=True)
    shown["data"] = {key: values["data"][key] for key in _SHOWN_OF_DATA}
    training = {} if version.is_imported else values["training"]
    shown["training"] = {key: training.get(key) for key in _SHOWN_OF_TRAINING}
    return _as_json(registry, version) | places | shown


def _print_in_brief(registry: "Registry", version: "Version", record: "Record") -> None:
    from finetide.registry.decisions import decision_of

    if record.headline:
        say(record.headline.in_words(str(version)))
    else:
        say(f"{version} has no figures. `finetide evaluate {version} SOURCE` measures it.")
    if record.takeover:
        say(record.takeover.in_words())
    for line in weakest_classes(record.classes):
        say(line)

    decision = decision_of(version)
    origin = next(iter(record.parents), record.base.checkpoint)
    rows = "" if version.is_imported else f", with {counted(sum(record.data.rows.values()), 'row')}"
    facts = {
        "In use": _in_use(registry, version),
        "Gate": decision.in_words() if decision else None,
        "Made": f"{_when(version)} UTC from {origin}{rows}",
        "Weights": "pruned" if version.is_pruned else None,
        "Report": registry.report(version),
    }
    for title, fact in facts.items():
        if fact:
            out.print(printable(f"{title + ':':<8} {fact}"))


def _in_use(registry: "Registry", version: "Version") -> str:
    """It names whoever overruled the gate, whose verdict would otherwise seem to contradict it."""
    from finetide.registry.promotions import standing_of

    standing = standing_of(registry, version)
    if not standing.is_in_use:
        return f"no, version {standing.champion} is" if standing.champion else "no"
    if standing.promotion and standing.promotion.by != "gate":
        return f"yes. {standing.promotion.in_words()}"
    return "yes, it is the champion"


def _print_all(record: "Record", facts: dict[str, Any]) -> None:
    import yaml

    print_estimate(record.estimate, record.classes, record.levels)
    out.print()
    del facts["estimate"], facts["classes"], facts["levels"], facts["headline"]
    for key in ("metrics", "baseline", "yardstick", "out_of_fold", "takeover", "training"):
        facts[key] = _readable(facts[key])
    facts["config"]["data"] = _readable(facts["config"]["data"])
    text = yaml.safe_dump(
        plain(facts), sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
    out.print(printable(text.rstrip()))


def _readable(value: Any) -> Any:
    """A value without what is not set in it, and with numbers of four digits."""
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items() if item is not None}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _print_quantization(figures: dict[str, Any]) -> None:
    rows = [[name, value, figures["int8"][name]] for name, value in figures["fp32"].items()]
    print_table([f"on {figures['rows']:,} test rows", "fp32", "int8"], rows)


def _left_by_import(registry: "Registry", name: str, versions_before: int) -> str:
    """What an import has done, after a write that failed."""
    try:
        new = registry.versions(name)[versions_before:]
    except Exception:  # SQLite cannot be read until it has undone the broken write
        return "The import is unfinished, and the champion has not changed."
    return f"{new[-1]} is registered, but is not the champion." if new else "No version was added."


def _announce(what: str, version: "Version", as_json: bool) -> None:
    """Tell the user of a new champion, and any Prefect server too."""
    if as_json:
        registry = _registry()
        print_json(_as_json(registry, registry.get(str(version))))
    else:
        out.print(f"{version} is the champion.")

    quiet_prefect()
    from finetide.flows import server
    from finetide.tasks import events

    if server.is_configured():
        with server.connected(check=False):
            events.about_model(
                what, version, f"A person made version {version.version} the champion."
            )
