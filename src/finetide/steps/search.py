"""Training candidates and choosing one. Test rows take no part in that."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from finetide.config import Config
from finetide.config.sections import TrainConfig
from finetide.data.dataset import Dataset
from finetide.errors import TrainingCancelled, is_disk_full
from finetide.evaluation.folds import FOLDS, folds_of
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.record import Trial
from finetide.evaluation.scores import answers_of
from finetide.models.choice import Choice
from finetide.models.finetuning.job import Masking
from finetide.models.finetuning.recipes import (
    THIN_VALIDATION,
    recipe_of,
    suitable_epochs,
    suitable_learning_rate,
)
from finetide.models.plan import Result, TrainingRequest
from finetide.spec import SPLITS
from finetide.steps.choose_parent import choose_parent
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model
from finetide.steps.resampling import average, fold, score_fold
from finetide.steps.ridge import fit_ridge
from finetide.steps.select import count, select, size_of
from finetide.steps.tokenize import tokenize
from finetide.steps.train import train

OTHER_RATE = 0.5  # times the usual one
SEEDS = 3

T = TypeVar("T")
Way = tuple[
    Config, TrainingRequest
]  # the config leaves the epochs open, so that they follow the rows

log = logging.getLogger(__name__)


def search(context: Context, asked: Config, choice: Choice, dataset: Dataset) -> Result:
    """The winner, with a line for each candidate."""
    if recipe_of(choice.configs[0].train.recipe).is_ridge:
        return fit_ridge(context, choice.configs[0], dataset)
    trying = _Search(context, dataset, choice.memory.may_ridge)
    ways = trying.prepared(choice.configs)
    config, candidate = ways[0]
    may_warm = not candidate.masking and recipe_of(config.train.recipe).fine_tunes
    if asked.retrain.mode == "warm" and choice.is_settled and may_warm:
        candidate = choose_parent(context, config, dataset, candidate)
    if asked.effort != "thorough" or candidate.parent or candidate.masking:
        [only] = trying.fit([(config, candidate)])
        return replace(only, trials=[_trial(only, only)])
    if not choice.is_settled:
        ways = [one for way in ways for one in trying.variants(way, asked.train)]
    return trying.thoroughly(ways, can_fold=not (asked.data.group or asked.data.time))


def out_of_fold(context: Context, config: Config, dataset: Dataset, is_new: bool) -> Any:
    """Every row's scores, from a training of this complete config that left the row out."""
    trying = _Search(context, dataset, is_new)
    return trying.cross_fit(trying.prepared([config]))[0].out_of_fold


