"""What `finetide run` makes of larger sets with no flags, beside TF-IDF and the classic default.

Each run is a whole process in a fresh workspace. The only settings are those that say how to read
a file. Needs FINETIDE_TEST_DATA and FINETIDE_MRPC_MIRROR.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from harness import MODELS, relay
from sets import public_data

CLASSIC = "--set=train.recipe=classic"
WAYS = {
    "default": [],
    "quick": ["--effort=quick"],
    "thorough": ["--effort=thorough"],
    "classic": [CLASSIC],  # on the model that the default chooses
    "classic-bert": [CLASSIC, f"--model={MODELS['base']}"],
}
USUAL = ["default", "classic-bert"]
# The metrics to show, how many seeds, and the ways to train.
SETS = {
    "banking77": (["accuracy"], 1, [*USUAL, "quick"]),
    "mrpc": (["accuracy"], 1, USUAL),
    "goemotions": (["macro_f1", "micro_f1"], 1, [*USUAL, "classic"]),
    "stsb": (["spearman"], 1, [*USUAL, "classic"]),
}
READING = {"goemotions": ["--text=0", "--label=1"]}


def run(name: str, way: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        source = name if name == "mrpc" else public_data() / name
        command = [sys.executable, "-m", "finetide", "run", source, "--json"]
        command += [*READING.get(name, ()), *WAYS[way], f"--set=train.seed={42 + seed}"]
        env, started = os.environ | {"FINETIDE_HOME": f"{scratch}/home"}, time.perf_counter()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
    return json.loads(output) | {"whole": time.perf_counter() - started, "peak": usage.ru_maxrss}


def trainer_seconds(rows: int) -> float:
    """For three epochs of BERT-base on so many pairs, from Trainer's rate on a few batches."""
    import training

    setup = training.Setup(MODELS["base"])
    results = relay({"Trainer": partial(training.run_trainer, setup)})  # after a first step
    return 3 * rows * results["Trainer"].seconds / (setup.rows - training.BATCH_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--ways", nargs="+", choices=WAYS)
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    for name in options.sets or SETS:
        metrics, seeds, ways = SETS[name]
        for way in options.ways or ways:
            runs = [run(name, way, seed) for seed in range(options.seeds or seeds)]
            chosen = {c["checkpoint"] for r in runs for c in r["candidates"] if c["chosen"]}
            print(f"{name}, {way}: {', '.join(chosen)}")
            for metric in metrics:
                for title, key in (("finetide", "metrics"), ("TF-IDF", "yardstick")):
                    values = [100 * one[key]["test"][metric] for one in runs]
                    each = " ".join(f"{value:.1f}" for value in values)
                    print(f"  {title} {metric}: {statistics.mean(values):.1f} ({each})")
            seconds = statistics.mean(one["training"]["seconds"] for one in runs)
            whole, peak = statistics.mean(r["whole"] for r in runs), max(r["peak"] for r in runs)
            print(f"  training {seconds:.0f} s, whole run {whole:.0f} s, peak {peak // 1024:,} MB")
            print("".join(f"  says: {line}\n" for line in runs[0]["advice"]), end="", flush=True)
            if (name, way) == ("mrpc", "default"):
                share = seconds / trainer_seconds(runs[0]["rows"]["train"])
                print(f"  {share:.3f} of Trainer's time for BERT-base", flush=True)


if __name__ == "__main__":
    main()
