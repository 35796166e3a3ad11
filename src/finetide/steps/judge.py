"""Judging a version: scoring the champion on rows that are new to it, and acting on that."""

import filecmp
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.config import Config
from finetide.data.beside import Columns
from finetide.data.dataset import Texts
from finetide.evaluation import rules
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.champion_columns import champion_columns, lacking_columns, new_columns
from finetide.evaluation.comparison import Comparison, ScoredAnswers, compare
from finetide.evaluation.decision import Decision
from finetide.evaluation.estimate import Measured
from finetide.evaluation.machine_rows import has_only_mistakes_labelled
from finetide.evaluation.record import Record
from finetide.evaluation.report import ChampionThen
from finetide.evaluation.report_content import report_content
from finetide.evaluation.scores import Array
from finetide.inference.words import weighty_words
from finetide.models.finetuning.mlm import pretraining
from finetide.models.model import Model, load
from finetide.models.transformer.loading import if_present
from finetide.registry.champion import settle
from finetide.registry.changes import (
    MIN_ROWS,
    DataChanges,
    changes_since,
    changes_since_import,
    is_update,
)
from finetide.registry.decisions import unopposed
from finetide.registry.exposure import Exposure, exposure_of
from finetide.registry.reports import store_content
from finetide.registry.rows import are_by_machine, left_out_scores, rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPLITS
from finetide.system.text import listed, quoted

UNTRACED_SHARE = 0.1  # of the rows that are taken to be new to the champion
REAL_CLASS_SHARE = 0.25  # of a usual class's rows; a mistyped class has far fewer


@dataclass(frozen=True)
class Challenger:
    """A version, and all that the run has to judge it by."""

    version: Version
    record: Record  # with this run's figures
    measured: Measured | None  # a masked language model has `held_out_loss` instead
    config: Config
    broken_rules: list[str]
    held_out_loss: Callable[[Path], float] | None


@dataclass(frozen=True)
class Champion:
    """The version in use, and what the registry knows of it."""

    version: Version
    record: Record
    rows: pa.Table

    @property
    def number(self) -> int:
        return self.version.version


@dataclass(frozen=True)
class Judgement:
    """What the rules say, before a person's choice or another run has had its say."""

    decision: Decision
    evidence: Evidence | None = None  # from the rows that are new to both models
    doubts: list[str] = field(default_factory=list)  # reasons to hold the version all the same


def judge(registry: Registry, challenger: Challenger, key: str) -> Decision:
    """Make, carry out and store the decision that `key` stands for."""
    version = challenger.version
    while True:
        in_use = registry.champion(version.name)
        champion = None
        if in_use and in_use != version:
            champion = Champion(in_use, registry.record(in_use), registry.rows(in_use))

        if in_use == version:  # crowned before it was judged, so only the report is missing
            judgement = Judgement(unopposed(version))
        elif challenger.measured:
            judgement = _by_rows(registry, challenger, challenger.measured, champion)
        else:
            judgement = Judgement(_by_loss(registry, challenger, champion))
        _store_report_content(registry, challenger, champion, judgement)

        decision = settle(registry, version, in_use, key, judgement.decision)
        if decision:  # if not, another run or a person has changed the champion meanwhile
            return decision


def _by_rows(
    registry: Registry, challenger: Challenger, measured: Measured, champion: Champion | None
) -> Judgement:
    if champion:
        judgement = _against_champion(registry, challenger, measured, champion)
    else:
        why = "there is no champion to compare with"
        judgement = Judgement(_against_chance(challenger, measured, why))

    decision = judgement.decision
    doubts = judgement.doubts + challenger.broken_rules
    if has_only_mistakes_labelled(measured.dataset):
        doubts.append(
            "people's labels hardly ever equal the machine's. If they labelled only its mistakes, "
            "every figure is wrong: give them as data.corrections, or label the rows that it got "
            "right too"
        )
    if doubts:
        decision = rules.held(decision, doubts, challenger.version.name, challenger.version.version)

    if challenger.record.measures_agreement:
        decision = decision.adding("These figures are agreement with a machine, not accuracy.")

    metric = challenger.record.metric
    defeat = measured.lost_to_tfidf(metric, challenger.config.gate.confidence)
    if defeat:
        value, tfidf = defeat
        figures = f"{metric} {value:.3f} against {tfidf:.3f}"
        decision = decision.adding(f"It loses clearly to TF-IDF, with {figures}.")
    return replace(judgement, decision=decision)


def _against_chance(challenger: Challenger, measured: Measured, why: str) -> Decision:
    evidence = measured.against_trivial()
    return rules.against_chance(evidence, challenger.record.metric, challenger.config.gate, why)


