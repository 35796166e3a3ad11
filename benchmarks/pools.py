"""Sets that are encoded once, so that the default's ridge can be fitted to many draws of them."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

import harness  # noqa: F401  (it turns telemetry off)
import sets
from finetide.config.sections import ModelConfig
from finetide.evaluation.predictions import blocks_of
from finetide.evaluation.scores import scores_of
from finetide.models import sessions
from finetide.models.encoders import catalog
from finetide.models.encoders.tokens import cut, whole_text_tokenizer
from finetide.models.ridge import bert, kernel
from finetide.models.ridge.examples import Calibration, Examples
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model

TOKENS, NEWS_TOKENS = 64, 192  # of a text, for the encoders
SIZES = {
    "intents": 3000,
    "banking77": 3000,
    "news": 1028,
    "sentiments": 3000,
    "clinc150": 3000,
    "feedback": 2000,
    "sst2": 2000,
    "themes": 2000,
}


@dataclass(frozen=True)
class Fit:
    examples: Examples
    ridge: kernel.Ridge
    link: Calibration
    left_out: np.ndarray  # the scores of its own rows


@dataclass(frozen=True)
class Pool:
    texts: list[str]
    examples: Examples

    def fit(
        self, rows: np.ndarray, settings: tuple | None = None, truth: np.ndarray | None = None
    ) -> Fit:
        """A row that is given twice is taken as a near-duplicate, with one more word."""
        _, firsts = np.unique(rows, return_index=True)
        texts = [self.texts[n] + f" ref{at}" * (at not in firsts) for at, n in enumerate(rows)]
        own, no_groups = np.arange(len(rows)), pa.chunked_array([pa.nulls(len(rows), pa.int64())])
        examples = replace(self.examples.only(rows), blocks=blocks_of([texts], own, no_groups))
        if truth is not None:
            examples = replace(examples, truth=np.r_[truth, examples.truth[len(rows) :]])
        ridge = kernel.fit(examples, settings)
        link = Calibration.fit(examples, own, outputs := ridge.left_out(own, examples.blocks))
        return Fit(examples, ridge, link, scores_of(link.logits(outputs), examples.spec))

    def scores(self, fit: Fit, rows: np.ndarray) -> np.ndarray:
        return scores_of(fit.link.logits(fit.ridge.outputs(self.examples, rows)), fit.examples.spec)


def rows_of(name: str) -> list[sets.Row]:
    if name != "intents":
        return getattr(sets, name)()
    intents = sorted({intent for _, intent in sets.banking77()})[:42]
    return [row for row in sets.banking77() if row[1] in intents]


def pool_of(name: str, keep: Path | None) -> Pool:
    texts, labels = zip(*sets.shuffled(rows_of(name), 0)[: SIZES[name]], strict=True)
    names = sorted({one for label in labels for one in label.split("|")})
    marks = np.r_[[[n in label.split("|") for n in names] for label in labels], np.eye(len(names))]
    spec = Spec(
        "multilabel" if name == "themes" else "multiclass", ["text"], "label", names, kind="ridge"
    )
    entry, length = (catalog.MULTILINGUAL, NEWS_TOKENS) if name == "news" else (catalog.E5, TOKENS)
    context, models = Context(), catalog.with_companion(entry.in_config(ModelConfig()))
    folders = [context.store.folder(fetch_model(context, model)) for model in models]
    everything = [[*texts, *(one.replace("_", " ") for one in names)]]
    chunks = sessions.encoded(whole_text_tokenizer(folders[0]), everything)
    tokens = [np.array(row.ids) for chunk in chunks for row in chunk]
    if keep and (keep / f"{name}.npy").exists():
        vectors = list(np.load(keep / f"{name}.npy"))
    else:
        short = [cut(ids, length) for ids in tokens]
        vectors = [np.concatenate([*bert.encode(bert.Bert.at(f), short)])[:, 1] for f in folders]
        if keep:
            np.save(keep / f"{name}.npy", vectors)
    truth = marks if name == "themes" else marks.argmax(1)
    return Pool(list(texts), Examples(spec, tokens, vectors, truth, np.arange(len(texts)), 0.5))


def options_for(description: str, usual: list[str], draws: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", nargs="*", default=usual, help=f"of {', '.join(SIZES)}")
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the vectors for another time"
    )
    return parser.parse_args()
