"""Preparing candidates, fitting each, and choosing one. Test rows take no part in that."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from finetide.candidate import Candidate, Fitted
from finetide.config import Config
from finetide.config.sections import TrainConfig
from finetide.data.dataset import Dataset
from finetide.errors import TrainingCancelled, is_disk_full
from finetide.selection.choice import Choice
from finetide.selection.trials import Selection, Trial
from finetide.steps.fold import FOLDS, folds_of
from finetide.steps.select import size_of
from finetide.store.store import Ref, Store
from finetide.tasks import data, model
from finetide.tasks.remote import Pool
from finetide.training.job import Masking
from finetide.training.recipes import THIN_VALIDATION, suitable_epochs, suitable_learning_rate

OTHER_RATES = (0.5,)  # times the usual one
SEEDS = 3
log = logging.getLogger(__name__)


@dataclass
class Entrant:
    """A way to train, and what has come of it so far."""

    config: Config
    candidate: Candidate | None = None
    fitted: Fitted | None = None
    out_of_fold: Any = None  # every row's scores, from the model that did not see it
    score: float | None = None
    seconds: float = 0.0
    rate: float | None = None
    is_average: bool = False
    error: Exception | None = None

    def attempt(self, work: Callable[[], Any]) -> Any:
        """One that fails is out, and the others go on."""
        try:
            return None if self.error else work()
        except Exception as error:
            if isinstance(error, TrainingCancelled) or is_disk_full(error):
                raise
            self.error, self.score = error, None
            return None


def select_model(asked: Config, choice: Choice, dataset: Dataset, on_gpu_pool: bool) -> Selection:
    with closing(Pool(str(asked.name))) as pool:
        search = _Search(dataset, str(asked.name), pool if on_gpu_pool else None)
        entrants = [search.prepare(config) for config in choice.configs]
        if not choice.is_settled:
            entrants = [one for entrant in entrants for one in search.variants(entrant, asked)]
        winner = _best(entrants, by=lambda one: 0)
        if asked.retrain.mode == "warm" and choice.is_settled:
            search.warm_up(winner)
        candidate = winner.candidate
        if asked.effort != "thorough" or not candidate or candidate.parent or candidate.masking:
            search.fit([winner])
            return _selection(_best([winner]), [winner], choice, None)
        return search.thoroughly(
            entrants, choice, can_fold=not (asked.data.group or asked.data.time)
        )


def out_of_fold(config: Config, dataset: Dataset) -> Any:
    """Every row's scores, from a training of this complete config that left the row out."""
    search = _Search(dataset, str(config.name), None)
    search.cross_fit([entrant := search.prepare(config)])
    return _best([entrant]).out_of_fold


@dataclass
class _Search:
    dataset: Dataset
    name: str
    pool: Pool | None
    later: float = 0.0  # the cost of the trainings that will follow those at hand

    def prepare(self, config: Config) -> Entrant:
        entrant = Entrant(config)
        entrant.candidate = entrant.attempt(lambda: _candidate(config, self.dataset))
        return entrant

    def variants(self, entrant: Entrant, asked: Config) -> list[Entrant]:
        """At several rates, and frozen, as far as the user's settings leave that open."""
        candidate, train = entrant.candidate, asked.train
        if not candidate or train.learning_rate or candidate.config.recipe == "frozen":
            return [entrant]
        shape = Store().read_json(candidate.base, "config.json")
        width = shape.get("hidden_size") or shape.get("dim") or shape.get("d_model") or 768
        rate = suitable_learning_rate(candidate.config.recipe, width, candidate.random_init)
        # The usual rate is left unset, so that a `standard` run's training is found in the store.
        others = [_varied(entrant, learning_rate=rate * factor) for factor in OTHER_RATES]
        may_freeze = not (train.recipe or train.epochs or candidate.random_init)
        return [entrant, *others, *[_varied(entrant, recipe="frozen")] * may_freeze]

    def warm_up(self, entrant: Entrant) -> None:
        full = entrant.candidate
        if full and not full.masking and full.config.recipe != "frozen":
            entrant.candidate = model.choose_parent(entrant.config, self.dataset, full)

    def thoroughly(self, entrants: list[Entrant], choice: Choice, can_fold: bool) -> Selection:
        dataset = self.dataset
        sizes = np.bincount(folds_of(dataset, ("train", "validation")), minlength=FOLDS)
        if not (can_fold := can_fold and sizes.min() > 1):
            log.info("No folds are used: the rows are too few, or are held out by group or time.")
        by_folds = can_fold and len(dataset.table("validation")) < THIN_VALIDATION
        usual = _cost(next(one.candidate for one in entrants if one.candidate))
        self.later = usual * (SEEDS if by_folds else SEEDS - 1 + (FOLDS - 1) * can_fold)
        (self.cross_fit if by_folds else self.fit)(entrants)
        best, self.later = _best(entrants), 0

        seed, is_frozen = best.config.train.seed, best.config.train.recipe == "frozen"
        seeds = [_varied(best, seed=(seed + n) % 2**32) for n in range(1 if is_frozen else SEEDS)]
        seeds[0] = seeds[0] if by_folds else best
        self.fit([one for one in seeds if not one.fitted])
        winner, finalists = self.average(seeds)
        if can_fold and not by_folds:
            self.cross_fit([best := _varied(best)])
            if best.error:
                log.warning("There are no out-of-fold figures: %s", best.error)
        listed = [*entrants, *(one for one in finalists if one is not seeds[0] or by_folds)]
        # What the name remembers is the way to train, and not the lucky seed.
        return replace(_selection(winner, listed, choice, best.out_of_fold), config=best.config)

    def average(self, seeds: list[Entrant]) -> tuple[Entrant, list[Entrant]]:
        """The average wins unless its parts usually do better: their best is partly luck."""
        parts = [one.fitted for one in seeds if one.fitted]
        if len(parts) < 2:
            return _best(seeds), seeds
        mean = replace(_varied(seeds[0]), is_average=True, rate=parts[0].training["learning_rate"])
        if fitted := mean.attempt(lambda: model.average(parts, self.dataset)):
            mean.fitted, mean.score, mean.seconds = fitted, fitted.score, fitted.training["seconds"]
        helps = mean.score is not None and mean.score >= np.mean([p.score for p in parts]) - 1e-9
        return mean if helps else _best(seeds), [*seeds, mean]

    def fit(self, entrants: list[Entrant]) -> None:
        work = [(one, one.candidate) for one in entrants if one.candidate]
        for (one, _), fitted in zip(work, self._train(work), strict=True):
            if fitted:
                one.fitted, one.score = fitted, fitted.score

    def cross_fit(self, entrants: list[Entrant]) -> None:
        from finetide.evaluation.metrics import answers_of, metric_of

        dataset, folds, spec = self.dataset, folds_of(self.dataset), self.dataset.spec
        work = [
            (one, _on_fold(one.candidate, one.config, dataset, number))
            for one in entrants
            if one.candidate
            for number in range(FOLDS)
        ]
        for at, ((one, _), fitted) in enumerate(zip(work, self._train(work), strict=True)):
            scores = (
                one.attempt(partial(model.score_fold, fitted, dataset, at % FOLDS))
                if fitted
                else None
            )
            if scores is None:
                one.out_of_fold = None
                continue
            if one.out_of_fold is None:
                one.out_of_fold = np.zeros((len(folds), *scores.shape[1:]))
            one.out_of_fold[folds == at % FOLDS] = scores
        truth = dataset.truth("train", "validation")
        for one in entrants:
            if one.candidate and not one.error:
                answers = answers_of(one.out_of_fold[: len(truth)], spec)
                one.score = metric_of(one.candidate.metric, truth, answers, spec)

    def _train(self, work: list[tuple[Entrant, Candidate]]) -> list[Fitted | None]:
        if self.pool and len(work) > 1:
            self.pool.queue(Store(), [candidate for _, candidate in work])
        costs, results = [_cost(candidate) for _, candidate in work], []
        for at, (one, candidate) in enumerate(work):
            times = (sum(costs[at:]) + self.later) / costs[at]
            fitted = one.attempt(partial(model.train, candidate, self.name, self.pool, times))
            if fitted:
                one.seconds += fitted.training["seconds"]
                one.rate = fitted.training["learning_rate"]
            results.append(fitted)
        return results