@dataclass
class _Search:
    context: Context
    dataset: Dataset
    is_new: bool  # else the name is from an earlier release
    later: float = 0.0  # the cost of the trainings that will follow those at hand
    failures: list[Trial] = field(default_factory=list)

    def survivors(self, work: list[tuple[Config, Callable[[], T]]]) -> list[T]:
        """One that fails is out, and the others go on. If all fail, so does the run."""
        done, errors = [], []
        for config, attempt in work:
            try:
                done.append(attempt())
            except Exception as error:
                if isinstance(error, TrainingCancelled) or is_disk_full(error):
                    raise
                errors.append((config, error))
        if errors and not done:
            raise errors[0][1]
        for config, cause in errors:
            self.failed(config, cause)
        return done

    def failed(self, config: Config, error: Exception) -> None:
        name, train = config.model.checkpoint, config.train
        log.warning("A candidate from %s failed, and is left out: %s", name, error)
        how = train.learning_rate, train.seed, "validation", str(error)
        self.failures.append(Trial(name, str(train.recipe), None, 0.0, False, *how))

    def extra(self, work: Callable[[], list[Result]], config: Config) -> list[Result]:
        """Work that the winner can do without."""
        return self.survivors([(config, work), (config, list[Result])])[0]

    def prepared(self, configs: list[Config]) -> list[Way]:
        return self.survivors([(one, partial(self._way, one)) for one in configs])

    def variants(self, way: Way, asked: TrainConfig) -> list[Way]:
        """At another rate, and frozen, as far as the user's settings leave that open."""
        candidate = way[1]
        if asked.learning_rate or not recipe_of(candidate.config.recipe).fine_tunes:
            return [way]
        shape = self.context.store.read_json(candidate.base, "config.json")
        width = shape.get("hidden_size") or shape.get("dim") or shape.get("d_model") or 768
        rate = suitable_learning_rate(candidate.config.recipe, width, candidate.random_init)
        may_freeze = not (asked.recipe or asked.epochs or candidate.random_init)
        # The usual rate is left unset, so that a `standard` run's training is found in the store.
        slower = self._varied(way, learning_rate=rate * OTHER_RATE)
        return [way, slower, *[self._varied(way, recipe="frozen")] * may_freeze]

    def thoroughly(self, ways: list[Way], can_fold: bool) -> Result:
        sizes = np.bincount(folds_of(self.dataset.hashes("train", "validation")), minlength=FOLDS)
        if not (can_fold := can_fold and sizes.min() > 1):
            log.info("No folds are used: the rows are too few, or are held out by group or time.")
        by_folds = can_fold and len(self.dataset.table("validation")) < THIN_VALIDATION
        trainings = SEEDS if by_folds else SEEDS - 1 + (FOLDS - 1) * can_fold
        self.later = self._cost(ways[0][1]) * trainings
        tried = (self.cross_fit if by_folds else self.fit)(ways)
        best, self.later = max(tried, key=lambda one: one.score), 0
        way, train = (best.config, best.candidate), best.config.train
        numbers = range(SEEDS if recipe_of(train.recipe).fine_tunes else 1)
        others = [self._varied(way, seed=(train.seed + n) % 2**32) for n in numbers]
        more = self.fit(others) if by_folds else self.extra(partial(self.fit, others[1:]), way[0])
        seeds, means = more if by_folds else [best, *more], []
        if len(seeds) > 1:
            means = self.extra(lambda: [average(self.context, seeds, self.dataset)], way[0])
        # The average wins unless its parts usually do better: their best is partly luck.
        helps = means and means[0].score >= np.mean([one.score for one in seeds]) - 1e-9
        winner = means[0] if helps else max(seeds, key=lambda one: one.score)
        trials = [_trial(one, winner) for one in (*tried, *more, *means)]
        if can_fold and not by_folds:
            best = [*self.extra(partial(self.cross_fit, [way]), way[0]), best][0]
        # What the name remembers is the way to train, and not the lucky seed.
        found = {"out_of_fold": best.out_of_fold, "trials": trials + self.failures}
        return replace(winner, config=best.config, **found)

    def fit(self, ways: list[Way]) -> list[Result]:
        trainings = zip(ways, self._trainings(ways), strict=True)
        return self.survivors([(config, training) for (config, _), training in trainings])

    def cross_fit(self, ways: list[Way]) -> list[Result]:
        dataset, folds = self.dataset, folds_of(self.dataset.hashes(*SPLITS))
        on_folds = [self._on_fold(way, number) for way in ways for number in range(FOLDS)]
        trainings, truth = self._trainings(on_folds), dataset.truth("train", "validation")

        def scored(at: int, candidate: TrainingRequest) -> Result:
            parts = [training() for training in trainings[at * FOLDS : (at + 1) * FOLDS]]
            by_fold = [score_fold(self.context, one, dataset, n) for n, one in enumerate(parts)]
            scores = np.concatenate(by_fold)[np.argsort(folds, kind="stable").argsort()]
            answers = answers_of(scores[: len(truth)], dataset.spec)
            seconds = sum(one.training["seconds"] for one in parts)
            return replace(
                parts[0],
                candidate=candidate,
                training=parts[0].training | {"seconds": seconds},
                score=metric_of(candidate.metric, truth, answers, dataset.spec),
                out_of_fold=scores,
            )

        return self.survivors([(c, partial(scored, at, one)) for at, (c, one) in enumerate(ways)])

    def _trainings(self, ways: list[Way]) -> list[Callable[[], Result]]:
        context, costs = self.context, [self._cost(candidate) for _, candidate in ways]
        if len(ways) > 1:
            context.queue([candidate for _, candidate in ways])

        def training(at: int, config: Config, candidate: TrainingRequest) -> Result:
            trained = train(context, candidate, (sum(costs[at:]) + self.later) / costs[at])
            return Result.load(context.store, candidate, config, trained)

        return [partial(training, at, *way) for at, way in enumerate(ways)]

    def _way(self, config: Config) -> Way:
        context, spec, model = self.context, self.dataset.spec, config.model
        base = fetch_model(context, model)
        tokenized = tokenize(context, self.dataset, base, config, self.is_new)
        rows = select(context, tokenized, config.data.limit)
        metric, trust = config.metric or spec.metrics[0], model.trust_remote_code
        candidate = TrainingRequest(
            base, rows, spec, config.train, metric, model.init == "random", trust
        )
        if spec.task == "mlm" and config.pretrain:
            masking = Masking(**config.pretrain.model_dump(exclude={"source", "text", "train"}))
            counts = count(context, rows, trust)
            candidate = replace(candidate, metric="loss", masking=masking, counts=counts)
        return self._varied((config, candidate))

    def _varied(self, way: Way, **settings: Any) -> Way:
        config, candidate = way
        train = config.train.model_copy(update=settings)
        sizes = size_of(self.context.store, candidate.data)
        epochs = train.epochs or suitable_epochs(train.recipe, *sizes, train.batch_size)
        complete = replace(candidate, config=train.model_copy(update={"epochs": epochs}))
        return config.model_copy(update={"train": train}), complete

    def _on_fold(self, way: Way, number: int) -> Way:
        config, candidate = way
        rows = fold(self.context, candidate.data, self.dataset, number)
        return config, self._varied((config, replace(candidate, data=rows)), keep="last")[1]

    def _cost(self, candidate: TrainingRequest) -> float:
        """In layers that a token passes through, where learning takes three passes."""
        store, config = self.context.store, candidate.config
        layers = store.read_json(candidate.base, "config.json").get("num_hidden_layers", 12)
        passes = 3 * (config.epochs or 1) if recipe_of(config.recipe).fine_tunes else 1
        return float(layers * passes * size_of(store, candidate.data)[1])


def _trial(result: Result, winner: Result) -> Trial:
    train, training = result.config.train, result.training
    return Trial(
        checkpoint=result.config.model.checkpoint,
        recipe=str(train.recipe),
        score=result.score,
        seconds=training["seconds"],
        chosen=result is winner,
        learning_rate=training["learning_rate"] or train.learning_rate,
        seed=None if "averaged_score" in training else train.seed,
        scored_on="validation" if result.out_of_fold is None else "folds",
    )
