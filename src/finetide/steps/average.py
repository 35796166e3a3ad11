"""The average step: one model from the weights of several that differ only in their seed."""

import shutil
from pathlib import Path

from finetide.candidate import Fitted
from finetide.data.dataset import Dataset
from finetide.files import write_json
from finetide.store.store import Step


def average(parts: list[Fitted], dataset: Dataset) -> Step:
    first = parts[0]

    def build(folder: Path) -> None:
        import torch
        from safetensors.torch import load_file, save_file

        from finetide.evaluation.metrics import answers_of, metric_of
        from finetide.inference.classifier import load_classifier

        model = Path(shutil.copytree(first.folder, folder / "model"))
        for path in model.glob("*.safetensors"):
            weights = [load_file(part.folder / path.name) for part in parts]
            means = {
                name: torch.stack([one[name] for one in weights]).mean(0)
                for name, tensor in weights[0].items()
                if tensor.is_floating_point()
            }
            save_file(weights[0] | means, path, {"format": "pt"})
        classifier = load_classifier(model, first.scoring_device, first.trust_remote_code)
        answers = answers_of(classifier.scores(dataset.texts("validation")), first.spec)
        score = metric_of(first.metric, dataset.truth("validation"), answers, first.spec)
        totals = {key: sum(p.training[key] for p in parts) for key in ("seconds", "examples")}
        write_json(folder / "training.json", first.training | totals | {"averaged_score": score})

    inputs = {str(number): part.trained.digest("model") for number, part in enumerate(parts)}
    inputs["rows"] = first.data.digest("validation")
    settings = {"metric": first.metric, "positive": first.spec.positive_index}
    return Step("average", 1, build, inputs, settings)
