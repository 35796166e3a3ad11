"""Any classifier's figures on any labelled source, and how many of its rows the model has seen."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.columns import NoColumn
from finetide.data.dataset import Dataset
from finetide.data.remarks import needs_action
from finetide.errors import UserError
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.champion_columns import as_in
from finetide.evaluation.comparison import ScoredAnswers
from finetide.evaluation.estimate import (
    classes_of,
    estimate_of,
    figures_by_level,
    headline_on,
    with_baseline,
)
from finetide.evaluation.headline import Headline
from finetide.evaluation.metrics import all_metrics, rows_by_class
from finetide.evaluation.predictions import may_measure, measures_agreement, with_columns
from finetide.evaluation.scores import Array, trivial_answers, trivial_scores
from finetide.inference.predicting import load_classifier, model_columns, model_input
from finetide.registry.exposure import exposure_of
from finetide.registry.locate import locate
from finetide.registry.versions import Version
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.evaluate import find_blocks
from finetide.steps.validate import read
from finetide.system.text import listed, quoted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _AssessedRows:
    """A source's rows with their truth, and what the model made of them."""

    hashes: Array  # of their texts
    keys: Array  # of their texts and columns
    truth: Array
    model: ScoredAnswers

    def on(self, rows: Array) -> "_AssessedRows":
        return _AssessedRows(
            self.hashes[rows], self.keys[rows], self.truth[rows], self.model.on(rows)
        )

    def each_once(self) -> "_AssessedRows":
        _, firsts = np.unique(self.keys, return_index=True)
        return self.on(np.sort(firsts))

    def metrics(self) -> dict[str, float]:
        return all_metrics(self.truth, self.model.scores, self.model.answers, self.model.spec)

    def headline(self, metric: str, method: str) -> Headline:
        spec = self.model.spec
        answers = self.model.answers
        trivial = trivial_answers(trivial_scores(self.truth, len(self.truth), spec), spec)
        own = headline_on(metric, self.truth, answers, spec, method)
        return with_baseline(own, Evidence(spec, self.truth, answers, trivial), metric)


def assess_on(context: Context, model: str, config: Config) -> dict[str, Any]:
    """What `finetide evaluate --json` prints."""
    registry = context.registry
    place = locate(registry, model)
    data = config.data
    metric: str | None = config.metric
    if isinstance(place, Version):
        model = str(place)
        record = registry.record(place)
        data = _with_trained_labels(data, record.settings.data)
        metric = metric or record.metric

    classifier = load_classifier(
        registry, place, config.train.device, config.model.trust_remote_code, config.model.revision
    )
    dataset = _read(context, data, classifier.spec)
    for finding in dataset.summary().warnings:
        if needs_action(finding):
            log.warning("%s", finding)
        else:
            log.info("Note: %s", finding)

    spec, truth = _in_the_models_terms(dataset, classifier.spec)
    columns = model_columns(dataset.cells("test"), as_in(dataset, classifier.spec))
    scores = classifier.scores(model_input(dataset.texts("test"), classifier.spec), columns)
    answered = _widened(ScoredAnswers.from_scores(classifier.spec, scores), spec)
    hashes = dataset.hashes("test")
    measuring = may_measure(dataset)
    rows = _AssessedRows(hashes, with_columns(hashes, columns), truth, answered).on(measuring)

    is_seen = None  # nothing says what a model from elsewhere was trained on
    if isinstance(place, Version) and not place.is_imported:
        is_seen = _is_seen(context, place, dataset)[measuring]
    if metric is None or metric not in spec.metrics:
        metric = spec.metrics[0]

    figures = _figures(rows, is_seen, metric)
    for figure in ("headline", "estimate"):
        figures[figure] = replace(figures[figure], is_agreement=measures_agreement(dataset))
    return {"model": model} | figures


def _figures(rows: _AssessedRows, is_seen: Array | None, metric: str) -> dict[str, Any]:
    """The headline goes by each row once, and by the new ones if there are any."""
    new_rows = None
    if is_seen is None:
        method = "given"
    elif is_seen.all():
        method = "trained-on"
    else:
        method = "held-out"
        new_rows = rows.on(~is_seen)

    spec = rows.model.spec
    counted = (new_rows or rows).each_once()
    return {
        "headline": counted.headline(metric, method),
        "estimate": estimate_of(metric, counted.truth, counted.model.answers, spec, method),
        "classes": classes_of(counted.truth, counted.model.answers, spec),
        "levels": figures_by_level(counted.truth, counted.model.answers, spec, method),
        "new_rows": None if is_seen is None else int((~is_seen).sum()),
        "rows": len(rows.truth),
        "rows_trained_on": None if is_seen is None else len(np.unique(rows.hashes[is_seen])),
        "metrics": rows.metrics(),
        "new_rows_metrics": new_rows.metrics() if new_rows else None,
        "unmeasured_classes": _absent_classes(rows.truth, spec),
    }


