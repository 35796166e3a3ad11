"""From what the user asked for to the plans that a run trains.

A setting that the user gives is obeyed or refused. Where one decides the recipe, the run says so.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from finetide.config import Config
from finetide.config.sections import AUTO, ModelConfig
from finetide.errors import UserError
from finetide.models.encoders import catalog
from finetide.models.encoders.base import Base
from finetide.models.encoders.catalog import Checkpoint
from finetide.models.plan import Plan
from finetide.models.trainer import trainer_for
from finetide.spec import Spec

THOROUGH_BUDGET = 2
CLASSIC_EPOCHS = 3
CLASSIC_LENGTH = 128
RIDGES = ("ridge", "blend")
# Beside the `train` section, these say how to train.
OTHER_SETTINGS = ("tokenize.padding", "model.init", "model.stock_only", "retrain.mode")

Fetch = Callable[[ModelConfig], Base]


@dataclass(frozen=True)
class Choice:
    plans: list[Plan]  # the first stands, unless another does clearly better
    reason: str  # for the user


def make_plans(config: Config, spec: Spec, is_english: Callable[[], bool], fetch: Fetch) -> Choice:
    """Decide the recipe and the encoders. Only `thorough` gives more than one plan."""
    if spec.task == "regression" and config.train.class_weights == "balanced":
        raise UserError(
            "train.class_weights is for classes, and these labels are values. Remove it."
        )

    checkpoints, rows_are = _checkpoints(config, spec, is_english)
    bases = [fetch(checkpoint.in_config(config.model)) for checkpoint in checkpoints]
    recipes, why = _recipes(config, spec, bases[0])

    plans = []
    for recipe in recipes:
        _refuse_what_it_cannot_obey(config, recipe, bases[0])
        _refuse_unread_columns(config, spec, recipe, why)
        for base in bases:
            companions = _companions(config, spec, recipe, base)
            encoders = [base, *(fetch(other.in_config(config.model)) for other in companions)]
            plans.append(_plan(config, spec, recipe, encoders))

    reason = f"Training {' and '.join(map(_in_words, plans))}{why}."
    if rows_are:
        reason += f" The base model suits {rows_are}."
    return Choice(plans, reason)


def _checkpoints(
    config: Config, spec: Spec, is_english: Callable[[], bool]
) -> tuple[list[Checkpoint], str]:
    """The base models to try, and what kind of rows they were chosen for."""
    model = config.model
    if model.checkpoint != AUTO:
        return [Checkpoint(model.checkpoint, model.revision)], ""
    if spec.task == "mlm" or model.init == "random" or model.revision:
        return [Checkpoint(catalog.BERT.name, model.revision)], ""

    kind = "pairs" if spec.is_pair else "single texts"
    if not is_english():
        return [catalog.MULTILINGUAL], f"{kind} of which some or all are not English"
    if not spec.is_pair:
        return [catalog.E5], f"English {kind}"
    if config.effort == "thorough":
        return [catalog.DEEPER_PAIRS, catalog.PAIRS], f"English {kind}"
    return [catalog.PAIRS], f"English {kind}"


def _recipes(config: Config, spec: Spec, base: Base) -> tuple[list[str], str]:
    """The recipes to try, the likeliest first, and the cause if it is not the usual one."""
    if spec.task == "mlm":
        if config.train.recipe not in (None, "classic") or config.train.class_weights != "none":
            raise UserError(
                "Pretraining has no classes, and only the classic recipe. Remove train.recipe and "
                "train.class_weights, or give pretraining its own settings in pretrain.train."
            )
        return ["classic"], ""
    if config.train.recipe:
        return [config.train.recipe], ""
    if config.effort == "quick":
        return ["ridge"], ""

    beyond = _settings_beyond(config, "blend")
    if beyond:
        return ["adaptive"], f", because a blend cannot obey {' or '.join(beyond)}"
    if base.obstacle_to_a_ridge:
        return ["adaptive"], f", because it {base.obstacle_to_a_ridge}"
    if spec.columns:
        return ["blend"], ""
    if spec.is_pair:
        return ["adaptive"], ", because frozen vectors say little about how two texts relate"

    is_thorough = config.effort == "thorough"
    is_own_choice = config.model.checkpoint == AUTO and not config.model.revision
    if is_own_choice or base.pooling:
        return (["blend", "adaptive"] if is_thorough else ["blend"]), ""
    recipes = ["adaptive", "blend"] if is_thorough else ["adaptive"]
    return recipes, ", because it is no sentence encoder"


def _companions(config: Config, spec: Spec, recipe: str, base: Base) -> list[Checkpoint]:
    """The encoders that a ridge reads beside its base model."""
    if recipe not in RIDGES or base.checkpoint != catalog.E5.name:
        return []
    if spec.is_pair or config.model.stock_only:
        return []
    return [catalog.MPNET if config.effort == "thorough" else catalog.MINILM]


def _plan(config: Config, spec: Spec, recipe: str, encoders: list[Base]) -> Plan:
    settings = config.train.model_copy(update={"recipe": recipe})
    max_length = config.tokenize.max_length
    if recipe == "classic":
        settings.epochs = settings.epochs or CLASSIC_EPOCHS
        max_length = CLASSIC_LENGTH if max_length == AUTO else max_length

    masking = None
    if spec.task == "mlm" and config.pretrain:
        masking = config.pretrain.model_dump(exclude={"source", "text", "train"})
    return Plan(
        recipe=recipe,
        encoders=encoders,
        metric=metric_for(config, spec),
        settings=settings,
        max_length=max_length,
        pads_to_max_length=config.tokenize.padding == "fixed",
        classes=config.data.classes,
        budget=THOROUGH_BUDGET if config.effort == "thorough" else 1,
        stock_only=config.model.stock_only,
        random_init=config.model.init == "random",
        trust_remote_code=config.model.trust_remote_code,
        masking=masking,
    )


def metric_for(config: Config, spec: Spec) -> str:
    return "loss" if spec.task == "mlm" else config.metric or spec.metrics[0]


def _refuse_what_it_cannot_obey(config: Config, recipe: str, base: Base) -> None:
    cause = f"train.recipe={recipe}" if config.train.recipe else f"effort={config.effort}"
    beyond = _settings_beyond(config, recipe)
    if beyond:
        raise UserError(
            f"{cause} trains a {recipe}, which cannot obey {' or '.join(beyond)}. "
            "Remove that, or set train.recipe=adaptive."
        )
    if recipe in RIDGES and base.obstacle_to_a_ridge:
        raise UserError(
            f"{cause} trains a {recipe}, and {base.checkpoint} {base.obstacle_to_a_ridge}. "
            "Give another model, or set train.recipe=adaptive."
        )


def _refuse_unread_columns(config: Config, spec: Spec, recipe: str, why: str) -> None:
    if not spec.columns:
        return
    if config.model.stock_only:
        cause = "model.stock_only asks for one"
    elif recipe not in RIDGES:
        cause = f"the {recipe} recipe makes one{why}"
    else:
        return
    raise UserError(
        f"A stock transformers checkpoint has no input for columns, and {cause}. "
        "Remove that setting, or put the columns into the text with data.join."
    )


def _settings_beyond(config: Config, recipe: str) -> list[str]:
    """Those that the user has changed and the recipe's trainer cannot obey, as `key=value`."""
    trainer = trainer_for(recipe)
    defaults = _training_settings(Config())
    return [
        f"{key}={str(value).lower()}"
        for key, value in _training_settings(config).items()
        if value != defaults[key] and trainer.cannot_obey(key, value)
    ]


def _training_settings(config: Config) -> dict[str, Any]:
    settings = {f"train.{key}": value for key, value in config.train if key != "recipe"}
    for key in OTHER_SETTINGS:
        section, name = key.split(".")
        settings[key] = getattr(getattr(config, section), name)
    return settings


def _in_words(plan: Plan) -> str:
    encoders = " with ".join(encoder.checkpoint for encoder in plan.encoders)
    return f"{encoders} by the {plan.recipe} recipe"
