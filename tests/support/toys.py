"""Real architectures at toy size, and generated data that they learn in a second."""

import csv
import random

import pytest

SMALL_BERT, BERT = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# So that no test depends on where a branch of the hub points today.
COMMITS = {
    SMALL_BERT: "30b0a37ccaaa32f332884b96992754e246e48c5f",
    BERT: "86b5e0934494bd15c9632b12f734a8a67f723594",
    SST2: "714eb0fa89d2f80546fda750413ed43d93601a13",
}
SMALL_BERT_SETTINGS = {"model__checkpoint": SMALL_BERT, "model__revision": COMMITS[SMALL_BERT]}
TOPICS = {
    "ham": ["lunch", "meeting", "family", "garden"],
    "spam": ["prize", "winner", "cash", "offer"],
    "news": ["vote", "storm", "market", "league"],
}
FILLER = [f"{first}{second}" for first in "bdfgklmn" for second in ("a", "e", "i", "o", "u")]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARY = [*SPECIAL, *FILLER, *(word for words in TOPICS.values() for word in words), "##s"]


def pinned(model):
    """A hub model and its commit, as a command's arguments."""
    return model, f"--set=model.revision={COMMITS[model]}"


def sentence(rng, *topics):
    words = rng.choices(FILLER, k=rng.randint(4, 9))
    words += [rng.choice(TOPICS[topic]) for topic in topics for _ in range(2)]
    return " ".join(rng.sample(words, len(words)))


def messages(count, topics=("ham", "spam"), seed=0):
    rng = random.Random(seed)
    return [(sentence(rng, topic), topic) for topic in rng.choices(topics, k=count)]


def write_csv(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def toy_tokenizer(**options):
    from transformers import BertTokenizer

    return BertTokenizer({token: index for index, token in enumerate(VOCABULARY)}, **options)


def toy_config(family="bert", **options):
    from transformers import AutoConfig

    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.1,
    }
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    tokens = {
        "vocab_size": len(VOCABULARY),
        "pad_token_id": 0,
        "bos_token_id": 2,
        "eos_token_id": 3,
    }
    if family == "modernbert":
        tokens |= {"cls_token_id": 2, "sep_token_id": 3}
    return AutoConfig.for_model(family, max_position_embeddings=130, **(sizes | tokens | options))


def save_toy(folder, family="bert", head="AutoModelForMaskedLM", **options):
    import torch
    import transformers

    torch.manual_seed(0)
    getattr(transformers, head).from_config(toy_config(family, **options)).save_pretrained(folder)
    names = {} if family == "bert" else {"model_input_names": ["input_ids", "attention_mask"]}
    toy_tokenizer(**names).save_pretrained(folder)
    return folder


def save_toy_classifier(folder, labels=("ham", "spam"), **options):
    """An untrained one, as if from elsewhere."""
    names = {"id2label": dict(enumerate(labels))}
    return save_toy(folder, head="AutoModelForSequenceClassification", **names | options)


def toy_job(folder, base, count=40, **settings):
    """A job for the training loop alone, on ham and spam."""
    import pyarrow as pa

    from finetide.models.finetuning.job import Job, Settings
    from finetide.spec import Spec
    from finetide.store.arrow import write_table

    tokenizer = toy_tokenizer()
    tokenizer.save_pretrained(folder / "tokenizer")
    for split, rows in (("train", messages(count)), ("validation", messages(11, seed=1))):
        columns = dict(tokenizer([text for text, _ in rows]))
        (folder / split).mkdir()
        table = pa.table(columns | {"labels": [int(label == "spam") for _, label in rows]})
        write_table(table, folder / split / "data.arrow")
    spec = Spec("binary", ["text"], "label", ["ham", "spam"])
    return Job(base, folder, spec, Settings(**{"batch_size": 8, "learning_rate": 5e-3, **settings}))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return save_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def inbox(tmp_path):
    return write_csv(tmp_path / "inbox.csv", messages(400))
