"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from pathlib import Path

import numpy as np

from finetide.data.dataset import Dataset
from finetide.evaluation.scores import answers_of, trivial_answers, trivial_scores
from finetide.promotion.champion import Decision, announce_once, staleness, standing
from finetide.registry.record import Record
from finetide.registry.versions import Version
from finetide.selection.candidate import Result
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.evaluate import SCORES_FILE, decided
from finetide.system.files import digest_of_json


@step
def gate(
    context: Context,
    version: Version,
    result: Result,
    record: Record,
    dataset: Dataset,
    evaluated: Path,
    tfidf: Path | None,
) -> tuple[Decision, str | None]:
    """The decision, and a warning if the champion looks out of date."""
    registry, split, spec = context.registry, dataset.held_out, record.spec
    settings = [result.config.gate.keyed(), record.metric, spec.positive_index]
    key = digest_of_json([dataset.ref.digest(f"{split}.arrow"), settings])[:16]
    decision = standing(registry.get(str(version)), registry.champion(version.name), key)
    context.cached = bool(decision)
    if not decision:
        from finetide.evaluation.report import HeldOut
        from finetide.promotion.gate import judge

        rows = None
        if tfidf:
            truth, scores = dataset.truth(split), np.load(evaluated / SCORES_FILE)
            trivial = trivial_answers(
                trivial_scores(dataset.truth("train"), len(truth), spec), spec
            )
            theirs = answers_of(np.load(tfidf / SCORES_FILE), decided(dataset.spec, tfidf))
            texts, origins, answers = (
                dataset.texts(split),
                dataset.origins(split),
                answers_of(scores, spec),
            )
            rows = HeldOut(split, spec, texts, origins, truth, scores, answers, trivial, theirs)
        decision = judge(registry, context.store, version, result, record, rows, dataset, key)
    stale = staleness(registry, version, dataset.hashes(*SPLITS))

    def announce(made: Decision) -> None:
        context.announce("promoted" if made.promote else "refused", version, made.reason)
        if stale:
            context.announce("stale", registry.get(version.name), stale)

    announce_once(registry, version, announce)
    return decision, stale