def _candidate(config: Config, dataset: Dataset) -> Candidate:
    spec, base = dataset.spec, data.fetch_model(config.model)
    rows = data.select(data.tokenize(dataset, base, config), config.data.limit)
    random_init, trust = config.model.init == "random", config.model.trust_remote_code
    metric, train = config.metric or spec.metrics[0], _with_epochs(config.train, rows)
    candidate = Candidate(base, rows, spec, train, metric, random_init, trust)
    if spec.task != "mlm" or not config.pretrain:
        return candidate
    masking = Masking(**config.pretrain.model_dump(exclude={"source", "text", "train"}))
    return replace(candidate, metric="loss", masking=masking, counts=data.count(rows, config.model))


def _with_epochs(train: TrainConfig, rows: Ref) -> TrainConfig:
    if train.epochs:
        return train
    epochs = suitable_epochs(train.recipe, *size_of(Store(), rows), train.batch_size)
    return train.model_copy(update={"epochs": epochs})


def _varied(entrant: Entrant, **settings: Any) -> Entrant:
    train, candidate = entrant.config.train.model_copy(update=settings), entrant.candidate
    return Entrant(
        entrant.config.model_copy(update={"train": train}),
        candidate and replace(candidate, config=_with_epochs(train, candidate.data)),
    )


def _on_fold(candidate: Candidate, config: Config, dataset: Dataset, number: int) -> Candidate:
    rows = data.fold(candidate.data, dataset, number)
    train = _with_epochs(config.train, rows).model_copy(update={"keep": "last"})
    return replace(candidate, data=rows, config=train)


def _cost(candidate: Candidate) -> float:
    """In layers that a token passes through, where learning takes three passes."""
    layers = Store().read_json(candidate.base, "config.json").get("num_hidden_layers", 12)
    passes = 1 if candidate.config.recipe == "frozen" else 3 * (candidate.config.epochs or 1)
    return float(layers * passes * size_of(Store(), candidate.data)[1])


def _best(entrants: list[Entrant], by: Callable[[Entrant], Any] = lambda one: one.score) -> Entrant:
    """The first of the best. If all have failed, the first one's error is the run's."""
    if running := [one for one in entrants if not one.error]:
        return max(running, key=by)
    raise next(one.error for one in entrants if one.error)


def _selection(
    winner: Entrant, entrants: list[Entrant], choice: Choice, out_of_fold: Any
) -> Selection:
    trials = []
    for one in entrants:
        train, name = one.config.train, one.config.model.checkpoint
        if one.error:
            log.warning("A candidate from %s failed, and is left out: %s", name, one.error)
        trials.append(
            Trial(
                checkpoint=name,
                recipe=str(train.recipe),
                score=one.score,
                seconds=one.seconds,
                chosen=one is winner,
                learning_rate=one.rate or train.learning_rate,
                seed=None if one.is_average else train.seed,
                scored_on="validation" if one.out_of_fold is None else "folds",
                error=str(one.error) if one.error else None,
            )
        )
    assert winner.fitted
    return Selection(winner.config, winner.fitted, choice.memory, trials, out_of_fold)
