"""The yardstick step: TF-IDF with a linear model, on the same splits. It is never registered."""

from pathlib import Path

from finetide.candidate import Evaluation
from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.store.store import Step, Store


def yardstick(store: Store, dataset: Dataset, config: Config) -> tuple[Evaluation, bool]:
    balanced, rule = config.train.class_weights == "balanced", config.evaluate.threshold
    if rule is None and dataset.spec.task == "multilabel":  # at 0.5 it would seldom answer at all
        rule = "best_f1"

    def build(folder: Path) -> None:
        from finetide.evaluation.held_out import assess
        from finetide.linear.tfidf import fit_tfidf

        scores = fit_tfidf(dataset, balanced)
        assess(lambda texts: (scores(texts), None), dataset, rule, True, folder).save()

    settings = {"limit": dataset.limit, "balanced": balanced, "threshold": rule}
    settings |= {"positive": dataset.spec.positive_index}
    ref, cached = store.run(Step("yardstick", 2, build, {"rows": dataset.digest()}, settings))
    return Evaluation.load(store.folder(ref)), cached
