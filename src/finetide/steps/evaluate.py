"""The evaluate step: metrics on validation and test beside a baseline, and the thresholds."""

import math
from dataclasses import replace
from pathlib import Path

from finetide.candidate import Evaluation, Fitted
from finetide.config.sections import EvaluateConfig
from finetide.data.dataset import Dataset
from finetide.store.store import Step, Store


def evaluate(
    store: Store, fitted: Fitted, dataset: Dataset, config: EvaluateConfig
) -> tuple[Evaluation, bool]:
    by_label = dataset.spec.task == "multilabel" and fitted.config.recipe != "classic"
    rule, target = config.threshold, config.target_accuracy

    def build(folder: Path) -> None:
        if fitted.masking:
            return _masked(store, fitted, folder).save()
        from finetide.evaluation.held_out import assess
        from finetide.inference.torch_model import TorchModel

        model = TorchModel.load(fitted.folder, fitted.scoring_device, fitted.trust_remote_code)
        if target:
            familiarity = model.fit_familiarity(dataset.texts("train"), dataset.truth("train"))
            familiarity.save(folder)
            model = replace(model, familiarity=familiarity)
        return assess(model.judge, dataset, rule, by_label, folder, target).save()

    inputs = {
        "model": fitted.trained.digest("model"),
        "rows": fitted.data.digest("train", "validation", "test"),
    }
    if fitted.masking:
        inputs["base"] = fitted.base.digest()
    settings = {"threshold": rule, "positive": fitted.spec.positive_index}
    settings |= {"by_label": True} if by_label else {}
    settings |= {"target": target} if target else {}
    ref, cached = store.run(Step("evaluate", 1, build, inputs, settings))
    return _without_absent_classes(Evaluation.load(store.folder(ref)), dataset), cached


def _without_absent_classes(evaluation: Evaluation, dataset: Dataset) -> Evaluation:
    """Format 1 stored averages in which a class with no test rows counts as a failure."""
    if evaluation.unmeasured is not None or not (
        absent := dataset.absent_classes(dataset.held_out)
    ):
        return evaluation
    from finetide.evaluation.metrics import all_metrics, answers_of

    spec, scores = evaluation.decided(dataset.spec), evaluation.test_scores()
    test = all_metrics(dataset.truth(dataset.held_out), scores, answers_of(scores, spec), spec)
    return replace(evaluation, metrics=evaluation.metrics | {"test": test}, unmeasured=absent)


def _masked(store: Store, fitted: Fitted, folder: Path) -> Evaluation:
    from finetide.training.start import held_out_loss

    job, device = fitted.job(store), fitted.scoring_device
    after, before = (
        {"validation": {"loss": loss, "perplexity": math.exp(min(loss, 700))}}
        for loss in (held_out_loss(job, model, device) for model in (fitted.folder, None))
    )
    return Evaluation(folder, after, before)
