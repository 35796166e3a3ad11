"""The choose-model step: the base model and the recipe, where the config leaves them open."""

import logging
from pathlib import Path

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.selection.choice import Choice, memory_of, recall, with_contenders
from finetide.steps.context import Context, step
from finetide.steps.fetch_model import fetch_model
from finetide.store.store import Step
from finetide.system.files import write_json

SCORE_FILE = "score.json"


log = logging.getLogger(__name__)


@step
def choose_model(context: Context, config: Config, dataset: Dataset) -> Choice:
    remembered = recall(context.registry, config, dataset)
    context.cached, choice = bool(remembered), remembered or _afresh(context, config, dataset)
    if choice.reason:
        log.info("%s", choice.reason)
    return choice


def _afresh(context: Context, config: Config, dataset: Dataset) -> Choice:
    (configs, entries, kind), memory = with_contenders(config, dataset), memory_of(config, dataset)
    if config.effort == "thorough":
        names = " and ".join(entry.checkpoint for entry in entries)
        reason = f"Trying {names}{f', since these are {kind}' if kind else ''}."
        return Choice(configs, memory, reason, is_settled=False)
    if len(configs) == 1:
        reason = f"Chose {entries[0].checkpoint}: these are {kind}, and {entries[0].merit}."
        return Choice(configs, memory, reason)

    metric = config.metric or dataset.spec.metrics[0]
    scores = [_trial_score(context, one, dataset, metric) for one in configs]
    best, second = sorted(range(len(configs)), key=lambda index: -scores[index])[:2]
    reason = (
        f"Chose {entries[best].checkpoint}: these are {kind}, and a quick fit gave it {metric} "
        f"{scores[best]:.2f}, against {scores[second]:.2f} for {entries[second].checkpoint}."
    )
    return Choice([configs[best]], memory, reason)


def _trial_score(context: Context, config: Config, dataset: Dataset, metric: str) -> float:
    store, base = context.store, fetch_model(context, config.model)

    def build(folder: Path) -> None:
        from finetide.linear.frozen import trial_score

        score = trial_score(store.folder(base), dataset, metric, config.train.device)
        write_json(folder / SCORE_FILE, score)

    inputs = {"base": base.digest(), "rows": dataset.digest()}
    settings = {"limit": dataset.limit, "metric": metric, "positive": dataset.spec.positive_index}
    ref = store.run(Step("trial", 1, build, inputs, settings))
    return float(store.read_json(ref, SCORE_FILE))
