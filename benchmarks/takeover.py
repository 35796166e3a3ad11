"""How much of an LLM's work a model takes over, and how right the two are on unseen rows.

Each draw has the LLM's recorded answer for every row, and people's labels for a few. Beside it
stand the LLM alone, a model of people's rows alone, and one that takes all labels for the truth.
Needs FINETIDE_REAL_TEXT.
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import harness
import sets
from finetide.config import Config, load_config
from finetide.data.dataset import Dataset
from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.scores import answers_of
from finetide.steps.choose_model import choose_model
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.evaluate import evaluate, find_blocks
from finetide.steps.train import TrainedModel, train_best
from finetide.steps.training_requests import tokenize_and_select
from finetide.steps.validate import validate

UNSEEN_SHARE = 0.3
REFUSAL = "no answer"


class Row(NamedTuple):
    text: str
    label: str
    answer: str  # the LLM's


def media_bias() -> list[Row]:
    path = sets.real("llm-annotations-annomatic/benchmark/zero-shot/all_runs_with_errors.csv")
    names = {"0": "not biased", "1": "biased"}
    return [
        Row(record["text"], names[record["label"]], names[record["gpt_4_label"]])
        for record in sets.records(path)
    ]


def central_bank() -> list[Row]:
    folder = sets.real("zero-shot-finance/fomc_communication/data/llm_prompt_outputs")
    names = {"0": "dovish", "1": "hawkish", "2": "neutral"}
    rows = []
    for path in sorted(folder.glob("gpt4_*")):
        for record in sets.records(path):
            answer = record["text_output"].split()[0].strip("'").lower()
            rows.append(Row(record["original_sent"], names[record["true_label"]], answer))
    return rows


def banking() -> list[Row]:
    """The intents have only numbers here, so no model is helped by their names."""
    path = "llm_intent_classification/notebooks/mmr_few_shot/classes_50_faiss_1/predictions.csv"
    rows = []
    for record in sets.records(sets.real(path)):
        number = record["prediction"].removesuffix(".0")
        answer = f"intent {number}" if number else REFUSAL
        rows.append(Row(record["text"], f"intent {record['label']}", answer))
    return rows


SETS: dict[str, Callable[[], list[Row]]] = {
    "media-bias": media_bias,
    "central-bank": central_bank,
    "banking": banking,
}


def trained_on(context: Context, config: Config) -> tuple[TrainedModel, Dataset]:
    """The steps of a run up to its training. The store keeps each text's vector for all draws."""
    dataset = validate(context, download(context, config.data), config)
    blocks = find_blocks(context, dataset)
    requests = tokenize_and_select(context, choose_model(context, config, dataset), dataset, blocks)
    return train_best(context, requests, dataset, blocks), dataset


def measure(context: Context, rows: list[Row], people: int, folder: Path) -> dict[str, float]:
    """One draw's figures, as shares."""
    cut = round(UNSEEN_SHARE * len(rows))
    unseen = rows[:cut]
    checked = rows[cut : cut + people]
    unchecked = rows[cut + people :]
    texts, truth, llm_answers = map(list, zip(*unseen, strict=True))
    classes = sorted({row.label for row in rows})

    def config_of(name: str, table: list[tuple[str, ...]], **data: str) -> Config:
        header = ("text", "label", "llm")[: len(table[0])]
        source = sets.write_csv(folder / f"{name}.csv", table, header)
        settings = {"effort": "quick", "data.text": ["text"], "data.label": "label"}
        settings |= {"data.classes": classes} | {f"data.{key}": data[key] for key in data}
        return load_config(str(source), settings)

    def answers_by(trained: TrainedModel) -> tuple[np.ndarray, np.ndarray]:
        model = trained.model()
        scores = model.outputs_with(context.store, [texts]).scores
        answers = np.array(model.spec.labels)[answers_of(scores, model.spec)]
        return answers, familiar_confidence(scores, None, model.spec)

    def accuracy(answers: np.ndarray | list[str]) -> float:
        return float(np.mean(np.array(answers) == truth))

    both = [*checked, *(row._replace(label="") for row in unchecked)]
    config = config_of("both", both, machine_label="llm")
    trained, dataset = trained_on(context, config)
    verdict = evaluate(context, trained, dataset, config, None).record.takeover
    answers, confidence = answers_by(trained)
    is_local = confidence > verdict.threshold
    together = accuracy(np.where(is_local, answers, llm_answers))

    own = [row[:2] for row in checked]
    pooled = own + [(row.text, row.answer) for row in unchecked if row.answer in classes]
    figures = {"LLM": accuracy(llm_answers)}
    for name, table in {"people": own, "pooled": pooled}.items():
        figures[name] = accuracy(answers_by(trained_on(context, config_of(name, table))[0])[0])
    return figures | {
        "model": accuracy(answers),
        "local": float(is_local.mean()),
        "together": together,
        "loss": figures["LLM"] - together,
        "said local": verdict.local_share,
        "said together": verdict.combined_accuracy,
    }


def print_table(draws: dict[tuple[str, int], list[dict[str, float]]]) -> None:
    """The means in percent, and the worst draw's loss."""
    names = list(next(iter(draws.values()))[0])
    print(f"\n| set | people's rows | {' | '.join(names)} | worst loss |")
    print("| --- " * (len(names) + 3) + "|")
    for (name, people), figures in draws.items():
        cells = [np.mean([draw[column] for draw in figures]) for column in names]
        cells.append(max(draw["loss"] for draw in figures))
        print(f"| {name} | {people} | {' | '.join(f'{100 * cell:.1f}' for cell in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--people", type=int, nargs="+", default=[100, 300], help="their rows")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, help="of each set, at most")
    parser.add_argument("--workspace", help="keeps the vectors and trainings for another time")
    options = parser.parse_args()
    logging.getLogger("finetide").setLevel(logging.ERROR)

    draws: dict[tuple[str, int], list[dict[str, float]]] = {}
    with harness.workspace(options.workspace) as scratch:
        context = Context()
        for name in options.sets or SETS:
            rows = sets.shuffled(SETS[name](), 0)[: options.rows]
            for people in options.people:
                for draw in range(options.draws):
                    folder = scratch / f"{name}-{people}-{draw}"
                    figures = measure(context, sets.shuffled(rows, draw), people, folder)
                    draws.setdefault((name, people), []).append(figures)
                    shown = ", ".join(f"{key} {value:.1%}" for key, value in figures.items())
                    print(f"{name}, {people} of people's, draw {draw}: {shown}", flush=True)
    print_table(draws)


if __name__ == "__main__":
    main()
