"""The base models that `model.checkpoint: auto` chooses from."""

from dataclasses import dataclass

from finetide.config.sections import ModelConfig


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None  # None is the newest, which a workspace then remembers

    def in_config(self, model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"checkpoint": self.name, "revision": self.revision})


# For English single texts. It learns most from few labels.
E5 = Checkpoint("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52")
# A ridge reads one of these beside e5. They split words as e5 does, and err on other rows.
MINILM = Checkpoint(
    "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
)
MPNET = Checkpoint(
    "sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"
)
# For English pairs. They were trained to compare two texts.
PAIRS = Checkpoint(
    "cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a"
)
DEEPER_PAIRS = Checkpoint(
    "cross-encoder/ms-marco-MiniLM-L12-v2", "7b0235231ca2674cb8ca8f022859a6eba2b1c968"
)
# It reads some fifty languages.
MULTILINGUAL = Checkpoint(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
)
# For pretraining and random weights, where only the architecture and the tokenizer matter.
BERT = Checkpoint("google-bert/bert-base-uncased", None)

MEAN_POOLED = (E5.name, MINILM.name, MPNET.name, MULTILINGUAL.name)
# These were measured to teach as well in int8. Some families lose much by it.
GOOD_IN_INT8 = (E5.name, MINILM.name, MULTILINGUAL.name)
