"""The average step: one model from the weights of several that differ only in their seed."""

import shutil
from pathlib import Path

from finetide.candidate import Fitted
from finetide.data.dataset import Dataset
from finetide.store.store import Step
from finetide.system.files import write_json


def average(parts: list[Fitted], dataset: Dataset) -> Step:
    first = parts[0]

    def build(folder: Path) -> None:
        from finetide.encoder.forward import load_encoder
        from finetide.evaluation.metrics import metric_of_logits
        from finetide.training.calibration import calibrate

        encoder, *others = (
            load_encoder(part.folder, "classifier", first.scoring_device, first.trust_remote_code)
            for part in parts
        )
        for name, weights in encoder.model.named_parameters():
            weights.data += sum(other.model.get_parameter(name).data for other in others)
            weights.data /= len(parts)
        rows, truth = encoder.rows(*dataset.texts("validation")), dataset.truth("validation")
        logits = encoder.all_logits(rows, rows.by_length(encoder.batch_size))
        found = {key: sum(p.training[key] for p in parts) for key in ("seconds", "examples")}
        found["averaged_score"] = metric_of_logits(first.metric, truth, logits, first.spec)
        if first.config.recipe != "classic":
            found["temperature"] = calibrate(encoder.model, logits, truth)
        shutil.copytree(first.folder, folder / "model", ignore=shutil.ignore_patterns("model*"))
        encoder.model.save_pretrained(folder / "model")
        write_json(folder / "training.json", first.training | found)

    inputs = {str(number): part.trained.digest("model") for number, part in enumerate(parts)}
    inputs["rows"] = first.data.digest("validation")
    settings = {"metric": first.metric, "positive": first.spec.positive_index}
    return Step("average", 1, build, inputs, settings)
