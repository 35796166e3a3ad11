"""From a MODEL argument to a model that is ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide import hub
from finetide.errors import UserError
from finetide.registry.locate import locate, on_hub
from finetide.registry.versions import Registry, Version
from finetide.spec import SPEC_FILE, Spec
from finetide.tokenizer import load_tokenizer, model_limit
from finetide.training.batches import Rows
from finetide.training.forward import Forward, fastest_forward
from finetide.training.hardware import choose_device
from finetide.training.models import load_model

BATCH_SIZE = 32
CHUNK_ROWS = 2048  # sorted by length together, then given back in order


@dataclass(frozen=True)
class Loaded:
    forward: Forward
    tokenizer: Any
    limit: int  # the most tokens that the model can take
    spec: Spec | None  # if finetide trained it

    def rows(self, *columns: Sequence[str]) -> Rows:
        """One or two columns of text, cut as in training."""
        max_length = min(self.tokenizer.model_max_length, self.limit)
        encoded = self.tokenizer(*map(list, columns), truncation=True, max_length=max_length)
        return Rows(pa.table(dict(encoded)), self.tokenizer)


def load(
    model: str | Path, head: str, device: str = "auto", trust_remote_code: bool = False
) -> Loaded:
    folder = model if isinstance(model, Path) else _folder_of(model, trust_remote_code)
    hub.needed_files((path.name for path in folder.iterdir()), str(model), weights=True, code=False)
    network, missing = load_model(folder, head, trust_remote_code=trust_remote_code)
    if missing and head != "encoder":  # its answers would be random
        command = "run" if head == "classifier" else "pretrain"
        raise UserError(
            f"{model} is not a trained {head}. Choose one that is, "
            f"or train it with `finetide {command} SOURCE --model {model}`."
        )
    tokenizer = load_tokenizer(folder, trust_remote_code)
    forward, _ = fastest_forward(network.to(choose_device(device)), tokenizer)
    spec = Spec.load(folder) if (folder / SPEC_FILE).exists() else None
    return Loaded(forward, tokenizer, model_limit(folder), spec)


def _folder_of(model: str, trust_remote_code: bool) -> Path:
    place = locate(model)
    if isinstance(place, Version):
        return Registry().model_folder(place)
    if isinstance(place, str):
        return hub.download(on_hub(place), code=trust_remote_code)[0].parent
    return place
