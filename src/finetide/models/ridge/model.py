"""A ridge or a blend that answers: one ONNX graph, whose weights lie in the files beside it."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer

from finetide.data.beside import Columns
from finetide.data.texts import Texts
from finetide.errors import UserError
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array, scores_of
from finetide.models import onnx_model, sessions
from finetide.models.encoders.tokens import (
    MAX_TOKENS,
    Windows,
    padded,
    plain_tokenizer,
    tokenizer_settings,
)
from finetide.models.hub import needed_files
from finetide.models.model import Outputs
from finetide.models.onnx_model import COLUMNS, ONNX_FILE, OnnxModel, require_files
from finetide.spec import RIDGE_FILE, Spec

if TYPE_CHECKING:  # answering does not need the store's libraries
    from finetide.store.store import Store

ROWS_AT_ONCE = 64  # whose word counts are in memory


class RidgeModel(OnnxModel):
    def outputs_with(self, store: "Store", texts: Texts, columns: Columns | None = None) -> Outputs:
        """A ridge's encoders are frozen, so their vectors are those that the store keeps."""
        if store not in self._ensembles:
            self._ensembles[store] = self._ensemble_in(store)
        ensemble = self._ensembles[store]
        if not ensemble:
            return self.outputs(texts, columns)
        from finetide.models.encoders.encoder import LAST

        rows = [row for chunk in sessions.encoded(self.tokenizer, texts) for row in chunk]
        ids = [np.array(row.ids, np.int32) for row in rows]
        types = [np.array(row.type_ids) for row in rows] if self.spec.is_pair else None
        means = np.hstack(
            [encoder.vectors(own, types)[:, LAST] for encoder, own in ensemble.tokens(ids)]
        )

        columns = self.checked(columns, len(ids))
        batches = []
        for start in range(0, len(ids), ROWS_AT_ONCE):
            batch = slice(start, start + ROWS_AT_ONCE)
            mask = padded([np.ones_like(row) for row in ids[batch]])
            batches.append(
                self._after_encoders(means[batch], padded(ids[batch]), mask, columns[batch])
            )
        logits, features = map(np.concatenate, zip(*batches, strict=True))
        distances = self.outlier_score.distances(features) if self.outlier_score else None
        return Outputs(scores_of(logits, self.spec), features, distances)

    def _after_encoders(
        self, means: Array, ids: Array, mask: Array, columns: Columns
    ) -> list[Array]:
        """The logits and the features, given what the encoders would give."""
        from finetide.models.ridge.graph import MEANS

        inputs: dict[str, Array] = {
            "input_ids": ids.astype(np.int64),
            "attention_mask": mask.astype(np.int64),
        }
        if self.spec.columns:
            inputs[COLUMNS] = columns
        return list(self._rest_of_graph.run(None, {MEANS: means, **inputs}))

    @cached_property
    def _rest_of_graph(self) -> Any:
        import onnx

        from finetide.models.ridge.graph import MEANS

        whole = onnx.load(self._folder / RIDGE_FILE, load_external_data=False)
        inputs = [MEANS, "input_ids", "attention_mask"]
        if self.spec.columns:
            inputs.append(COLUMNS)
        rest = onnx.utils.Extractor(whole).extract_model(inputs, ["logits", "features"])
        return sessions.session(rest.SerializeToString(), 1)

    @cached_property
    def _ensembles(self) -> dict["Store", Any]:
        """Kept between calls, with their loaded weights."""
        return {}

    def _ensemble_in(self, store: "Store") -> Any:
        """None for a blend, whose top layers are its own, or if a base model was pruned."""
        from finetide.models.encoders.architecture import EncoderOptions
        from finetide.models.encoders.base import Base
        from finetide.models.encoders.encoder import Encoder, Ensemble
        from finetide.models.ridge.graph import BASES

        encoders = []
        for key, options in json.loads(self._metadata.get(BASES, "{}")).items():
            ref = store.find("base", key)
            if not ref or options["trust_remote_code"]:
                return None
            encoders.append(Encoder(store, Base(**vars(ref)), EncoderOptions(**options)))
        return Ensemble(encoders, self._windows.length, self._windows.count) if encoders else None

    @cached_property
    def _windows(self) -> Windows:
        from finetide.models.ridge.graph import WINDOWS

        return Windows(_encoders_length(self._folder), int(self._metadata.get(WINDOWS, 1)))

    @property
    def _metadata(self) -> dict[str, str]:
        return dict(self.session.get_modelmeta().custom_metadata_map)

    @property
    def _folder(self) -> Path:
        return self.files[0].parent


def load(folder: Path, *_: object) -> RidgeModel:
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

    spec = Spec.load(folder)
    return RidgeModel(
        files=[folder / name for name in names],
        session=session,
        spec=spec,
        tokenizer=_tokenizer(folder, spec),
        padding={},
        side_by_side=sessions.thread_count(),
        outlier_score=OutlierScore.of(spec, folder),
    )


def export_onnx(source: Path, folder: Path, *_: object) -> OnnxModel:
    """As one file that holds the weights too."""
    import onnx

    from finetide.models.ridge.graph import add_distance

    spec = Spec.load(source)
    model = onnx.load(source / RIDGE_FILE, load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.external_data:
            _read_in(tensor, source)
    del model.graph.output[2:]  # some stored graphs also give the tokens' states
    outlier_score = OutlierScore.of(spec, source)
    if outlier_score:
        add_distance(model, outlier_score)

    onnx.save(model, folder / ONNX_FILE)
    _tokenizer(source, spec).save(str(folder / sessions.TOKENIZER_FILE))
    replace(spec.spelled_out(), kind="onnx").save(folder)
    return onnx_model.load(folder)


def _read_in(tensor: Any, folder: Path) -> None:
    """onnx's own loader refuses files with a second link, as those of the registry have."""
    from onnx.external_data_helper import ExternalDataInfo

    place = ExternalDataInfo(tensor)
    with (folder / place.location).open("rb") as file:
        file.seek(place.offset or 0)
        tensor.raw_data = file.read(place.length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _tokenizer(folder: Path, spec: Spec) -> Tokenizer:
    """The graph picks the windows of a single text. Only a tokenizer can cut a pair."""
    return plain_tokenizer(folder, _encoders_length(folder) if spec.is_pair else MAX_TOKENS)


def _encoders_length(folder: Path) -> int:
    return int(tokenizer_settings(folder)["model_max_length"])
