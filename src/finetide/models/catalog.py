"""The base models that `model.checkpoint: auto` chooses from, and which suit which rows."""

from collections.abc import Container
from dataclasses import dataclass

from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.data.dataset import Dataset, texts_of
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.language import foreign_share

FOREIGN_SHARE = 0.08  # of the texts. Fewer are strays, which would cost the English ones too much
FEW_ROWS = 3000


@dataclass(frozen=True)
class Entry:
    checkpoint: str
    revision: str | None
    merit: str = ""

    def in_config(self, model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"checkpoint": self.checkpoint, "revision": self.revision})


E5 = Entry(
    "intfloat/e5-small-v2",
    "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "it learns most from few labels",
)
MINILM = Entry(
    "sentence-transformers/all-MiniLM-L6-v2",
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "it is the fastest, and needs no fine-tuning to tell topics apart",
)
PAIRS = Entry(
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "it was trained to compare two texts",
)
DEEPER_PAIRS = Entry(
    "cross-encoder/ms-marco-MiniLM-L12-v2", "7b0235231ca2674cb8ca8f022859a6eba2b1c968"
)
MULTILINGUAL = Entry(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "it reads some fifty languages",
)
# Not pinned, so that a name's remembered revision and stored steps are those of format 1.
BERT = Entry("google-bert/bert-base-uncased", None)


def with_companion(model: ModelConfig) -> list[ModelConfig]:
    """A ridge on e5 reads MiniLM too, which has the same tokens and errs on other rows."""
    return [model, *[MINILM.in_config(model)] * (model.checkpoint == E5.checkpoint)]


def reads_only_english(model: ModelConfig) -> bool:
    return model.checkpoint in (E5.checkpoint, MINILM.checkpoint, PAIRS.checkpoint)


def for_english(dataset: Dataset) -> Entry:
    return PAIRS if len(dataset.spec.text) == 2 else E5


def contenders(config: Config, dataset: Dataset, is_english: bool) -> tuple[list[Entry], str]:
    """The models worth a try, the likeliest first, and what kind of rows these are."""
    is_pairs, effort = len(dataset.spec.text) == 2, config.effort
    kind = "pairs" if is_pairs else "single texts"
    best, other = (PAIRS, DEEPER_PAIRS) if is_pairs else (E5, MINILM)
    is_ridge = recipe_of(config.train.recipe).is_ridge
    if effort == "quick" and not (is_pairs or is_ridge):
        best, other = other, best
    if not is_english:
        # No quick fit decides this: a model that cannot read a minority may still win on average.
        entries = [MULTILINGUAL, best] if effort == "thorough" else [MULTILINGUAL]
        return entries, f"{kind} of which some or all are not English"
    can_afford_a_trial = not is_pairs and len(dataset.table("train")) <= FEW_ROWS
    tries_both = effort == "thorough" or (effort == "quick" and can_afford_a_trial)
    return [best, other][: 1 + (tries_both and not is_ridge)], f"English {kind}"


def is_english(dataset: Dataset, vocabulary: Container[str]) -> bool:
    sample = texts_of(dataset.table("train").take(dataset.hashes("train").argsort()[:1000]))
    return are_english([text for column in sample for text in column], vocabulary)


def are_english(texts: list[str], vocabulary: Container[str]) -> bool:
    return foreign_share(texts, vocabulary) < FOREIGN_SHARE
