"""A ridge or a blend: one ONNX graph, which reads the encoders' weights from the files beside it."""

from dataclasses import replace
from pathlib import Path

from finetide.encoder import sessions
from finetide.encoder.hub import needed_files
from finetide.errors import UserError
from finetide.evaluation.familiarity import Familiarity
from finetide.inference import onnx_model
from finetide.inference.onnx_model import ONNX_FILE, OnnxModel, require_files
from finetide.ridge.tokens import whole_text_tokenizer
from finetide.spec import RIDGE_FILE, Spec


def load(folder: Path, *_: object) -> OnnxModel:
    """It runs on the CPU, whatever the device."""
    require_files(folder, RIDGE_FILE, sessions.TOKENIZER_FILE)
    names = needed_files((file.name for file in folder.iterdir()), str(folder), True, False)
    try:
        # Batches side by side use the cores better than threads in one, also on a busy machine.
        session = sessions.session(folder / RIDGE_FILE, 1)
    except Exception as error:
        raise UserError(
            f"The model in {folder} lacks a file, or one was changed. Export it again. ({error})"
        ) from error
    spec, files = Spec.load(folder), [folder / name for name in names]
    tokenizer, cores = whole_text_tokenizer(folder), sessions.usable_cores()
    return OnnxModel(files, session, spec, tokenizer, {}, cores, Familiarity.of(spec, folder))


def convert(source: Path, folder: Path) -> OnnxModel:
    """As one file that holds the weights too."""
    import onnx
    from onnx.external_data_helper import ExternalDataInfo

    from finetide.ridge.graph import add_distance

    model, spec = onnx.load(source / RIDGE_FILE, load_external_data=False), Spec.load(source)
    # onnx's own loader refuses files with a second link, as those of the registry have.
    for tensor in (one for one in model.graph.initializer if one.external_data):
        place = ExternalDataInfo(tensor)
        with (source / place.location).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    if familiarity := Familiarity.of(spec, source):
        add_distance(model, familiarity)
    onnx.save(model, folder / ONNX_FILE)
    whole_text_tokenizer(source).save(str(folder / sessions.TOKENIZER_FILE))
    replace(spec.spelled_out(), kind="onnx").save(folder)
    return onnx_model.load(folder)
