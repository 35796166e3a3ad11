"""A trained folder as an MLflow model, which stock tools can load."""

import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from finetide.spec import FAMILIARITY_FILE, SPEC_FILE, Spec


def library_versions() -> dict[str, str]:
    names = ("finetide", "torch", "transformers", "accelerate", "datasets", "mlflow", "prefect")
    return {name: metadata.version(name) for name in names}


def package(trained: Path, spec: Spec, target: Path, evaluated: Path) -> None:
    """`evaluated` holds what was fitted to the model after its training."""
    import mlflow.transformers
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema
    from transformers import dynamic_module_utils

    # Without named inputs, pyfunc silently drops a pair's second text.
    inputs = [ColSpec("string", "text")]
    if spec.task != "mlm" and len(spec.text) != 1:  # an imported model may take either
        inputs.append(ColSpec("string", "text_pair", required=bool(spec.text)))
    options: dict[str, Any] = {} if spec.task == "mlm" else {"truncation": True}
    if spec.task == "multilabel":
        options["top_k"] = None  # every label's score, not only the best
    needed = ["torch", "transformers", "accelerate", *["onnxruntime"] * (spec.kind == "ridge")]
    # MLflow opens the tokenizer, which must not stop to ask about a model's own code.
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    mlflow.transformers.save_model(
        str(trained),
        str(target),
        task="fill-mask" if spec.task == "mlm" else "text-classification",
        signature=ModelSignature(Schema([*inputs])),
        model_config=options,
        # Left to itself, MLflow asks for torchvision too.
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in needed],
    )
    if spec.kind == "ridge":
        _answer_with_ridge(target)
    # It only says that a folder has no page on the hub.
    (target / "LICENSE.txt").unlink(missing_ok=True)
    spec.save(target / "model")
    if spec.max_distance is not None:
        shutil.copyfile(evaluated / FAMILIARITY_FILE, target / "model" / FAMILIARITY_FILE)
    for file in (target / "model").iterdir():
        shutil.copymode(target / "model" / SPEC_FILE, file)


def _answer_with_ridge(target: Path) -> None:
    """The transformers flavour stays the stock checkpoint, and pyfunc becomes the whole model."""
    from mlflow.models import Model

    (target / "code").mkdir()
    shutil.copyfile(Path(__file__).with_name("pyfunc.py"), target / "code/finetide_ridge_1.py")
    model = Model.load(target)
    flavor = model.flavors["python_function"]
    flavor |= {"loader_module": "finetide_ridge_1", "code": "code", "data": "model"}
    flavor.pop("config", None)
    model.save(str(target / "MLmodel"))
