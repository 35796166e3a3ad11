"""Judging a version: scoring the champion on rows that are new to it, and acting on that."""

import filecmp
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Texts
from finetide.evaluation import rules
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.estimate import Measured
from finetide.evaluation.record import Record
from finetide.evaluation.report import Findings, render_report
from finetide.evaluation.rules import Scored
from finetide.evaluation.scores import Array
from finetide.inference.words import weighty_words
from finetide.models.finetuning.mlm import pretraining
from finetide.models.model import Model, load
from finetide.models.transformer.loading import if_present
from finetide.registry.champion import (
    Decision,
    dated,
    decisions_of,
    settle,
    unopposed,
    with_standing,
)
from finetide.registry.changes import MIN_ROWS, changes_since, is_update, of_imported
from finetide.registry.exposure import Exposure, exposure_of
from finetide.registry.rows import rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import SPLITS
from finetide.system.text import listed, quoted

UNTRACED_SHARE = 0.1  # of the rows that are taken to be new to the champion


@dataclass(frozen=True)
class Challenger:
    version: Version
    record: Record
    measured: Measured | None
    config: Config
    broken_rules: list[str]
    held_out_loss: Callable[[Path], float] | None


def _load(folder: Path, config: Config) -> Model:
    return load(folder, if_present(config.train.device), config.model.trust_remote_code)


def judge(registry: Registry, challenger: Challenger, key: str) -> Decision:
    decision, config, version = None, challenger.config, challenger.version
    record, rows, broken_rules = challenger.record, challenger.measured, challenger.broken_rules
    earlier = decisions_of(registry.get(str(version)))

    def explain(texts: Texts, marks: Array) -> list[list[dict[str, Any]]]:
        model = _load(registry.model_folder(version), config)
        return weighty_words(model, texts, marks)

    def report(made: Decision) -> None:
        page = render_report(
            replace(findings, explain=explain), list(map(asdict, [*earlier, made]))
        )
        registry.store_report(
            version, with_standing(page, registry.champion(version.name) == version)
        )

    while not decision:  # again, if another run or a person changed the champion meanwhile
        champion, findings = registry.champion(version.name), Findings(str(version), record, rows)
        if champion and champion != version:
            theirs = registry.record(champion)
            findings = replace(findings, champion=str(champion), champion_record=theirs)
        if champion == version:  # crowned before it was judged, so only the report is missing
            proposal = unopposed(version)
        elif rows:
            proposal, evidence, doubts = _by_rows(registry, version, champion, challenger, rows)
            if doubts := doubts + broken_rules:
                proposal = rules.held(proposal, doubts, version.name, version.version)
            findings = replace(findings, evidence=evidence)
            if lost := rows.lost_to_tfidf(metric := record.metric, config.gate.confidence):
                figures = f"{metric} {lost[0]:.3f} against {lost[1]:.3f}"
                proposal = proposal.adding(f"It loses clearly to TF-IDF, with {figures}.")
        else:
            proposal = _by_loss(registry, champion, challenger)
        report(proposal := dated(proposal, champion))  # first, so that no stored decision lacks one
        decision = settle(registry, version, champion, key, proposal)
    if decision != proposal:  # a person's choice stood in the way, or another run was faster
        *earlier, latest = decisions_of(registry.get(str(version)))
        report(latest)
    return decision


