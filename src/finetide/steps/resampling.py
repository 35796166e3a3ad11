"""The steps of a thorough search: training on folds, scoring them, and averaging seeds."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.data.dataset import Dataset, texts_of
from finetide.evaluation.folds import FOLDS, folds_of
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.model import load
from finetide.models.plan import Result
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step
from finetide.system.files import write_json

SCORES_FILE = "scores.npy"
_WATCHED_ROWS = 16  # training wants validation rows, though here they choose nothing


@step
def fold(context: Context, selected: Ref, dataset: Dataset, number: int) -> Ref:
    def build(folder: Path) -> None:
        source, splits = context.store.folder(selected), ("train", "validation")
        rows = pa.concat_tables(read_table(source / split) for split in splits)
        is_left_out = folds_of(dataset.hashes(*splits)) == number
        parts = rows.filter(~is_left_out), rows.filter(is_left_out)[:_WATCHED_ROWS]
        for split, part in zip(splits, parts, strict=True):
            (folder / split).mkdir()
            write_table(part.combine_chunks(), folder / split / "data.arrow")
        shutil.copytree(source / "tokenizer", folder / "tokenizer")

    inputs = {"rows": selected.digest("train", "validation", "tokenizer", "rows")}
    return context.store.run(Step("fold", 1, build, inputs, {"number": number, "of": FOLDS}))


@step
def score_fold(context: Context, result: Result, dataset: Dataset, number: int) -> NDArray[Any]:
    def build(folder: Path) -> None:
        is_left_out, candidate = folds_of(dataset.hashes(*SPLITS)) == number, result.candidate
        rows = pa.concat_tables(map(dataset.table, SPLITS)).filter(is_left_out)
        model = load(result.folder, candidate.scoring_device, candidate.trust_remote_code)
        np.save(folder / SCORES_FILE, model.scores(texts_of(rows)))

    inputs = {"model": result.trained.digest("model"), "rows": dataset.digest()}
    settings = {"number": number, "of": FOLDS, "limit": dataset.limit}
    ref = context.store.run(Step("score-fold", 1, build, inputs, settings))
    return np.asarray(np.load(context.store.folder(ref) / SCORES_FILE))


@step
def average(context: Context, parts: list[Result], dataset: Dataset) -> Result:
    first, candidate = parts[0], parts[0].candidate

    def build(folder: Path) -> None:
        from finetide.evaluation.metrics import metric_of_logits
        from finetide.models.finetuning.calibration import calibrate
        from finetide.models.transformer.forward import load_transformer

        encoder, *others = (
            load_transformer(
                part.folder, "classifier", candidate.scoring_device, candidate.trust_remote_code
            )
            for part in parts
        )
        for name, weights in encoder.model.named_parameters():
            weights.data += sum(other.model.get_parameter(name).data for other in others)
            weights.data /= len(parts)
        rows, truth = encoder.rows(*dataset.texts("validation")), dataset.truth("validation")
        logits = encoder.all_logits(rows, rows.by_length(encoder.batch_size))
        found = {key: sum(p.training[key] for p in parts) for key in ("seconds", "examples")}
        found["averaged_score"] = metric_of_logits(candidate.metric, truth, logits, candidate.spec)
        if recipe_of(candidate.config.recipe).adapts:
            found["temperature"] = calibrate(encoder.model, logits, truth)
        shutil.copytree(first.folder, folder / "model", ignore=shutil.ignore_patterns("model*"))
        encoder.model.save_pretrained(folder / "model")
        write_json(folder / "training.json", first.training | found)

    inputs = {str(number): part.trained.digest("model") for number, part in enumerate(parts)}
    inputs["rows"] = candidate.data.digest("validation")
    settings = {"metric": candidate.metric, "positive": candidate.spec.positive_index}
    ref = context.store.run(Step("average", 1, build, inputs, settings))
    return Result.load(context.store, candidate, first.config, ref)
