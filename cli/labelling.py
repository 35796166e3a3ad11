"""`finetide label`, `finetide review` and `finetide monitor`."""

import os
import re
import shlex
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finetide.cli.common import (
    Columns,
    Json,
    Label,
    Levels,
    MachineLabel,
    Query,
    Settings,
    TableName,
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
from finetide.system.databases import is_database
from finetide.system.files import plain
from finetide.system.progress import status
from finetide.system.text import counted, printable, without_secrets

if TYPE_CHECKING:
    from finetide.config import Config
    from finetide.config.data import DataConfig
    from finetide.labelling.drift import Drift
    from finetide.labelling.page.session import Session
    from finetide.labelling.review import Review
    from finetide.labelling.review_file import ReviewRow

Name = Annotated[str, typer.Argument(help="A registered model's name, or its .yaml config.")]
_CHOOSING_ROWS = ("data.query=", "data.table=")
# The settings that say how to read a file of texts, as `--set` begins them.
_READER_SETTINGS = (
    *_CHOOSING_ROWS,
    "data.text=",
    "data.join=",
    "data.encoding=",
    "data.separator=",
    "data.quoting=",
    "data.line_ends=",
    "data.header=",
    "data.title_rows=",
    "data.empty_rows=",
    "data.sheet=",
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
    query: Query = None,
    table: TableName = None,
    columns: Texts = None,
    label_column: Label = None,
    beside: Columns = None,
    levels: Levels = None,
    machine_label: MachineLabel = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Label texts in a page whose model learns as you go. No labels are needed to start."""
    from finetide.config import load_config
    from finetide.inference.serving.server import required_token
    from finetide.system import secret
    from finetide.system.sockets import address_of, listening

    token = required_token(host, "read and label the texts")
    page_secret = token or secret.of_workspace()

    own_config = None
    if name and _is_config_file(name):
        own_config = load_config(name)
        name = own_config.name
    reader_settings, other_settings = _split_settings(settings)
    flags = {"name": name, "data.text": columns, "data.label": label_column}
    if _is_config_file(source):  # a query chooses the texts, and leaves the config's data alone
        own_settings = [one for one in reader_settings if not one.startswith(_CHOOSING_ROWS)]
        own_config = load_config(source, overrides_from(own_settings, flags))
        flags["name"] = own_config.name
    flags |= {"data.query": query, "data.table": table}
    texts_config = load_config(source, overrides_from(reader_settings, flags))
    name_flags = {
        "data.columns": beside,
        "data.levels": levels,
        "data.machine_label": machine_label,
    }

    def on_ready(session: "Session") -> None:
        address = address_of(host, port)
        # A token of the user's own is never printed. The page asks for it.
        link = address if token else secret.printable_link(address, page_secret)
        _announce_page(session, link, as_json=as_json)
        if _has_screen() and out.is_terminal and not as_json:
            secret.open_in_browser(address, page_secret)

    with suppress(KeyboardInterrupt), listening(host, port, "the page") as listener:
        with status("Reading the texts"):
            from finetide.labelling.page.project import open_project
            from finetide.labelling.page.server import serve
            from finetide.steps.context import Context

            context = Context(name=str(texts_config.name))
            project = open_project(
                context,
                texts_config,
                own_config,
                overrides_from(other_settings, name_flags),
                answers=answers,
                classes=dict(map(_name_and_description, classes or ())),
                is_multilabel=multilabel,
            )
        serve(context, project, listener, page_secret, is_shared=bool(token), on_ready=on_ready)


def _name_and_description(class_flag: str) -> tuple[str, str]:
    """A colon with no space after it belongs to the name, as in `area:billing`."""
    name, *description = re.split(r":\s|:$", class_flag, maxsplit=1)
    return name, "".join(description).strip()


def _announce_page(session: "Session", link: str, *, as_json: bool) -> None:
    project = session.project
    if as_json:
        files = {"answers": str(project.answers_file), "config": str(project.config_file)}
        print_json({"name": project.config.name, "url": link, **files})
    else:
        out.print(f"Label {counted(len(session.pool.ids), 'text')} at {link}")
        say(f"Each answer is saved in {project.answers_file}. Ctrl-C stops the page.")
    sys.stdout.flush()


def _has_screen() -> bool:
    return sys.platform == "darwin" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def review(
    name: Name,
    output: Annotated[
        Path, typer.Option(help="The file to fill in: .xlsx, .csv, or .json for Label Studio.")
    ],
    unlabelled: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="Texts to choose from. By default, the data's rows that no person has labelled, "
            "and the server's log.",
        ),
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(min=1, max=5000, help="The length of each list. By default, up to 100."),
    ] = None,
    effort: Annotated[
        Effort | None,
        typer.Option(help="thorough reads a larger encoder too, to find wrong labels."),
    ] = None,
    query: Query = None,
    table: TableName = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the labels that look wrong and the rows to label next, for a person to fill in."""
    from finetide.config.loading import changed
    from finetide.labelling import review_file

    review_file.check_writable(output)
    config, model = _config_and_model(name)
    reader_settings: list[str] = []
    # The data has been read before, so those settings are about the new texts.
    if unlabelled or query or table:
        reader_settings, settings = _split_settings(settings)
    config = changed(config, overrides_from(settings, {"effort": effort}))
    if query or table:
        unlabelled = unlabelled or config.data.source
    pool = _texts_config(unlabelled, columns, reader_settings, query, table)
    if pool.source and without_secrets(pool.source) == config.data.source:
        config = changed(config, {"data.source": pool.source})  # which may have its password
    _check_data_is_there(config)

    with before_a_flow():
        from finetide.flows.review import review as review_flow
        from finetide.labelling.review import with_context

        result = review_flow(config, model, pool, rows)

    suspects = with_context(result.suspects, config.data, config, result.spec)
    to_label = with_context(result.next, pool if pool.source else config.data, config, result.spec)
    review_file.write(suspects + to_label, result.spec, result.model, output)
    if as_json:
        print_json(_review_as_json(result, output))
    else:
        _print_review(result, config, output)


def _check_data_is_there(config: "Config") -> None:
    from finetide.data.sources.finding import has_data

    source = str(config.data.source)
    if Path(source).is_absolute() and not is_database(source) and not has_data(source):
        raise UserError(
            f"The data of '{config.name}' is no longer at {source}. "
            "Say where it is with --set data.source=PATH."
        )


def _review_as_json(result: "Review", output: Path) -> dict[str, Any]:
    def filled_fields(row: "ReviewRow") -> dict[str, Any]:
        return {name: value for name, value in plain(row).items() if value not in (None, {})}

    return {
        "model": result.model,
        "output": str(output),
        "learning_curve": result.learning_curve,
        "unlabelled_rows": result.unlabelled_rows,
        "suspects": [filled_fields(row) for row in result.suspects],
        "next": [filled_fields(row) for row in result.next],
    }


def _print_review(result: "Review", config: "Config", output: Path) -> None:
    from finetide.data.review_format import AT_RANDOM, DISPUTED

    out.print()
    curve = result.learning_curve
    if curve:
        sizes = [f"{rows:,}" for rows in curve.rows]
        print_table(["labelled rows", *sizes], [[curve.metric, *curve.scores]])
        say(f"\n{curve.in_words()}")

    say(
        f"Wrote {output}: {counted(len(result.suspects), 'label')} to check, and "
        f"{len(result.next):,} of {counted(result.unlabelled_rows, 'unlabelled row')} to label."
    )
    reasons = Counter(row.reason for row in result.next)
    if reasons[DISPUTED]:
        say(
            f"Model and machine disagree on {reasons[DISPUTED]:,} of them, which will teach. "
            f"The {reasons[AT_RANDOM]:,} that were chosen at random will measure both."
        )
    if not result.unlabelled_rows:
        say("To have rows to label chosen too, give new texts as --unlabelled SOURCE.")

    corrections = [place for place in config.data.corrections or () if not is_database(place)]
    folders = [place for place in corrections if not Path(place).suffix]
    written = output.resolve()
    if any(written.is_relative_to(place) or written.match(place) for place in corrections):
        say("Fill in 'your label'. The next run takes the answers, as data.corrections has it.")
    elif folders:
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
    query: Query = None,
    table: TableName = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Say whether recent texts have drifted from the champion's rows. It needs no labels."""
    from finetide.config.loading import changed

    config, model = _config_and_model(name)
    # The name's own data is not read, so every setting of `data` is about the recent texts.
    other_settings = [setting for setting in settings or () if not setting.startswith("data.")]
    config = changed(config, overrides_from(other_settings, {}))
    source = input_file or config.monitored
    if not input_file and (query or table):
        source = source if source and is_database(source) else config.data.source
    elif not input_file and config.monitor:
        query = config.monitor.query
        table = config.monitor.table
    if not source:
        raise UserError("Give the recent texts as --input SOURCE.")
    recent = _texts_config(source, columns, settings, query, table)

    with before_a_flow():
        from finetide.flows import server
        from finetide.flows.monitor import check

        # A temporary server has no one to pass an event on to.
        drift = check(config, model, recent, announce=server.is_configured())

    if as_json:
        print_json({"model": model} | plain(drift))
    else:
        _print_drift(drift, name, recent, source)


def _print_drift(drift: "Drift", name: str, recent: "DataConfig", source: str) -> None:
    if drift.is_checked:
        print_table(*drift.table())
        out.print()
    say(drift.reason)

    for topic in drift.groups:
        say(f"\n{counted(topic.rows, 'new text')} about: {', '.join(topic.words)}")
        for example in topic.examples:
            out.print(printable(f"  {' '.join(example.split())}"))
    if drift.drifted:
        command = ["review", name, "--unlabelled", without_secrets(source)]
        if recent.query:
            command += ["--query", recent.query]
        if recent.table:
            command += ["--table", recent.table]
        command.append("--output=review.xlsx")
        out.print(printable(f"\nNext: finetide {shlex.join(command)}"))


def _is_config_file(argument: str) -> bool:
    return argument.lower().endswith((".yaml", ".yml"))


def _split_settings(settings: list[str] | None) -> tuple[list[str], list[str]]:
    """The settings on how to read a file, and the others."""
    reader = [setting for setting in settings or () if setting.startswith(_READER_SETTINGS)]
    others = [setting for setting in settings or () if not setting.startswith(_READER_SETTINGS)]
    return reader, others


def _config_and_model(name: str) -> tuple["Config", str]:
    """The file's config or else the name's last, and the champion or else the last version."""
    from finetide.config import load_config
    from finetide.registry.versions import Registry

    config = None
    if _is_config_file(name):
        config = load_config(name)
        name = str(config.name)

    registry = Registry()
    names_a_version = "@" in name or registry.champion(name)
    version = registry.get(name if names_a_version else f"{name}@latest")
    if registry.record(version).spec.task == "mlm":
        raise UserError(f"'{version.name}' is a language model. Give a classifier's name.")
    if config:
        return config, str(version)

    trained = [other for other in registry.versions(version.name) if not other.is_imported]
    if not trained:
        raise UserError(
            f"'{version.name}' was imported, so it has no rows. Train it first: "
            f"`finetide run SOURCE --name {version.name}`."
        )
    return registry.record(trained[-1]).settings, str(version)


def _texts_config(
    source: str | None,
    columns: list[str] | None,
    settings: list[str] | None,
    query: str | None,
    table: str | None,
) -> "DataConfig":
    """Where new texts are, and how to read them. The name's own settings are for other files."""
    from finetide.config.data import DataConfig
    from finetide.config.loading import changed

    if not source:
        return DataConfig()
    flags = {"data.source": source, "data.text": columns, "data.query": query, "data.table": table}
    return changed({}, overrides_from(settings, flags)).data
