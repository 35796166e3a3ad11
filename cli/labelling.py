"""`finetide label`, `finetide review` and `finetide monitor`."""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from finetide.cli.common import (
    Json,
    Label,
    Settings,
    Texts,
    before_a_flow,
    out,
    overrides_from,
    print_json,
    print_table,
    say,
)
from finetide.cli.run import Effort
from finetide.errors import UserError
from finetide.system.files import plain
from finetide.system.progress import status
from finetide.system.text import counted, printable, without_secrets

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.config.data import DataConfig
    from finetide.flows.review import Review
    from finetide.labelling.page.session import Session
    from finetide.labelling.review_file import Row

Name = Annotated[str, typer.Argument(help="A registered model's name, or its .yaml config.")]
_READING = tuple(
    f"data.{key}="
    for key in (
        *("text", "join", "encoding", "separator", "quoting", "line_ends"),
        *("header", "title_rows", "empty_rows", "sheet"),
    )
)


def label(
    source: Annotated[str, typer.Argument(help="The texts: any source, or a .yaml config.")],
    name: Annotated[
        str | None, typer.Option(help="The model's name or its .yaml. By default, the source's.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME[: DESCRIPTION]", help="Give it once for each class."),
    ] = None,
    multilabel: Annotated[
        bool, typer.Option("--multilabel", help="A row may have several labels, or none.")
    ] = False,
    answers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where answers are kept: .jsonl or .csv.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, set FINETIDE_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8100,
    columns: Texts = None,
    label_column: Label = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Label texts in a page whose model learns as you go. No labels are needed to start."""
    from finetide.config import load_config
    from finetide.inference.serving.server import required_token
    from finetide.system import secret
    from finetide.system.sockets import address_of, listening

    def is_config(path: str | None) -> bool:
        return str(path).lower().endswith((".yaml", ".yml"))

    def ready(sitting: "Session") -> None:
        address, project = address_of(host, port), sitting.project
        # A token of the user's own is never printed. The page asks for it.
        url = address if token else secret.printable_link(address, page_secret)
        about = {"name": project.config.name, "url": url, "answers": str(project.answers_file)}
        if as_json:
            print_json(about | {"config": str(project.config_file)})
        else:
            out.print(f"Label {counted(len(sitting.pool.ids), 'text')} at {url}")
            say(f"Each answer is saved in {project.answers_file}. Ctrl-C stops the page.")
        sys.stdout.flush()
        has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}
        if has_screen and out.is_terminal and not as_json:
            secret.open_in_browser(address, page_secret)

    token = required_token(host, "read and label the texts")
    page_secret = token or secret.of_workspace()
    own = load_config(str(name)) if is_config(name) else None
    theirs = [one for one in settings or () if one.startswith(_READING)]
    flags = {"name": own.name if own else name, "data.text": columns, "data.label": label_column}
    given = load_config(source, overrides_from(theirs, flags))
    ours = overrides_from([one for one in settings or () if one not in theirs], {})
    parts = (re.split(r":\s|:$", one, maxsplit=1) for one in classes or ())
    described = {one: " ".join(words).strip() for one, *words in parts}
    with suppress(KeyboardInterrupt), listening(host, port, "the page") as listener:
        with status("Reading the texts"):
            from finetide.labelling.page import server
            from finetide.labelling.page.project import open_project
            from finetide.steps.context import Context

            context, own = Context(name=str(given.name)), given if is_config(source) else own
            project = open_project(context, given, own, ours, answers, described, multilabel)
        server.serve(context, project, listener, page_secret, bool(token), ready)


def review(
    name: Name,
    output: Annotated[
        Path, typer.Option(help="The file to fill in: .xlsx, .csv, or .json for Label Studio.")
    ],
    unlabelled: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="Texts to choose from. By default, the data's blank rows and the server's log.",
        ),
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(min=1, max=5000, help="The length of each list. By default, up to 100."),
    ] = None,
    effort: Annotated[
        Effort | None, typer.Option(help="thorough also fine-tunes, to find wrong labels.")
    ] = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the labels that look wrong and the rows to label next, for a person to fill in."""
    from finetide.config.loading import changed
    from finetide.data.sources.finding import has_data
    from finetide.labelling import review_file

    review_file.check_writable(output)
    config, model = _config_and_model(name)
    # The data has been read before, so settings on how to read a file are about the new one.
    theirs = [one for one in settings or () if unlabelled and one.startswith(_READING)]
    ours = [one for one in settings or () if one not in theirs]
    config = changed(config, overrides_from(ours, {"effort": effort}))
    pool, source = _reading(unlabelled, columns, theirs), str(config.data.source)
    if Path(source).is_absolute() and not has_data(source):
        raise UserError(
            f"The data of '{config.name}' is no longer at {source}. "
            "Say where it is with --set data.source=PATH."
        )
    with before_a_flow():
        from finetide.flows.review import review as flow

        found = flow(config, model, pool, rows)
    listed = _with_context(found.suspects, config.data, found)
    listed += _with_context(found.next, pool if pool.source else config.data, found)
    review_file.write(listed, found.spec, found.model, output)
    if not as_json:
        return _summarise(found, config, output)
    lists = {
        key: [
            {k: v for k, v in plain(row).items() if v not in (None, {})}
            for row in getattr(found, key)
        ]
        for key in ("suspects", "next")
    }
    about = {"model": found.model, "output": str(output), "learning_curve": found.learning_curve}
    return print_json(about | {"unlabelled_rows": found.unlabelled_rows} | lists)


def _with_context(rows: list["Row"], data: "DataConfig", found: "Review") -> list["Row"]:
    """From a source on this machine, if it is a plain table."""
    from finetide.data.batch.unlabelled import Source
    from finetide.data.sources.finding import local_files

    with suppress(UserError):
        if rows and local_files(str(data.source)):
            source, label = Source.read(str(data.source), data, found.spec), found.spec.label
            return [replace(r, context=source.context(int(r.id[1:], 16), label)) for r in rows]
    return list(rows)


def _summarise(found: "Review", config: "Config", output: Path) -> None:
    curve = found.learning_curve
    out.print()
    print_table(["labelled rows", *(f"{n:,}" for n in curve.rows)], [[curve.metric, *curve.scores]])
    say(f"\n{curve.in_words()}")
    say(
        f"Wrote {output}: {counted(len(found.suspects), 'label')} to check, and "
        f"{len(found.next):,} of {counted(found.unlabelled_rows, 'unlabelled row')} to label."
    )
    if not found.unlabelled_rows:
        say("To have rows to label chosen too, give new texts as --unlabelled SOURCE.")
    place = output.resolve()
    if any(place.is_relative_to(one) or place.match(one) for one in config.data.corrections or ()):
        say("Fill in 'your label'. The next run takes the answers, as data.corrections has it.")
    elif folders := [one for one in config.data.corrections or () if not Path(one).suffix]:
        say(f"Fill in 'your label', and move the file to {folders[0]}. The next run takes it.")
    else:
        say("Fill in 'your label', name the file in the config's data.corrections, and run again.")


def monitor(
    name: Name,
    input_file: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="SOURCE",
            help="Recent texts, or a server's log. By default, the config's.",
        ),
    ] = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Say whether recent texts have drifted from the champion's rows. It needs no labels."""
    from finetide.config.loading import changed

    config, model = _config_and_model(name)
    ours = [one for one in settings or () if not one.startswith("data.")]
    config = changed(config, overrides_from(ours, {}))
    if not (source := input_file or config.monitored):
        raise UserError("Give the recent texts as --input SOURCE.")
    recent = _reading(source, columns, settings)
    with before_a_flow():
        from finetide.flows import server
        from finetide.flows.monitor import check

        # A temporary server has no one to pass an event on to.
        found = check(config, model, recent, announce=server.is_configured())
    if as_json:
        return print_json({"model": model} | plain(found))
    if found.signals:
        print_table(*found.table())
        out.print()
    say(found.reason)
    for group in found.groups:
        say(f"\n{counted(group.rows, 'new text')} about: {', '.join(group.words)}")
        for example in group.examples:
            out.print(printable(f"  {' '.join(example.split())}"))
    if found.drifted:
        command = ["review", name, "--unlabelled", without_secrets(source), "--output=review.xlsx"]
        out.print(printable(f"\nNext: finetide {shlex.join(command)}"))
    return None


