"""`finetide models`: what is registered, and which version is champion."""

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
)
from finetide.cli.summary import print_estimate
from finetide.errors import UserError, if_a_write_fails
from finetide.system.progress import status
from finetide.system.text import listed, printable, quoted

if TYPE_CHECKING:
    from finetide.registry.versions import Registry, Version

app = typer.Typer(
    no_args_is_help=True, help="List, show, promote, roll back, export, import and prune."
)
Registered = Annotated[str, typer.Argument(help="NAME (its champion), NAME@3 or NAME@latest.")]
Name = Annotated[str, typer.Argument(help="A registered model's name.")]
_SHOWN = (
    *("flow_run_id", "base", "parents", "baseline", "yardstick", "out_of_fold", "candidates"),
    *("automation", "libraries"),
)
_SHOWN_OF_TRAINING = (
    *("learning_rate", "best_epoch", "seconds", "device", "precision", "processes", "forward"),
    *("stepping", "temperature"),
)


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only this model.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered versions."""
    from finetide.registry.champion import decision_of

    registry = _registry()
    if name:
        registry.get(f"{name}@latest")
    versions = [v for one in ([name] if name else registry.names()) for v in registry.versions(one)]
    if as_json:
        return print_json([_listed(version) for version in versions])
    if not versions:
        return out.print("No model is registered yet. `finetide quickstart` makes one.")
    rows = [
        [
            v,
            "(pruned)" if v.is_pruned else ", ".join(v.aliases),
            _headline(v),
            d.in_brief() if (d := decision_of(v)) else "(imported)" * v.is_imported,
            v.created[:16].replace("T", " "),
        ]
        for v in versions
    ]
    return print_table(["model", "aliases", "held-out", "gate", "created (UTC)"], rows)


@app.command()
def show(model: Registered, as_json: Json = False) -> None:
    """Show a version's metrics, the gate's decision, and where it came from."""
    import yaml

    from finetide.system.files import plain
    from finetide.system.text import without_secrets

    registry = _registry()
    version = registry.get(model)
    record, report = registry.record(version), registry.report(version)
    facts: dict[str, Any] = _listed(version) | {
        "path": None if version.is_pruned else str(registry.model_folder(version)),
        "report": str(report) if report else None,
        "tracking_uri": without_secrets(registry.uri),
        **{key: getattr(record, key) for key in _SHOWN},
        "base": record.base.model_dump(exclude_none=True),
        "estimate": record.estimate,
        "classes": record.classes,
        "spec": record.spec.as_json(),
        "data": {key: record.data[key] for key in ("digest", "rows")},
        "training": {
            key: None if version.is_imported else record.training[key] for key in _SHOWN_OF_TRAINING
        },
        "config": record.config,
    }
    if as_json:
        return print_json(facts)
    print_estimate(facts.pop("estimate"), facts.pop("classes"))
    out.print()
    facts |= {
        key: _readable(facts[key])
        for key in ("metrics", "baseline", "yardstick", "out_of_fold", "training")
    }
    facts["config"]["data"] = _readable(facts["config"]["data"])
    text = yaml.safe_dump(
        plain(facts),
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=100,
    )
    return out.print(printable(text.rstrip()))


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
    registry, figures = _registry(), None
    version = registry.get(model)
    if form == Format.ONNX:
        with status("Converting"):
            from finetide.inference.onnx_export import export_onnx

            trust = registry.record(version).config["model"]["trust_remote_code"]
            figures = export_onnx(registry, version, folder, int8, trust, force, with_texts)
    else:
        export_folder(registry, version, folder, with_texts)
    size = sum(file.stat().st_size for file in folder.iterdir())
    if as_json:
        about = {"name": version.name, "version": version.version, "path": str(folder.resolve())}
        return print_json(about | {"format": form, "bytes": size, "quantization": figures})
    if figures:
        rows = [[name, value, figures["int8"][name]] for name, value in figures["fp32"].items()]
        print_table([f"on {figures['rows']:,} test rows", "fp32", "int8"], rows)
    out.print(f"Wrote {version} to {folder} ({decimal(size)}). Its README.md shows how to load it.")
    if form == Format.TRANSFORMERS and (shortfall := stock_shortfall(registry.record(version))):
        out.print(f"transformers loads only its stock checkpoint. {shortfall}")
    if with_texts and registry.report(version):
        out.print("report.html quotes labelled rows, so look at it before you publish the folder.")
    return None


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

        known = len((registry := _registry()).versions(name))
        with if_a_write_fails(lambda: _left_by_import(registry, name, known)):
            version = import_model(registry, source, config, classes or [])
    if as_json:
        return print_json(_listed(version))
    if labels := registry.record(version).spec.labels:
        out.print(printable(f"Its classes are {listed(map(quoted, labels), 20)}."))
    if "champion" in version.aliases:
        return out.print(f"{version} is the champion. `finetide run --name {name}` challenges it.")
    return out.print(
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
        return print_json({"versions": list(freed), "bytes": sum(freed.values())})
    if not freed:
        return out.print(f"'{name}' has nothing to prune with --keep {keep}.")
    return out.print(
        f"{'Would free' if dry_run else 'Freed'} {decimal(sum(freed.values()))}: the weights of "
        f"versions {', '.join(map(str, freed))}. Their records and reports stay."
    )


def _left_by_import(registry: "Registry", name: str, known: int) -> str:
    try:
        new = registry.versions(name)[known:]
    except Exception:  # SQLite cannot be read until it has undone the broken write
        return "The import is unfinished, and the champion has not changed."
    return f"{new[-1]} is registered, but is not the champion." if new else "No version was added."


def _registry() -> "Registry":
    from finetide.registry.versions import Registry

    return Registry()


def _listed(version: "Version") -> dict[str, Any]:
    from finetide.registry.champion import decision_of

    decision = decision_of(version)
    return {
        **{
            key: getattr(version, key)
            for key in ("name", "version", "aliases", "created", "metrics")
        },
        "pruned": version.is_pruned,
        "gate": {"verdict": decision.verdict, "reason": decision.reason} if decision else None,
    }


def _readable(value: Any) -> Any:
    """Without what is not set, and with numbers of four digits."""
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items() if item is not None}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _headline(version: "Version") -> str:
    values = version.metrics.get("test") or version.metrics.get("validation", {})
    return ", ".join(f"{name} {value:.3f}" for name, value in list(values.items())[:2])


def _announce(what: str, version: "Version", as_json: bool) -> None:
    if as_json:
        print_json(_listed(_registry().get(str(version))))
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
