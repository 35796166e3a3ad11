"""`finetide count`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from finetide.cli import batch
from finetide.cli.common import Json, Settings, Texts, print_json, print_table, say
from finetide.errors import UserError
from finetide.system.progress import console, status
from finetide.system.text import listed, quoted, without_secrets

FORMATS = (".csv", ".xlsx", ".html")


def count(
    model: Annotated[str, typer.Argument(help="NAME (its champion), NAME@3 or NAME@latest.")],
    source: Annotated[str, typer.Option("--input", help="A file of texts.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Count by this column too. Dates go by the month."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write .csv, .xlsx or .html.")] = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Say how many rows have each class, corrected for the model's mistakes."""
    config = batch.checked_settings([], source, output, columns, settings, FORMATS)
    with status("Loading the model"):
        import numpy as np

        from finetide.data.batch.inputs import is_empty
        from finetide.data.groups import groups_in
        from finetide.inference import counting
        from finetide.inference.predicting import checked, cut_tokens, load_classifier
        from finetide.registry.versions import Registry

        version = (registry := Registry()).get(model)
        sample, trust = registry.sample(version), config.model.trust_remote_code
        classifier = load_classifier(registry, version, config.train.device, trust)
        correction = counting.correction_for(classifier, sample)
    spec = classifier.spec
    rows = batch.read_rows([], source, config, spec, len(spec.text))
    has_text: list[bool] = []
    cut = 0

    def scored(columns: batch.Texts) -> Any:
        nonlocal cut
        texts = list(zip(*checked(columns, spec), strict=True))
        has_text.extend(not is_empty(row) for row in texts)
        if not (texts := [row for row in texts if not is_empty(row)]):
            return np.empty((0, len(spec.labels)))
        cut += sum(cut_tokens(classifier, row) > 0 for row in texts)
        return classifier.scores([list(side) for side in zip(*texts, strict=True)])

    if not len(rows):
        raise UserError(f"{without_secrets(source)} has no rows, so there is nothing to count.")
    everyones = groups_in(rows.table, by or [], without_secrets(source), config.data.date_format)
    scores = np.concatenate(list(batch.in_chunks(rows, spec, scored, 2048)))
    if not len(scores):
        raise UserError(f"Every text in {without_secrets(source)} is empty. Check --text.")
    groups = _among_scored(everyones, has_text)
    empty = len(rows) - len(scores)
    found = counting.count(str(version), correction, scores, groups, empty, cut)
    if output:
        counting.write(found, output)
    if as_json:
        print_json(found)
    else:
        by_group = [] if output or not by else found.counts
        for lines in filter(None, (found.overall, by_group)):
            print_table(
                [*lines[0].group, "label", "rows", "answered", "estimate", "90% range"],
                (
                    [*c.group.values(), c.label + " *" * (c.label in found.uncountable)]
                    + [f"{number:,.0f}" for number in (c.rows, c.predicted, c.estimate)]
                    + [f"{c.low:,} to {c.high:,}"]
                    for c in lines
                ),
            )
            say("")
        say(f"The estimates correct for its mistakes on {found.measured_rows:,} labelled rows.")
        if found.uncountable:
            say(
                f"* It cannot count {listed(map(quoted, found.uncountable))}. Such figures mostly "
                "repeat the labelled rows' shares. Label more rows of these classes."
            )
    if output:
        console.print(f"Wrote {output}.")
    batch.warn_of_texts(empty, cut, "not counted")


def _among_scored(groups: list[tuple[Any, Any]], has_text: list[bool]) -> list[tuple[Any, Any]]:
    """Each group's rows by their places among those that have text."""
    import numpy as np

    is_scored = np.array(has_text)
    places = is_scored.cumsum() - 1
    scored = [(group, places[rows[is_scored[rows]]]) for group, rows in groups]
    return [(group, rows) for group, rows in scored if len(rows)]
