"""Makes the workspace that later releases are held to: `python make_workspace.py NAME.tar.gz`.

Run it once for each release, and never replace an archive that has been released.
The model is a toy, and the rows are generated.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.toys import messages, save_toy, write_csv

CONFIG = """\
name: toy
data: {source: rows.csv, positive_label: spam, corrections: mended.csv}
model: {checkpoint: ./base}
train: {learning_rate: 1e-2, device: cpu, epochs: 10}
evaluate: {threshold: 0.4, target_accuracy: 0.9}
gate: {on_inconclusive: promote}
retrain: {mode: warm}
retention: {versions: 5}
serve: {log: requests}
monitor:
"""


def make(folder):
    os.chdir(folder)  # MLflow records the working folder
    os.environ["FINETIDE_HOME"] = str(folder / "home")
    from finetide.config import load_config
    from finetide.flows import train_pipeline
    from finetide.inference import Predictor

    save_toy(folder / "base", hidden_size=16, num_hidden_layers=1)
    (folder / "toy.yaml").write_text(CONFIG)
    write_csv(folder / "mended.csv", messages(5, seed=2))
    for rows in (messages(300), messages(300) + messages(20, seed=1)):
        write_csv(folder / "rows.csv", rows)
        train_pipeline(load_config(folder / "toy.yaml"))
    answers = {model: Predictor(model).predict("ba cash prize") for model in ("toy@1", "toy@2")}
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:gz") as archive:
        make(folder := Path(scratch))
        for name in (
            "answers.json",
            "base",
            "mended.csv",
            "rows.csv",
            "toy.yaml",
            "home/mlflow.db",
            "home/models",
            "home/store",
        ):
            archive.add(folder / name, name)
