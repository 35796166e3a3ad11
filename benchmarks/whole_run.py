"""What a small `finetide run` spends on anything but training, beside an earlier commit's.

Whole processes, each with a temporary server: a first run in an empty workspace, one after rows
were added, and one with nothing changed. Also times `finetide --help`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from harness import MODELS
from sets import mrpc_pairs, write_csv

ROOT = Path(__file__).parents[1]
ROWS = {"first run": 400, "rows added": 440, "cached": 440}


def checked_out(commit: str, folder: Path) -> Path:
    """Laid out as it is installed."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    for part, name in {"cli": "cli", "flows": "flows", "tasks": "tasks", "data": "bundled"}.items():
        shutil.move(folder / part, folder / "src/finetide" / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
    return folder / "src"


def timed(arguments: list, **env: str) -> tuple[float, bytes]:
    command, started = [sys.executable, "-Pm", "finetide", *arguments], time.perf_counter()
    ended = subprocess.run(command, check=True, capture_output=True, env=os.environ | env)
    return time.perf_counter() - started, ended.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="to compare HEAD with")
    parser.add_argument("--rounds", type=int, default=3)
    options, seconds = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        trees = {name: checked_out(name, Path(scratch, name)) for name in ("HEAD", options.commit)}
        for number in range(options.rounds):
            for case, count in ROWS.items():
                source = Path(scratch, "pairs.csv")
                write_csv(source, mrpc_pairs()[:count], ("sentence1", "sentence2", "label"))
                time.sleep(2)  # a file is read only once it has come to rest
                run = ["run", source, "--model", MODELS["small"], "--set=train.epochs=1", "--json"]
                for name, tree in trees.items():
                    home = f"{scratch}/{name}-{number}"
                    whole, output = timed(run, PYTHONPATH=str(tree), FINETIDE_HOME=home)
                    result = json.loads(output)
                    training = result["training"]["seconds"] * (result["steps"]["train"] == "ran")
                    seconds[case, name].append(whole - training)
    for case in ROWS:
        ours, theirs = (statistics.median(seconds[case, name]) for name in trees)
        print(f"{case}: {ours:.1f} s against {theirs:.1f} s, or {ours / theirs:.2f} times")
    print(f"--help: {statistics.median(timed(['--help'])[0] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