def _against_champion(
    registry: Registry, challenger: Challenger, measured: Measured, champion: Champion
) -> Judgement:
    changes = _data_changes(challenger, measured, champion)
    if changes.replaces_all(champion.record.spec.labels):
        why = f"it has no class in common with version {champion.number}"
        return Judgement(_against_chance(challenger, measured, why), doubts=changes.doubts)

    exposure = exposure_of(registry, champion.version, champion.rows, measured.dataset)
    comparison = _compare_on_fresh_rows(registry, challenger, measured, champion, changes, exposure)
    evidence = comparison.evidence

    agree = (evidence.challenger == evidence.champion).all()
    if agree and _share_weights(registry, challenger.version, champion.version):
        reason = f"Promoted: it has version {champion.number}'s own weights, and its answers."
        decision = Decision("promoted", True, reason, "It is the same model with other settings.")
    else:
        metric = challenger.record.metric
        decision = rules.against_champion(
            comparison, metric, challenger.config.gate, champion.number
        )

    doubts = list(changes.doubts)
    if not decision.promote:
        doubts += _why_rows_may_flatter(champion.record, exposure, evidence)
    lacking = lacking_columns(champion.record, measured.dataset)
    if lacking and decision.promote:
        doubts.append(
            f"the champion uses {listed(map(quoted, lacking))}, which these rows do not have in "
            "the form that it knows, so it was compared at a disadvantage"
        )
    for caveat in _caveats(challenger, champion, changes, comparison):
        decision = decision.with_caveat(caveat)
    return Judgement(decision, evidence, doubts)


def _data_changes(challenger: Challenger, measured: Measured, champion: Champion) -> DataChanges:
    old_spec = champion.record.spec
    label_map = challenger.config.data.label_map
    then = champion.rows
    today = rows_of(measured.dataset)
    if not challenger.record.measures_agreement:
        then, today = _peoples_rows(then, today)

    changes = changes_since(then, today, old_spec, measured.spec, label_map)
    if champion.version.is_imported:
        return changes_since_import(changes, old_spec, measured.spec)
    if challenger.record.measures_agreement and not champion.record.measures_agreement:
        doubt = "only a machine's labels measure it, where people's measured the champion"
        return replace(changes, doubts=[*changes.doubts, doubt])
    return changes


