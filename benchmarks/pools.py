"""Sets that are encoded once, so that the default's ridge can be fitted to many draws of them."""

import argparse
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

import sets
from finetide.config import Config
from finetide.evaluation.predictions import blocks_of
from finetide.evaluation.scores import scores_of
from finetide.models.encoders.encoder import LAST, Ensemble
from finetide.models.encoders.tokens import LONG_TEXT_TOKENS
from finetide.models.planning import make_plans
from finetide.models.ridge import kernel
from finetide.models.ridge.examples import Examples, name_in_words
from finetide.models.ridge.left_out import CalibratedRegression
from finetide.models.ridge.rows import encoders_of
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model

TOKENS = 64  # that the encoders read of a text, but for the news. Few are longer
CLASS_BALANCE = 0.5  # as in a run for macro-F1
INTENTS = 42  # of Banking77's, in the set called "intents"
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
class EncodedSet:
    texts: list[str]
    examples: Examples

    @property
    def spec(self) -> Spec:
        return self.examples.spec

    @property
    def truth(self) -> np.ndarray:
        return self.examples.truth

    def fit(
        self,
        rows: np.ndarray,
        settings: kernel.Settings | None = None,
        truth: np.ndarray | None = None,
    ) -> CalibratedRegression:
        """Fit a ridge to these rows, with their own labels or with `truth`."""
        examples = replace(self.examples.only(rows), blocks=self._blocks(rows))
        if truth is not None:
            of_names = examples.truth[len(rows) :]
            examples = replace(examples, truth=np.concatenate([truth, of_names]))
        return CalibratedRegression.calibrated(
            examples, kernel.fit(examples, settings), np.arange(len(rows))
        )

    def scores(self, fitted: CalibratedRegression, rows: np.ndarray) -> np.ndarray:
        """Score rows that it has not learned from."""
        outputs = fitted.regression.outputs(self.examples, rows)
        return scores_of(fitted.calibration.logits(outputs), self.spec)

    def left_out_scores(self, fitted: CalibratedRegression) -> np.ndarray:
        return scores_of(fitted.logits, self.spec)

    def table(self, rows: np.ndarray) -> pa.Table:
        return pa.table({"sentence1": [self.texts[row] for row in rows]})

    def _blocks(self, rows: np.ndarray) -> np.ndarray:
        """A row that is given again is taken as a near-duplicate, with one more word."""
        texts = [f"{self.texts[row]} ref{place}" for place, row in enumerate(rows)]
        _, first_places = np.unique(rows, return_index=True)
        for place in first_places:
            texts[place] = self.texts[rows[place]]
        no_groups = pa.chunked_array([pa.nulls(len(rows), pa.int64())])
        return blocks_of([texts], np.arange(len(rows)), no_groups)


def pool_of(name: str) -> EncodedSet:
    rows = sets.shuffled(_all_rows(name), 0)[: SIZES[name]]
    return encoded(rows, is_multilabel=name == "themes", is_news=name == "news")


def _all_rows(name: str) -> list[sets.Row]:
    if name != "intents":
        return getattr(sets, name)()
    rows = sets.banking77()
    intents = sorted({intent for _, intent in rows})[:INTENTS]
    return [row for row in rows if row[1] in intents]


def encoded(
    rows: list[sets.Row], *, is_multilabel: bool = False, is_news: bool = False
) -> EncodedSet:
    """Read the rows and their classes' names with the encoders that a run would choose."""
    texts = [text for text, _ in rows]
    labels = [label.split("|") for _, label in rows]
    classes = sorted(set().union(*labels))
    task = "multilabel" if is_multilabel else "multiclass"
    spec = Spec(task, ["text"], "label", classes, kind="ridge")

    marks = [np.isin(classes, row_labels) for row_labels in labels]
    marks = np.concatenate([marks, np.eye(len(classes))])
    truth = marks if is_multilabel else marks.argmax(1)

    ensemble = _ensemble(spec, is_news=is_news)
    encodings = ensemble.first.tokenizer.encode_batch([*texts, *map(name_in_words, classes)])
    tokens = [np.array(encoding.ids) for encoding in encodings]
    vectors = [encoder.vectors(ids)[:, LAST] for encoder, ids in ensemble.tokens(tokens)]
    return EncodedSet(
        texts, Examples(spec, tokens, vectors, truth, np.arange(len(rows)), CLASS_BALANCE)
    )


def _ensemble(spec: Spec, *, is_news: bool) -> Ensemble:
    """The news are long, and in German."""
    context = Context()
    fetch = partial(fetch_model, context)
    [plan] = make_plans(Config(effort="quick"), spec, lambda: not is_news, fetch).plans
    length = LONG_TEXT_TOKENS if is_news else TOKENS
    return Ensemble(encoders_of(plan, spec, context.store), length)


def options_for(description: str, usual: list[str], draws: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", nargs="*", default=usual, help=f"of {', '.join(SIZES)}")
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument("--workspace", help="keeps the vectors for another time")
    return parser.parse_args()
