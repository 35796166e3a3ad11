"""A ridge or a blend: one ONNX graph, with the encoders' weights in the files beside it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array, scores_of
from finetide.models import onnx_model, sessions
from finetide.models.hub import needed_files
from finetide.models.model import WORD, Eraser
from finetide.models.onnx_model import ONNX_FILE, OnnxModel, require_files
from finetide.models.ridge.tokens import whole_text_tokenizer
from finetide.spec import MEANS, RIDGE_FILE, STATES, Spec

ROWS_AT_ONCE = 64  # whose tokens' states are in memory


class RidgeModel(OnnxModel):
    def erasers(self, texts: Texts) -> Iterator[Eraser]:
        """The encoders run once. A deleted word leaves the word counts and the states' mean."""

        def run(batch: list[Any]) -> sessions.Arrays:  # batches differ in width
            return [np.fromiter(self._outputs([STATES], batch)[0], object)]

        for start in range(0, len(texts[0]), ROWS_AT_ONCE):
            rows = self.tokenizer.encode_batch(part := texts[0][start : start + ROWS_AT_ONCE])
            tokens = [(np.array(row.ids), _places_of(row, part[at])) for at, row in enumerate(rows)]
            [states] = sessions.in_batches(run, rows, self.side_by_side)
            for (ids, places), its in zip(tokens, states, strict=True):
                yield partial(self._scores_without, ids, places, its[: len(ids)])

    def _scores_without(
        self, ids: Array, places: dict[str, list[int]], states: Array, deleted: list[set[str]]
    ) -> Array:
        is_kept = np.ones((len(deleted), len(ids)), bool)
        for marks, words in zip(is_kept, deleted, strict=True):
            marks[[at for word in words for at in places.get(word, ())]] = False
        shares = is_kept[:, : len(states)].astype(np.float32)
        order = np.argsort(~is_kept, 1, kind="stable")  # the neighbours of a gap become a pair
        inputs = {
            MEANS: shares @ states / shares.sum(1, keepdims=True),
            "input_ids": ids[order].astype(np.int64),
            "attention_mask": np.take_along_axis(is_kept, order, 1).astype(np.int64),
        }
        return scores_of(self._after_encoders.run(None, inputs)[0], self.spec)

    @cached_property
    def _after_encoders(self) -> Any:
        import onnx

        [file] = [file for file in self.files if file.name == RIDGE_FILE]
        whole = onnx.utils.Extractor(onnx.load(file, load_external_data=False))
        rest = whole.extract_model([MEANS, "input_ids", "attention_mask"], ["logits"])
        return sessions.session(rest.SerializeToString(), 1)


def _places_of(row: Any, text: str) -> dict[str, list[int]]:
    """For each word in lower case, the places of the tokens that end in it."""
    found = list(WORD.finditer(text))
    word_at = np.full(len(text) + 1, -1)  # by a token's end; marks and special tokens have none
    for number, word in enumerate(found):
        word_at[word.start() + 1 : word.end() + 1] = number

    places: dict[str, list[int]] = {}
    lists = [places.setdefault(word[0].lower(), []) for word in found]
    for place, (_, end) in enumerate(row.offsets):
        if word_at[end] >= 0:
            lists[word_at[end]].append(place)
    return places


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
    spec, files = Spec.load(folder), [folder / name for name in names]
    tokenizer, cores = whole_text_tokenizer(folder), sessions.thread_count()
    return RidgeModel(files, session, spec, tokenizer, {}, cores, OutlierScore.of(spec, folder))


def convert(source: Path, folder: Path) -> OnnxModel:
    """As one file that holds the weights too."""
    import onnx
    from onnx.external_data_helper import ExternalDataInfo

    from finetide.models.ridge.graph import add_distance

    model, spec = onnx.load(source / RIDGE_FILE, load_external_data=False), Spec.load(source)
    # onnx's own loader refuses files with a second link, as those of the registry have.
    for tensor in (one for one in model.graph.initializer if one.external_data):
        place = ExternalDataInfo(tensor)
        with (source / place.location).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    del model.graph.output[2:]  # the tokens' states serve only explanations
    if familiarity := OutlierScore.of(spec, source):
        add_distance(model, familiarity)
    onnx.save(model, folder / ONNX_FILE)
    whole_text_tokenizer(source).save(str(folder / sessions.TOKENIZER_FILE))
    replace(spec.spelled_out(), kind="onnx").save(folder)
    return onnx_model.load(folder)
