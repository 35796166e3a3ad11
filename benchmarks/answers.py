"""How true `count` and `predict --explain` are for a model from 600 labels, and what they cost.

Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import harness
import sets
from finetide.config import load_config
from finetide.flows import pipeline
from finetide.inference import Predictor, counting
from finetide.inference.predicting import load_classifier
from finetide.models.model import WORD
from finetide.registry.versions import Registry
from finetide.steps.context import Context

LABELS = 600
EXPLAINED = 150
DELETED = 3  # words of each explained text
GROUPS = 3
RANDOM_PAGES = 200
RANDOM_SIZES = [5, 20, 20, 30, 50, 75, 100, 100, 200, 400]  # of the groups on each


def themes(seed: int) -> tuple[list, list]:
    """The labelled rows, and the others with their group."""
    rows = sets.shuffled(sets.themes_by_trust(), seed)
    return [row[:2] for row in rows[:LABELS]], [row[:3] for row in rows[LABELS:]]


def banking77(seed: int) -> tuple[list, list]:
    """Each intent's test rows are dealt out to the groups in shares of its own."""
    rng = np.random.default_rng(seed)
    rows = sets.shuffled(sets.banking77("test"), seed)
    intents = sorted({intent for _, intent in rows})
    shares = {intent: rng.dirichlet(np.ones(GROUPS)) for intent in intents}
    dealt = [(text, intent, str(rng.choice(GROUPS, p=shares[intent]))) for text, intent in rows]
    return sets.shuffled(sets.banking77(), seed)[:LABELS], dealt


def ungrouped(rows: Callable[[], list], seed: int) -> tuple[list, list]:
    drawn = sets.shuffled(rows(), seed)
    return drawn[:LABELS], drawn[LABELS:]


SETS = {
    "themes": themes,
    "banking77": banking77,
    "feedback": partial(ungrouped, sets.feedback),
    "sst2": partial(ungrouped, sets.sst2),
}


def counts(model: str, rows: list, folder: Path) -> None:
    true_counts = Counter()
    for _, labels, group in rows:
        true_counts.update((group, label) for label in labels.split("|"))

    grouped_texts = [(text, group) for text, _, group in rows]
    path = sets.write_csv(folder / "new.csv", grouped_texts, ("text", "group"))
    result = harness.finetide("count", model, "--input", path, "--by=group")
    countable = [cell for cell in result["counts"] if cell["label"] not in result["uncountable"]]
    show_cells("cells", result["counts"], true_counts)
    show_cells("countable cells", countable, true_counts)


def show_cells(title: str, cells: list[dict], true_counts: Counter) -> None:
    def column(key: str) -> np.ndarray:
        return np.array([cell[key] for cell in cells])

    truth = np.array([true_counts[cell["group"]["group"], cell["label"]] for cell in cells])
    in_range = np.mean((column("low") <= truth) & (truth <= column("high")))
    width = np.mean(column("high") - column("low"))
    plain_error = np.abs(column("predicted") - truth).mean()
    error = np.abs(column("estimate") - truth).mean()
    gain = 1 - error / max(plain_error, 1e-9)
    print(
        f"  {len(cells)} {title}: {in_range:.0%} in range, which is {width:.1f} wide; "
        f"mean error {error:.2f}, against {plain_error:.2f} plain, so {gain:.0%} less"
    )


def false_marks(model: str, rows: list, seed: int) -> None:
    """How often groups that are drawn at random are marked as higher or lower."""
    registry = Registry()
    version = registry.get(model)
    classifier = load_classifier(registry, version)
    quantifier = counting.fit_quantifier(classifier, registry.sample(version))
    scores = classifier.scores([[row[0] for row in rows[: sum(RANDOM_SIZES)]]])
    count = partial(counting.count, measures_agreement=False, empty_rows=0, cut_rows=0)

    rng = np.random.default_rng(seed)
    marked = 0
    missed = 0
    for _ in range(RANDOM_PAGES):
        dealt = np.split(rng.permutation(len(scores)), np.cumsum(RANDOM_SIZES)[:-1])
        groups = [({"group": str(number)}, own) for number, own in enumerate(dealt) if len(own)]
        page = count(model, quantifier, scores, groups)
        overall = {line.label: line.share for line in page.overall}
        lines = [line for line in page.counts if line.countable]
        marked += any(line.difference in ("higher", "lower") for line in lines)
        missed += any(
            not line.share_low <= overall[line.label] <= line.share_high for line in lines
        )
    print(
        f"  {RANDOM_PAGES} pages of random groups: {marked / RANDOM_PAGES:.1%} show a mark, "
        f"and on {missed / RANDOM_PAGES:.0%} some range misses the overall share"
    )


def words_of(text: str) -> list[str]:
    return sorted(set(WORD.findall(text.lower())))


def without(text: str, words: list[str]) -> str:
    return WORD.sub(lambda match: "" if match[0].lower() in words else match[0], text)


def score(answer: dict, explained: dict) -> float:
    """An answer's score for the labels of the explained one."""
    likeliest = max(explained["scores"], key=explained["scores"].get)
    return np.mean([answer["scores"][name] for name in explained.get("labels") or [likeliest]])


def explanations(model: str, rows: list, seed: int) -> None:
    """The deleted words are really deleted, and the whole model scores what is left."""
    texts = [row[0] for row in rows if len(words_of(row[0])) > DELETED][:EXPLAINED]
    predictor = Predictor(model)
    predictor.predict(texts[:2], explain=True)  # so that nothing is loaded on the clock

    seconds = {}
    for explain in (False, True):
        started = time.process_time()
        answers = predictor.predict(texts, explain=explain)
        seconds[explain] = time.process_time() - started
    whole_score = np.mean([score(answer, answer) for answer in answers])

    def fall(deleted: list[list[str]]) -> float:
        later_answers = predictor.predict(list(map(without, texts, deleted)))
        return whole_score - np.mean(list(map(score, later_answers, answers)))

    def weightiest(answer: dict) -> list[str]:
        return [word["text"].lower() for word in answer["words"][:DELETED]]

    rng = random.Random(seed)
    top = fall([weightiest(answer) for answer in answers])
    chance = fall([rng.sample(words_of(text), DELETED) for text in texts])
    print(
        f"  {len(texts)} texts: a score of {whole_score:.3f} falls by "
        f"{top:.3f} without the top three words and by "
        f"{chance:.3f} without three at random, {top / chance:.1f} times as much; "
        f"explaining takes {seconds[True] / seconds[False]:.1f} times as long as predicting"
    )


def measure(name: str, seed: int, effort: str, scratch: Path) -> None:
    labelled, rows = SETS[name](seed)
    model = f"{name}-{seed}"
    source = sets.write_csv(scratch / f"{model}.csv", labelled)
    config = load_config(str(source), {"name": model, "effort": effort})
    pipeline.run(Context(flow_run_id=model), config)

    print(f"{name}, seed {seed}")
    explanations(f"{model}@latest", rows, seed)
    false_marks(f"{model}@latest", rows, seed)
    has_groups = len(rows[0]) == 3
    if has_groups:
        counts(f"{model}@latest", rows, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--workspace", help="by default a temporary one")
    options = parser.parse_args()
    with harness.workspace(options.workspace) as scratch:
        for seed in options.seeds:
            for name in options.sets or SETS:
                measure(name, seed, options.effort, scratch)


if __name__ == "__main__":
    main()