def _config_and_model(name: str) -> tuple["Config", str]:
    """The file's config or else the name's last, and the champion or else the last version."""
    from finetide.config import load_config
    from finetide.config.legacy import stored_config
    from finetide.registry.versions import Registry

    registry, config = Registry(), None
    if name.lower().endswith((".yaml", ".yml")):
        name = str((config := load_config(name)).name)
    is_chosen = "@" in name or registry.champion(name)
    version = registry.get(name if is_chosen else f"{name}@latest")
    if registry.record(version).spec.task == "mlm":
        raise UserError(f"'{version.name}' is a language model. Give a classifier's name.")
    trained = [one for one in registry.versions(version.name) if not one.is_imported]
    if not config and not trained:
        raise UserError(
            f"'{version.name}' was imported, so it has no rows. Train it first: "
            f"`finetide run SOURCE --name {version.name}`."
        )
    return config or stored_config(registry.record(trained[-1]).config), str(version)


def _reading(
    source: str | None, columns: list[str] | None, settings: list[str] | None
) -> "DataConfig":
    """Where texts are, and how to read them: the export's own settings are for other files."""
    from finetide.config.data import DataConfig
    from finetide.config.loading import changed

    if not source:
        return DataConfig()
    return changed({}, overrides_from(settings, {"data.source": source, "data.text": columns})).data
