"""Any classifier's figures on any labelled source, and how many of its rows the model has seen."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.columns import NoColumn
from finetide.data.dataset import Dataset
from finetide.errors import UserError
from finetide.evaluation.estimate import classes_of, estimate_of
from finetide.evaluation.metrics import all_metrics, rows_by_class
from finetide.evaluation.scores import Array, answers_of
from finetide.inference.predicting import checked, load_classifier
from finetide.registry.exposure import exposure_of
from finetide.registry.locate import locate
from finetide.registry.versions import Version
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.embed import find_blocks
from finetide.steps.validate import read
from finetide.system.text import listed, quoted

log = logging.getLogger(__name__)


def assess_on(context: Context, model: str, config: Config) -> dict[str, Any]:
    registry = context.registry
    place, data, metric = locate(registry, model), config.data, str(config.metric or "")
    if isinstance(place, Version):
        model = str(place)
        record = registry.record(place)
        own, metric = record.config["data"], metric or record.metric
        data = data.model_copy(update={"label_map": data.label_map or own["label_map"]})
        if not data.label:  # other label columns may be written in another way
            data.label_separator = data.label_separator or own.get("label_separator")
    classifier = load_classifier(
        registry, place, config.train.device, config.model.trust_remote_code, config.model.revision
    )
    dataset = _read(context, data, classifier.spec)
    for warning in dataset.summary().warnings:
        log.warning("%s", warning)
    spec, truth = _in_the_models_terms(dataset, classifier.spec)
    scores = classifier.scores(checked(dataset.texts("test"), classifier.spec))
    answers = answers_of(scores, classifier.spec)
    if unknown := len(spec.labels) - len(classifier.spec.labels):
        scores = np.pad(scores, ((0, 0), (0, unknown)))
        answers = answers if spec.is_single_label else np.pad(answers, ((0, 0), (0, unknown)))

    is_seen = None  # nothing says what a model from elsewhere was trained on
    if isinstance(place, Version) and not place.is_imported:
        blocks = find_blocks(context, dataset)
        is_seen = np.isin(blocks, blocks[exposure_of(registry, place, dataset).is_seen])
    new = None if is_seen is None or is_seen.all() else ~is_seen
    present = rows_by_class(truth, spec) if spec.labels else np.empty(0)
    # The headline goes by each text once, and by the new ones if there are any.
    hashes, metric = dataset.hashes("test"), metric if metric in spec.metrics else spec.metrics[0]
    rows = np.sort(np.unique(hashes, return_index=True)[1])
    rows = rows if new is None else rows[new[rows]]
    method = "given" if is_seen is None else "trained-on" if new is None else "held-out"
    return {
        "model": model,
        "estimate": estimate_of(metric, truth[rows], answers[rows], spec, method),
        "classes": classes_of(truth[rows], answers[rows], spec),
        "new_rows": None if is_seen is None else int((~is_seen).sum()),
        "rows": len(truth),
        "rows_trained_on": None if is_seen is None else len(np.unique(hashes[is_seen])),
        "metrics": all_metrics(truth, scores, answers, spec),
        "new_rows_metrics": (
            None if new is None else all_metrics(truth[new], scores[new], answers[new], spec)
        ),
        "unmeasured_classes": [
            name for name, has in zip(spec.labels, present, strict=True) if not has
        ],
    }


def _read(context: Context, data: DataConfig, spec: Spec) -> Dataset:
    """By the columns that the model was trained on, as far as the source has them."""
    task = "multiclass" if spec.is_single_label else spec.task
    unset = dict.fromkeys(("group", "time", "split", "limit"))
    data = data.model_copy(update={"task": task, **unset})
    files = download(context, data)
    text: dict[str, Any] = {"join": spec.join} if spec.join else {"text": spec.text or None}
    text = {} if data.text or data.join else text
    label = {"label": data.label or spec.label}
    for columns in (text | label, text, label):
        with suppress(NoColumn):
            return read(context, files, data.model_copy(update=columns), whole=True)
    return read(context, files, data, whole=True)


def _in_the_models_terms(dataset: Dataset, spec: Spec) -> tuple[Spec, Array]:
    """The model's spec with any classes that it does not know, and the labels numbered by that."""
    truth, names = dataset.truth("test"), dataset.spec.labels
    if not len(truth):
        raise UserError("The source has no labelled rows. Give --label, or another file.")
    if not spec.labels:
        return spec, truth
    known = {name.casefold(): at for at, name in enumerate(spec.labels)}
    known |= {name: at for at, name in enumerate(spec.labels)}
    numbers = {name: known.get(name, known.get(name.casefold())) for name in names}
    if set(numbers.values()) == {None}:
        if not spec.is_numbered_by(names):
            raise UserError(
                f"The source's classes ({listed(map(quoted, names))}) are not the model's "
                f"({listed(map(quoted, spec.labels))}). Say which is which with data.label_map, "
                f"as in --set 'data.label_map={{{json.dumps(names[0])}: CLASS}}'."
            )
        numbers = {name: int(name) for name in names}
    if unknown := [name for name, number in numbers.items() if number is None]:
        log.warning(
            "The model does not know the classes %s, so those rows count as mistakes.",
            listed(map(quoted, unknown)),
        )
        numbers |= {name: len(spec.labels) + at for at, name in enumerate(unknown)}
        task = "multiclass" if spec.is_single_label else spec.task
        spec = replace(spec, task=task, labels=spec.labels + unknown)
    order = np.array(list(numbers.values()))
    if spec.is_single_label:
        return spec, order[truth]
    wide = np.zeros((len(truth), len(spec.labels)), dtype=truth.dtype)
    wide[:, order] = truth
    return spec, wide
