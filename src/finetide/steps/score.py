"""The steps that pass many texts through a model: a version, or a base model as it is."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.candidate import Base
from finetide.config import Config
from finetide.data.dataset import Texts, texts_of
from finetide.display.progress import progress_bar
from finetide.labelling.outlook import Scored
from finetide.registry.versions import Registry, Version
from finetide.store.store import Step, Store
from finetide.system.files import digest_of_json

CHUNK_ROWS, EMBEDDED_TOKENS = 1024, 256
Report = Callable[[int, int], None]
Arrays = tuple[NDArray[np.floating], ...]


def score(
    store: Store, version: Version, rows: pa.Table, device: str, report: Report
) -> tuple[Scored, bool]:
    def build(folder: Path) -> None:
        from finetide.encoder.hardware import if_present
        from finetide.inference.torch_model import TorchModel

        registry = Registry()
        trust = registry.record(version).config["model"]["trust_remote_code"]
        model = TorchModel.load(registry.model_folder(version), if_present(device), trust)

        def compute(texts: Texts) -> Arrays:
            scores, features = model.scores_and_features(texts)
            return scores.astype(np.float32), features.astype(np.float16)

        _in_chunks(rows, compute, report, folder)

    inputs = {"model": version.digest, "rows": digest_of_texts(rows)}
    ref, cached = store.run(Step("score", 1, build, inputs))
    return Scored(rows, *(np.load(store.folder(ref) / f"{n}.npy") for n in (0, 1))), cached


def embed(
    store: Store, base: Base, rows: pa.Table, config: Config, report: Report
) -> tuple[NDArray[np.floating], bool]:
    """By a model that has seen no label: a trained one has learned the wrong ones too."""

    def build(folder: Path) -> None:
        from finetide.encoder.forward import load_encoder, pooled_states
        from finetide.encoder.hardware import if_present

        device, trust = if_present(config.train.device), config.model.trust_remote_code
        encoder = load_encoder(store.folder(base), "encoder", device, trust)
        encoder.tokenizer.model_max_length = EMBEDDED_TOKENS
        _in_chunks(rows, lambda texts: (pooled_states(encoder, texts),), report, folder)

    inputs = {"base": base.digest(), "rows": digest_of_texts(rows)}
    ref, cached = store.run(Step("embed", 1, build, inputs))
    return np.load(store.folder(ref) / "0.npy"), cached


def _in_chunks(
    rows: pa.Table, compute: Callable[[Texts], Arrays], report: Report, folder: Path
) -> None:
    parts = []
    with progress_bar("Rows") as update:
        for start in range(0, len(rows), CHUNK_ROWS):
            parts.append(compute(texts_of(rows[start : start + CHUNK_ROWS])))
            report(done := min(start + CHUNK_ROWS, len(rows)), len(rows))
            if len(rows) > CHUNK_ROWS:
                update(done, len(rows), "through the model")
    for number, arrays in enumerate(zip(*parts, strict=True)):
        np.save(folder / f"{number}.npy", np.concatenate(arrays))


def digest_of_texts(rows: pa.Table) -> str:
    starts = range(0, len(rows), CHUNK_ROWS)
    return digest_of_json([digest_of_json(texts_of(rows[at : at + CHUNK_ROWS])) for at in starts])
