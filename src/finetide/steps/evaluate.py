"""The evaluate step: metrics on validation and test beside a baseline, and the threshold."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from finetide.files import write_json
from finetide.steps.train import Request, job_of
from finetide.store.step import Ref, Step
from finetide.store.store import Store

RESULT_FILE, SCORES_FILE = "evaluation.json", "test-scores.npy"
Metrics = dict[str, dict[str, float]]  # by split, then by name


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    baseline: Metrics  # of the trivial answer or, for pretraining, of the model before it
    threshold: float | None = None
    warnings: list[str] = field(default_factory=list)

    def table(self) -> tuple[list[str], list[list[object]]]:
        """A header, and a row for each metric with the baseline beside each split."""
        columns: Metrics = {}
        for split, values in self.metrics.items():
            columns |= {split: values, f"{split} baseline": self.baseline[split]}
        names = list(self.metrics["validation"])
        if "f1" in names and "precision" not in names:  # without a positive class it is macro-F1
            names.remove("f1")
        return ["metric", *columns], [
            [name, *(column[name] for column in columns.values())] for name in names
        ]


def evaluate(store: Store, request: Request, trained: Ref, threshold: float | str | None) -> Step:
    def build(folder: Path) -> None:
        model = store.folder(trained) / "model"
        if request.masking:
            before, after = (held_out_loss(store, request, start) for start in (None, model))
            evaluation = Evaluation(_with_perplexity(after), _with_perplexity(before))
        else:
            evaluation = _supervised(request, model, store.folder(request.data), threshold, folder)
        write_json(folder / RESULT_FILE, asdict(evaluation))

    inputs = {
        "model": trained.digest("model"),
        "rows": request.data.digest("train", "validation", "test"),
    }
    if request.masking:
        inputs["base"] = request.base.digest()
    settings = {"threshold": threshold, "positive": request.spec.positive_index}
    return Step("evaluate", 1, build, inputs, settings)


def evaluation_of(store: Store, evaluated: Ref) -> Evaluation:
    return Evaluation(**store.read_json(evaluated, RESULT_FILE))


def _supervised(
    request: Request, model: Path, data: Path, rule: float | str | None, folder: Path
) -> Evaluation:
    import numpy as np

    from finetide.arrow import read_table
    from finetide.evaluation import metrics as m
    from finetide.evaluation.threshold import fit_threshold
    from finetide.inference.loading import BATCH_SIZE, load
    from finetide.training.batches import Rows

    loaded = load(model, "classifier", request.scoring_device, request.trust_remote_code)
    spec, truth, scores = request.spec, {}, {}
    for split in ("validation", "test"):
        if (data / split).exists():
            rows = Rows(read_table(data / split), loaded.tokenizer)
            logits = loaded.forward.all_logits(rows, rows.by_length(BATCH_SIZE))
        truth[split], scores[split] = rows.labels(), m.scores_of(logits, spec)  # else validation's
    np.save(folder / SCORES_FILE, scores["test"])

    threshold, warning = fit_threshold(rule, truth["validation"], scores["validation"], spec)
    spec = replace(spec, threshold=threshold)
    train_truth = Rows(read_table(data / "train"), loaded.tokenizer).labels()
    metrics, baseline = {}, {}
    for split, true in truth.items():
        metrics[split] = m.all_metrics(true, scores[split], m.answers_of(scores[split], spec), spec)
        trivial = m.trivial_scores(train_truth, len(true), spec)
        baseline[split] = m.all_metrics(true, trivial, m.trivial_answers(trivial, spec), spec)
    return Evaluation(metrics, baseline, threshold, [warning] if warning else [])


def held_out_loss(store: Store, request: Request, model: Path | None) -> float:
    """A masked language model's loss on validation, or with None that of the starting point."""
    from finetide.arrow import read_table
    from finetide.inference.loading import BATCH_SIZE
    from finetide.tokenizer import load_tokenizer
    from finetide.training.assemble import starting_point
    from finetide.training.batches import Rows
    from finetide.training.forward import fastest_forward
    from finetide.training.hardware import choose_hardware

    job, hardware = job_of(store, request), choose_hardware(request.scoring_device, "fp32")
    job = replace(job, base=model, random_init=False) if model else job
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    rows = Rows(read_table(job.data / "validation"), tokenizer)
    network, objective = starting_point(job, tokenizer, rows, lambda logits, truth: 0.0)
    forward, _ = fastest_forward(network.to(hardware.device), tokenizer)
    return -objective.score(forward, rows, hardware, BATCH_SIZE)


def _with_perplexity(loss: float) -> Metrics:
    return {"validation": {"loss": loss, "perplexity": math.exp(min(loss, 700))}}
