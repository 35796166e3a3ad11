"""What `finetide run` makes of larger sets by default and by each recipe, beside TF-IDF.

Each run is a whole process in a fresh workspace. Beside the way to train, the only settings are
those that say how to read a file. Needs FINETIDE_TEST_DATA and FINETIDE_MRPC_MIRROR.
"""

import argparse
import statistics
from functools import partial

from harness import MODELS, Finished, relay, timed_command, workspace
from sets import public_data

CLASSIC = "--set=train.recipe=classic"
WAYS = {
    "default": [],
    "quick": ["--effort=quick"],
    "thorough": ["--effort=thorough"],
    "adaptive": ["--set=train.recipe=adaptive"],  # which is the default for pairs
    "classic": [CLASSIC],  # on the model that the default chooses
    "classic-bert": [CLASSIC, f"--model={MODELS['base']}"],
}
USUAL = ["default", "classic-bert"]
# The metrics to show, and the ways to train.
SETS = {
    "banking77": (["accuracy"], [*USUAL, "adaptive", "quick"]),
    "mrpc": (["accuracy"], USUAL),
    "goemotions": (["macro_f1", "micro_f1"], [*USUAL, "adaptive", "classic"]),
    "stsb": (["spearman"], [*USUAL, "classic"]),
}
READING = {"goemotions": ["--text=0", "--label=1"]}


def run(name: str, way: str, seed: int) -> Finished:
    source = name if name == "mrpc" else public_data() / name
    flags = [*READING.get(name, ()), *WAYS[way], f"--set=train.seed={42 + seed}"]
    with workspace():
        return timed_command("run", source, *flags)


def trainer_seconds(rows: int) -> float:
    """For three epochs of BERT-base on so many pairs, from Trainer's rate on a few batches."""
    import training

    setup = training.Setup(MODELS["base"])
    results = relay({"Trainer": partial(training.run_trainer, setup)})  # after a first step
    return 3 * rows * results["Trainer"].seconds / (setup.rows - training.BATCH_SIZE)


def show(name: str, way: str, metrics: list[str], runs: list[Finished]) -> None:
    results = [finished.result for finished in runs]
    trials = [trial for result in results for trial in result["candidates"]]
    chosen = {f"{trial['recipe']} on {trial['checkpoint']}" for trial in trials if trial["chosen"]}
    print(f"{name}, {way}: {', '.join(chosen)}")

    for metric in metrics:
        for title, key in (("finetide", "metrics"), ("TF-IDF", "yardstick")):
            values = [100 * result[key]["test"][metric] for result in results]
            each = " ".join(f"{value:.1f}" for value in values)
            print(f"  {title} {metric}: {statistics.mean(values):.1f} ({each})")

    seconds = statistics.mean(result["training"]["seconds"] for result in results)
    whole = statistics.mean(finished.seconds for finished in runs)
    peak = max(finished.peak_mb for finished in runs)
    print(f"  training {seconds:.0f} s, whole run {whole:.0f} s, peak {peak:,} MB", flush=True)
    for line in results[0]["advice"]:
        print(f"  says: {line}", flush=True)
    if name == "mrpc" and way == "default":
        share = seconds / trainer_seconds(results[0]["rows"]["train"])
        print(f"  {share:.3f} of Trainer's time for BERT-base", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.sets or SETS:
        metrics, ways = SETS[name]
        for way in options.ways or ways:
            show(name, way, metrics, [run(name, way, seed) for seed in range(options.seeds)])


if __name__ == "__main__":
    main()