def _by_rows(
    registry: Registry,
    version: Version,
    champion: Version | None,
    challenger: Challenger,
    rows: Measured,
) -> tuple[Decision, Evidence | None, list[str]]:
    """What the rows say, the evidence for it, and any reasons to hold the version all the same."""
    config, dataset = challenger.config, rows.dataset
    spec, metric, evidence = rows.spec, challenger.record.metric, None
    trivial = Evidence(spec, rows.truth, rows.answers, rows.trivial)
    if not champion:
        why = "there is no champion to compare with"
        return rules.against_chance(trivial, metric, config.gate, why), None, []

    record, then = registry.record(champion), registry.rows(champion)
    changes = changes_since(then, rows_of(dataset), record.spec, spec, config.data.label_map)
    if champion.is_imported:
        changes = of_imported(changes, record.spec, spec)
    doubts = list(changes.doubts)
    if spec.labels and not changes.renames and changes.gone == record.spec.labels:
        why = f"it has no class in common with version {champion.version}"
        decision = rules.against_chance(trivial, metric, config.gate, why)
    else:
        exposure = exposure_of(registry, champion, dataset)
        # The challenger's scores are honest for all of these rows, unless it inherited some.
        inherited = used_as(registry.rows(version), "ancestor")["hash"]
        is_seen = exposure.is_seen | np.isin(dataset.hashes(*SPLITS), inherited)
        is_fresh = ~np.isin(rows.blocks, rows.all_blocks[is_seen])
        folder, texts = registry.model_folder(champion), dataset.texts_at(rows.rows[is_fresh])
        classifier = _load(folder, config)
        scores = classifier.scores(texts if is_fresh.any() else [["none"]] * len(texts))
        theirs = Scored.of(classifier.spec, scores[: is_fresh.sum()])
        ours = Scored(spec, rows.scores, rows.answers).on(is_fresh)
        update, truth = is_update(registry.record(version), record), rows.truth[is_fresh]
        comparison = rules.compare(
            truth, ours, theirs, update, changes.renames, rows.blocks[is_fresh]
        )
        comparison = replace(comparison, relabelled=changes.relabelled)
        if champion.is_imported:  # its own names for the classes are no reason to replace it
            comparison = replace(
                comparison, gone=tuple(n for n in comparison.gone if n in changes.gone)
            )
        elif _were_real_classes(
            gone := [n for n in record.spec.labels if n not in spec.labels], record
        ):
            comparison = replace(comparison, gone=tuple(gone))
        decision = rules.against_champion(comparison, metric, config.gate, champion.version)
        evidence = comparison.evidence
        if (
            _has_the_weights_of(folder, registry.model_folder(version))
            and (evidence.challenger == evidence.champion).all()
        ):
            reason = f"Promoted: it has version {champion.version}'s own weights, and its answers."
            decision = Decision(
                "promoted", True, reason, "It is the same model with other settings."
            )
        if not decision.promote:
            doubts += _may_flatter(record, exposure, evidence)
        if comparison.renamed:
            old, new = map(quoted, comparison.renamed[0])
            hint = f"{new} is mostly taken for {old}. If they are one class, set data.label_map."
            decision = decision.adding(hint)
        if champion.is_imported:
            caveat = f"Version {champion.version} was imported, and may have seen these rows."
            decision = decision.adding(caveat)
    if renames := [f"{quoted(old)} as {quoted(new)}" for old, new in changes.renames.items()]:
        decision = decision.adding(f"The champion's answers were read with {listed(renames)}.")
    return decision, evidence, doubts


def _may_flatter(champion: Record, exposure: Exposure, evidence: Evidence) -> list[str]:
    """Why rows that seem new to the champion may be its own, rewritten."""
    rows, own = len(evidence.truth), champion.estimate
    if exposure.untraced > UNTRACED_SHARE * rows:
        return [
            f"about {exposure.untraced:,.0f} of the champion's training texts are gone or "
            "changed and cannot be traced without data.id, so these rows may flatter it"
        ]
    if not own or not rows or exposure.gone <= UNTRACED_SHARE * rows:
        return []
    if (figure := evidence.figures(own.metric)[1]) <= own.high:
        return []
    return [
        f"{exposure.gone:,} of the champion's training texts are gone, and its {own.metric} has "
        f"risen from {own.value:.3f} to {figure:.3f}, so these may be its own rows, rewritten"
    ]


def _were_real_classes(names: list[str], champion: Record) -> bool:
    """Among many classes, a real one is seldom answered too. A typo has far fewer rows."""
    shares = champion.data.label_shares
    share = sum(shares.get(name, 0) for name in names)
    rows = share * champion.data.rows["train"]
    return bool(round(rows) > MIN_ROWS and share >= 1 / (4 * len(shares)))


def _has_the_weights_of(champion: Path, challenger: Path) -> bool:
    """Then it is no accident of few rows that the two agree."""
    names = [file.name for file in challenger.iterdir() if file.suffix in (".safetensors", ".onnx")]
    return filecmp.cmpfiles(champion, challenger, names)[0] == names


def _by_loss(registry: Registry, champion: Version | None, challenger: Challenger) -> Decision:
    record = challenger.record
    rivals = {"its base": record.baseline["validation"]["loss"]}
    if champion:
        assert challenger.held_out_loss
        folder = registry.model_folder(champion)
        if not pretraining.share_vocabulary(
            folder,
            registry.model_folder(challenger.version),
            challenger.config.model.trust_remote_code,
        ):
            reason = (
                f"Not promoted: version {champion.version} has another vocabulary, so their "
                "losses cannot be compared; `finetide models promote` decides by hand."
            )
            return Decision("inconclusive", False, reason)
        rivals[f"version {champion.version}"] = challenger.held_out_loss(folder)
    return rules.against_losses(record.metrics["validation"]["loss"], rivals)