def _peoples_rows(then: pa.Table, today: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The champion's and today's. A machine's labels may come, go and change without a doubt."""
    is_machine = are_by_machine(today)
    was_machine = are_by_machine(then)
    if not was_machine.any():  # it may have been given a machine's labels as if they were people's
        was_machine = np.isin(then["hash"], today["hash"].filter(is_machine))
    return then.filter(~was_machine), today.filter(~is_machine)


def _compare_on_fresh_rows(
    registry: Registry,
    challenger: Challenger,
    measured: Measured,
    champion: Champion,
    changes: DataChanges,
    exposure: Exposure,
) -> Comparison:
    """Compare the two on the measured rows that both have honest scores for."""
    hashes = measured.dataset.hashes(*SPLITS)
    # The challenger's scores are honest for all measured rows, unless it inherited some.
    inherited = used_as(registry.rows(challenger.version), "ancestor")["hash"]
    is_inherited = np.isin(measured.blocks, measured.all_blocks[np.isin(hashes, inherited)])
    is_seen = np.isin(measured.blocks, measured.all_blocks[exposure.is_seen])

    model = _load(registry, champion.version, challenger.config)
    is_fresh = ~is_seen & ~is_inherited
    champion_scores = _scores_where(is_fresh, model, measured)

    # People mostly label rows that the champion has learned from a machine. Without the scores
    # that it had for them when they were left out, no such label would ever reach the gate.
    if not challenger.record.measures_agreement:
        left_out = left_out_scores(champion.rows)
        for place in np.flatnonzero(is_seen & ~is_inherited):
            key = int(hashes[measured.rows[place]])
            if key in left_out:
                champion_scores[place] = left_out[key]
                is_fresh[place] = True

    comparison = compare(
        measured.truth[is_fresh],
        ScoredAnswers(measured.spec, measured.scores, measured.answers).on(is_fresh),
        ScoredAnswers.from_scores(model.spec, champion_scores[is_fresh]),
        is_update=is_update(registry.record(challenger.version), champion.record),
        renames=changes.renames,
        blocks=measured.blocks[is_fresh],
    )
    gone = _classes_worth_replacing(champion, measured, changes, comparison.gone)
    is_checked = not challenger.record.measures_agreement
    return replace(
        comparison,
        gone=gone,
        relabelled=changes.relabelled,
        is_first_checked=is_checked and champion.record.measures_agreement,
    )


def _scores_where(is_wanted: Array, model: Model, measured: Measured) -> Array:
    """A model's scores for the measured rows, with zeros for those that are not wanted."""
    count = len(measured.rows)
    labels = model.spec.labels
    scores = np.zeros((count, len(labels)) if labels else count)
    if is_wanted.any():
        rows = measured.rows[is_wanted]
        columns = champion_columns(model.spec, measured.dataset, rows)
        scores[is_wanted] = model.scores(measured.dataset.texts_at(rows), columns)
    return scores


def _classes_worth_replacing(
    champion: Champion, measured: Measured, changes: DataChanges, often_answered: tuple[str, ...]
) -> tuple[str, ...]:
    """The champion's classes whose going is a reason to replace it."""
    if champion.version.is_imported:  # its own names for today's classes are no such reason
        return tuple(name for name in often_answered if name in changes.gone)

    # Among many classes a real one is seldom answered too, so its training rows count as well.
    gone = tuple(name for name in champion.record.spec.labels if name not in measured.spec.labels)
    data = champion.record.data
    share = sum(data.label_shares.get(name, 0) for name in gone)
    has_rows = round(share * data.rows["train"]) > MIN_ROWS
    if has_rows and share >= REAL_CLASS_SHARE / len(data.label_shares):
        return gone
    return often_answered


def _share_weights(registry: Registry, challenger: Version, champion: Version) -> bool:
    """If they do, it is no accident of few rows that the two agree."""
    folder = registry.model_folder(challenger)
    names = [file.name for file in folder.iterdir() if file.suffix in (".safetensors", ".onnx")]
    equal, _, _ = filecmp.cmpfiles(registry.model_folder(champion), folder, names)
    return equal == names


def _why_rows_may_flatter(champion: Record, exposure: Exposure, evidence: Evidence) -> list[str]:
    """Why rows that seem new to the champion may be its own, rewritten."""
    rows = len(evidence.truth)
    if exposure.untraced > UNTRACED_SHARE * rows:
        return [
            f"about {exposure.untraced:,.0f} of the champion's training texts are gone or "
            "changed and cannot be traced without data.id, so these rows may flatter it"
        ]

    then = champion.estimate
    if not then or not rows or exposure.gone <= UNTRACED_SHARE * rows:
        return []
    _, today = evidence.figures(then.metric)
    if today <= then.high:
        return []
    return [
        f"{exposure.gone:,} of the champion's training texts are gone, and its {then.metric} has "
        f"risen from {then.value:.3f} to {today:.3f}, so these may be its own rows, rewritten"
    ]


def _caveats(
    challenger: Challenger, champion: Champion, changes: DataChanges, comparison: Comparison
) -> list[str]:
    """What a reader of the verdict should know of how the two were compared."""
    caveats = []
    if comparison.likely_renames:
        old, new = map(quoted, comparison.likely_renames[0])
        caveats.append(
            f"{new} is mostly taken for {old}. If they are one class, set data.label_map."
        )
    if champion.version.is_imported:
        caveats.append(f"Version {champion.number} was imported, and may have seen these rows.")
    if changes.renames:
        renames = listed(f"{quoted(old)} as {quoted(new)}" for old, new in changes.renames.items())
        caveats.append(f"The champion's answers were read with {renames}.")
    added = new_columns(challenger.record.spec, champion.record.spec)
    if added:
        caveats.append(f"Unlike the champion, it must be given {listed(map(quoted, added))}.")
    return caveats


def _by_loss(registry: Registry, challenger: Challenger, champion: Champion | None) -> Decision:
    """Judge a masked language model, against its base and any champion."""
    loss = challenger.record.metrics["validation"]["loss"]
    rivals = {"its base": challenger.record.baseline["validation"]["loss"]}
    if not champion:
        return rules.against_losses(loss, rivals)

    own_folder = registry.model_folder(challenger.version)
    champion_folder = registry.model_folder(champion.version)
    trust_remote_code = challenger.config.model.trust_remote_code
    if not pretraining.share_vocabulary(champion_folder, own_folder, trust_remote_code):
        reason = (
            f"Not promoted: version {champion.number} has another vocabulary, so their "
            "losses cannot be compared; `finetide models promote` decides by hand."
        )
        return Decision("inconclusive", False, reason)

    assert challenger.held_out_loss, "a masked language model is judged by its held-out loss"
    rivals[f"version {champion.number}"] = challenger.held_out_loss(champion_folder)
    return rules.against_losses(loss, rivals)


def _store_report_content(
    registry: Registry, challenger: Challenger, champion: Champion | None, judgement: Judgement
) -> None:
    def explain(texts: Texts, marks: Array, columns: Columns | None) -> list[list[dict[str, Any]]]:
        model = _load(registry, challenger.version, challenger.config)
        return weighty_words(model, texts, marks, columns)

    rival = None
    if champion:
        record = champion.record
        rival = ChampionThen(
            version=str(champion.version), labels=record.spec.labels, data=record.data
        )
    content = report_content(
        challenger.record, challenger.measured, rival, judgement.evidence, explain
    )
    store_content(registry, challenger.version, content)


def _load(registry: Registry, version: Version, config: Config) -> Model:
    device = if_present(config.train.device)
    return load(registry.model_folder(version), device, config.model.trust_remote_code)
