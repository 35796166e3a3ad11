"""A store for one fit, so that a search over hundreds of fits leaves no models on the disk."""

from pathlib import Path

from finetide.store.store import Ref, Step, Store

# What any fit may use again: the base models, and the vectors of the texts that they have read.
SHARED_STEPS = ("revision", "base", "fp32-weights", "int8-weights", "vectors")


class ScratchStore(Store):
    """The workspace's store for the shared steps, and a temporary folder for all others."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self._outputs: dict[str, Ref] = {}

    def run(self, step: Step) -> Ref:
        if step.name in SHARED_STEPS:
            return super().run(step)
        return self.find(step.name, step.key) or self.put(step)

    def find(self, name: str, key: str) -> Ref | None:
        return super().find(name, key) if name in SHARED_STEPS else self._outputs.get(key)

    def put(self, step: Step) -> Ref:
        if step.name in SHARED_STEPS:
            return super().put(step)

        folder = self._scratch / step.name / step.key
        folder.mkdir(parents=True)
        step.build(folder)
        self.builds += 1

        # No other fit reads these, so the key can stand for the digests, which take long.
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        self._outputs[step.key] = Ref(step.name, step.key, "", dict.fromkeys(names, step.key))
        return self._outputs[step.key]

    def folder(self, ref: Ref) -> Path:
        if ref.step in SHARED_STEPS:
            return super().folder(ref)
        return self._scratch / ref.step / ref.key
