"""Keeping a version's ONNX form in the workspace if it measures faster. A server runs this."""

import math
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.inference import onnx_model, torch_model
from finetide.inference.conversion import convert, probes
from finetide.inference.onnx_model import copy_folder
from finetide.registry.versions import Registry, Version
from finetide.system import workspace

COPIES_KEPT = 2  # for a name: the champion's, and the one that a rollback would need


def keep_if_faster(version: Version, trust_remote_code: bool) -> None:
    target = copy_folder(version)
    torch.set_num_threads(1)  # one thread's processor time stays true while a server is busy
    with workspace.lock(f"onnx/{version.name}"):
        if target.exists():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        copies = sorted(target.parent.glob("[!.]*"), key=lambda copy: -copy.stat().st_mtime)
        for old in (*target.parent.glob(".*"), *copies[COPIES_KEPT - 1 :]):
            shutil.rmtree(old, ignore_errors=True)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=target.parent))
        source = torch_model.load(Registry().model_folder(version), "cpu", trust_remote_code)
        try:
            convert(source, draft)
            # The model's limit may lie far above the length of its texts.
            characters = Registry().record(version).data["characters"].get("99", math.inf)
            length = int(min(source.encoder.max_length, max(characters / 2, 64)))
            usual = max(length // 4 // max(len(source.spec.text), 1), 2)
            work = [probes(source, [usual])] * 4 + [probes(source, list(range(2, 2 * usual, 4)))]
            ours, theirs = (
                _seconds(m.scores, work) for m in (onnx_model.load(draft, threads=1), source)
            )
            is_faster = ours < theirs
        except UserError:
            is_faster = False
        if not is_faster:
            for file in draft.iterdir():
                file.unlink()
        draft.rename(target)


def _seconds(judge: Callable[[Texts], Any], work: list[Texts]) -> float:
    judge(work[0])
    started = time.process_time()
    for texts in work:
        judge(texts)
    return time.process_time() - started


if __name__ == "__main__":
    keep_if_faster(Registry().get(sys.argv[1]), "--trust-remote-code" in sys.argv)