def _absent_classes(truth: Array, spec: Spec) -> list[str]:
    if not spec.labels:
        return []
    return [spec.labels[number] for number in np.flatnonzero(rows_by_class(truth, spec) == 0)]


def _is_seen(context: Context, version: Version, dataset: Dataset) -> Array:
    """Whether the version has learned from each row, or from another in its block."""
    registry = context.registry
    exposure = exposure_of(registry, version, registry.rows(version), dataset)
    blocks = find_blocks(context, dataset)
    return np.isin(blocks, blocks[exposure.is_seen])


def _with_trained_labels(data: DataConfig, trained: DataConfig) -> DataConfig:
    """Read labels as the version's own data was read, unless the user says otherwise."""
    data = data.model_copy(update={"label_map": data.label_map or trained.label_map})
    if not data.label:  # other label columns may be written in another way
        data.label_separator = data.label_separator or trained.label_separator
    return data


def _read(context: Context, data: DataConfig, spec: Spec) -> Dataset:
    """Read all rows as test rows, by the model's own columns as far as the source has them."""
    task = "multiclass" if spec.is_single_label else spec.task
    unset = dict.fromkeys(("group", "time", "split", "limit"))
    beside = list(spec.columns) if spec.columns else None
    data = data.model_copy(update={"task": task, "columns": beside, **unset})
    if spec.decimal_commas:  # for cells that do not show their decimal mark
        data.decimal = data.decimal or "comma"
    files = download(context, data)

    text: dict[str, Any] = {}
    if not (data.text or data.join):
        text = {"join": spec.join} if spec.join else {"text": spec.text or None}
    labels: list[dict[str, Any]] = [{}]
    if not (data.label or data.levels):
        labels = [{"levels": spec.levels}] if spec.levels else []
        labels.append({"label": spec.label})

    for columns in (*(text | label for label in labels), text, *labels):
        with suppress(NoColumn):
            return read(context, files, data.model_copy(update=columns), whole=True)
    return read(context, files, data, whole=True)


def _in_the_models_terms(dataset: Dataset, spec: Spec) -> tuple[Spec, Array]:
    """The model's spec with any classes that it does not know, and the labels numbered by that."""
    truth = dataset.truth("test")
    if not len(truth):
        raise UserError("The source has no labelled rows. Give --label, or another file.")
    if not spec.labels:
        return spec, truth

    names = dataset.spec.labels
    numbers = _matched_classes(names, spec)
    unknown = [name for name in names if name not in numbers]
    if unknown:
        log.warning(
            "The model does not know the classes %s, so those rows count as mistakes.",
            listed(map(quoted, unknown)),
        )
        numbers |= {name: number for number, name in enumerate(unknown, len(spec.labels))}
        task = "multiclass" if spec.is_single_label else spec.task
        spec = replace(spec, task=task, labels=spec.labels + unknown)

    columns = np.array([numbers[name] for name in names])
    if spec.is_single_label:
        return spec, columns[truth]
    marks = np.zeros((len(truth), len(spec.labels)), dtype=truth.dtype)
    marks[:, columns] = truth
    return spec, marks


def _matched_classes(names: list[str], spec: Spec) -> dict[str, int]:
    """The model's output for each of the source's classes that it knows, in any case of letters."""
    exact = {label: number for number, label in enumerate(spec.labels)}
    folded = {label.casefold(): number for number, label in enumerate(spec.labels)}
    numbers = {}
    for name in names:
        if name in exact:
            numbers[name] = exact[name]
        elif name.casefold() in folded:
            numbers[name] = folded[name.casefold()]
    if numbers:
        return numbers

    if spec.is_numbered_by(names):
        return {name: int(name) for name in names}
    raise UserError(
        f"The source's classes ({listed(map(quoted, names))}) are not the model's "
        f"({listed(map(quoted, spec.labels))}). Say which is which with data.label_map, "
        f"as in --set 'data.label_map={{{json.dumps(names[0])}: CLASS}}'."
    )


def _widened(model: ScoredAnswers, spec: Spec) -> ScoredAnswers:
    """Add the classes that the model does not know, which it never answers."""
    unknown = len(spec.labels) - len(model.spec.labels)
    if not unknown:
        return model

    padding = ((0, 0), (0, unknown))
    answers = model.answers if spec.is_single_label else np.pad(model.answers, padding)
    return ScoredAnswers(spec, np.pad(model.scores, padding), answers)
