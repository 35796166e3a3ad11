"""A trained folder as an MLflow model, which stock tools can load."""

import shutil
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

from finetide.data import cell_values, markup
from finetide.spec import FAMILIARITY_FILE, SPEC_FILE, Spec
from finetide.store.sharing import link_or_copy
from finetide.system.environment import set_defaults
from finetide.system.files import read_json

# Python imports a name once, and a process may load versions of several releases. So the copied
# modules get a new name whenever their code changes.
LOADER_MODULE = "finetide_pyfunc_4"


def library_versions() -> dict[str, str]:
    names = ("finetide", "torch", "transformers", "accelerate", "datasets", "mlflow", "prefect")
    return {name: metadata.version(name) for name in names}


def package(trained: Path, spec: Spec, target: Path, evaluated: Path) -> None:
    """Write the model in `trained` to `target` as an MLflow model.

    Its large files may be links to those in `trained`. `evaluated` is the folder with its outlier
    score, which was fitted after its training.
    """
    # Or MLflow would put the working folder's pyproject.toml and uv.lock into the version.
    set_defaults({"MLFLOW_UV_AUTO_DETECT": "false"})
    save = _save_transformer if spec.is_stock else _save_graph
    save(trained, spec, target, signature=_signature(spec), pip_requirements=_requirements(spec))

    if spec.task != "mlm":
        _add_loader(target)
    spec.save(target / "model")
    if spec.max_distance is not None:
        shutil.copyfile(evaluated / FAMILIARITY_FILE, target / "model" / FAMILIARITY_FILE)

    # safetensors makes its files readable by their owner alone.
    for file in (target / "model").iterdir():
        shutil.copymode(target / "model" / SPEC_FILE, file)


def _signature(spec: Spec) -> Any:
    """The inputs by name. Without names, pyfunc silently drops a pair's second text."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    from finetide.registry.pyfunc import input_name

    inputs = [ColSpec("string", "text")]
    if spec.task != "mlm" and len(spec.text) != 1:  # an imported model may take either
        inputs.append(ColSpec("string", "text_pair", required=bool(spec.text)))
    # As "double", MLflow would refuse whole numbers, and as "string" a category that is a code.
    inputs += [ColSpec(AnyType(), input_name(name)) for name in spec.columns or ()]
    return ModelSignature(Schema([*inputs]))


def _requirements(spec: Spec) -> list[str]:
    """What loading the model needs. Left to itself, MLflow asks for torchvision too."""
    names = ["torch", "transformers", "accelerate"]
    if not spec.is_stock:
        names.append("onnxruntime")
    if spec.visible_text:
        names.append("selectolax")

    # A build's suffix, such as +cpu, is on no public index.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


def _add_loader(target: Path) -> None:
    """Make pyfunc answer through finetide's own loader, which travels with the model."""
    from mlflow.models import Model

    from finetide.registry import pyfunc

    (target / "code").mkdir()
    shutil.copyfile(pyfunc.__file__, target / "code" / f"{LOADER_MODULE}.py")
    shutil.copyfile(markup.__file__, target / "code" / f"{pyfunc.MARKUP_MODULE}.py")
    shutil.copyfile(cell_values.__file__, target / "code" / f"{pyfunc.CELLS_MODULE}.py")
    model = Model.load(target)
    model.flavors["python_function"] |= {"loader_module": LOADER_MODULE, "code": "code"}
    model.save(str(target / "MLmodel"))


def _save_transformer(trained: Path, spec: Spec, target: Path, **shared: Any) -> None:
    import mlflow.transformers
    from transformers import dynamic_module_utils

    options: dict[str, Any] = {} if spec.task == "mlm" else {"truncation": True}
    if spec.task == "multilabel":
        options["top_k"] = None  # every label's score, not only the best
    # MLflow opens the tokenizer, which must not stop to ask about a model's own code.
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    task = "fill-mask" if spec.task == "mlm" else "text-classification"
    mlflow.transformers.save_model(
        str(trained), str(target), task=task, model_config=options, **shared
    )
    # It only says that a folder has no page on the hub.
    (target / "LICENSE.txt").unlink(missing_ok=True)


def _save_graph(trained: Path, spec: Spec, target: Path, **shared: Any) -> None:
    """Save a ridge, whose pyfunc is the whole model and transformers flavour its stock checkpoint.

    That flavour is declared here, as MLflow's way takes seconds to load torch for it.
    """
    import mlflow.pyfunc
    from mlflow.models import Model

    model = Model().add_flavor(
        "transformers",
        task="text-classification",
        instance_type="TextClassificationPipeline",
        pipeline_model_type=read_json(trained / "config.json")["architectures"][0],
        model_binary="model",
        components=["tokenizer"],
        tokenizer_type="AutoTokenizer",
        transformers_version=metadata.version("transformers"),
    )
    with warnings.catch_warnings(action="ignore"):  # that no example is given
        mlflow.pyfunc.save_model(str(target), LOADER_MODULE, mlflow_model=model, **shared)
    shutil.copytree(trained, target / "model", copy_function=link_or_copy)
    weights = shutil.ignore_patterns("*.safetensors", "*.onnx")
    shutil.copytree(trained, target / "components/tokenizer", ignore=weights)
