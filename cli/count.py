"""`finetide count`."""

from collections import Counter
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finetide.cli import batch
from finetide.cli.common import (
    Json,
    Query,
    Settings,
    TableName,
    Texts,
    print_json,
    print_table,
    say,
)
from finetide.errors import UserError
from finetide.system.progress import console, status
from finetide.system.text import listed, quoted, without_secrets

if TYPE_CHECKING:
    from finetide.inference.counting import Count, Counts
    from finetide.models.model import Model

FORMATS = (".csv", ".xlsx", ".html")


def count(
    model: Annotated[str, typer.Argument(help="NAME (its champion), NAME@3 or NAME@latest.")],
    source: Annotated[str, typer.Option("--input", help="A file of texts, or a database.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Count by this column too. Dates go by the month."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write .csv, .xlsx or .html.")] = None,
    query: Query = None,
    table: TableName = None,
    columns: Texts = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Say how many rows have each class, corrected for the model's mistakes."""
    config = batch.checked_settings(
        [], source, output, columns, settings, FORMATS, query=query, table=table
    )
    with status("Loading the model"):
        import numpy as np

        from finetide.data.groups import groups_in
        from finetide.inference import counting
        from finetide.inference.predicting import load_classifier
        from finetide.registry.versions import Registry

        registry = Registry()
        version = registry.get(model)
        sample = registry.sample(version)
        classifier = load_classifier(
            registry, version, config.train.device, trust_remote_code=config.model.trust_remote_code
        )
        correction = counting.fit_quantifier(classifier, sample)

    spec = classifier.spec
    source_name = without_secrets(source)
    rows = batch.read_rows([], source, config, spec, len(spec.text))
    if not len(rows):
        raise UserError(f"{source_name} has no rows, so there is nothing to count.")
    groups = groups_in(rows.table, by or [], source_name, config.data.date_format)

    scorer = _Scorer(classifier)
    chunks = batch.chunks_of([rows], len(rows), spec, 2048)
    scores = np.concatenate(list(map(scorer.score, chunks)))
    if not len(scores):
        raise UserError(f"Every text in {source_name} is empty. Check --text.")

    empty_rows = len(rows) - len(scores)
    groups = _among_scored(groups, scorer.has_text)
    counts = counting.count(
        str(version),
        correction,
        scores,
        groups,
        measures_agreement=registry.record(version).measures_agreement,
        empty_rows=empty_rows,
        cut_rows=scorer.cut_rows,
    )

    if output and output.suffix.lower() == ".html":
        from finetide.inference.counts_page import write_page

        write_page(counts, table or _short_name(source_name), output, is_pair=spec.is_pair)
    elif output:
        counting.write_table(counts, output)
    if as_json:
        print_json(counts)
    else:
        _show(counts, with_groups=bool(by) and not output)
    if output:
        console.print(f"Wrote {output}.")
    batch.warn_of_texts(empty_rows, scorer.cut_rows, "not counted")


def _short_name(source: str) -> str:
    """A file's or a database's own name, for a page that is passed on."""
    return Path(source.partition("?")[0]).name or source


class _Scorer:
    """Scores the rows that have text, chunk by chunk, and keeps track of which those were."""

    def __init__(self, classifier: "Model") -> None:
        self.has_text: list[bool] = []
        self.cut_rows = 0
        self._classifier = classifier

    def score(self, chunk: batch.Chunk) -> Any:
        import numpy as np

        from finetide.data.texts import is_empty
        from finetide.inference.predicting import cut_tokens, model_columns, model_input

        spec = self._classifier.spec
        rows = list(zip(*model_input(chunk.texts, spec), strict=True))
        has_text = [not is_empty(row) for row in rows]
        self.has_text += has_text
        rows = list(compress(rows, has_text))
        if not rows:
            return np.empty((0, len(spec.labels)))

        self.cut_rows += sum(cut_tokens(self._classifier, row) > 0 for row in rows)
        texts = [list(side) for side in zip(*rows, strict=True)]
        cells = {name: list(compress(column, has_text)) for name, column in chunk.cells.items()}
        return self._classifier.scores(texts, model_columns(cells, spec))


def _among_scored(groups: list[tuple[Any, Any]], has_text: list[bool]) -> list[tuple[Any, Any]]:
    """Each group's rows by their places among those that have text."""
    import numpy as np

    is_scored = np.array(has_text)
    places = is_scored.cumsum() - 1
    scored_groups = []
    for group, rows in groups:
        scored_rows = rows[is_scored[rows]]
        if len(scored_rows):
            scored_groups.append((group, places[scored_rows]))
    return scored_groups


def _show(counts: "Counts", *, with_groups: bool) -> None:
    _show_table(counts.overall)
    if with_groups:
        _show_table(counts.counts)

    if counts.counts[0].group:
        say(_about_differences(counts))
    say(f"The estimates correct for its mistakes on {counts.measured_rows:,} labelled rows.")
    if counts.measures_agreement:
        say("A machine labelled those, so the estimates keep its mistakes.")
    if counts.uncountable:
        say(
            f"* It cannot count {listed(map(quoted, counts.uncountable))}. Such figures mostly "
            "repeat the labelled rows' shares. Label more rows of these classes."
        )


def _about_differences(counts: "Counts") -> str:
    differences = Counter(line.difference for line in counts.counts)
    clear = differences["higher"] + differences["lower"]
    compared = clear + differences["not clearly different"]
    if not compared:
        return "There are too few rows to compare the groups."
    return f"Clearly higher or lower than overall: {clear:,} of the {compared:,} shares compared."


def _show_table(lines: list["Count"]) -> None:
    level_title = [] if lines[0].level is None else ["level"]
    difference_title = ["against overall"] if lines[0].group else []
    table = []
    for line in lines:
        level = [line.level] if level_title else []
        label = line.label if line.countable else f"{line.label} *"
        figures = [f"{number:,.0f}" for number in (line.rows, line.predicted, line.estimate)]
        figures += [f"{line.low:,} to {line.high:,}", f"{line.share:.1%}"]
        difference = [line.difference or ""] if difference_title else []
        table.append([*line.group.values(), *level, label, *figures, *difference])

    figure_titles = ["rows", "answered", "estimate", "90% range", "share"]
    print_table([*lines[0].group, *level_title, "label", *figure_titles, *difference_title], table)
    say("")
