"""The model to start from, copied into the store: a worker then needs neither hub nor registry."""

import shutil
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from finetide.config.sections import ModelConfig
from finetide.errors import UserError
from finetide.models import hub
from finetide.models.plan import Base
from finetide.registry.locate import locate, on_hub
from finetide.registry.versions import Version
from finetide.steps.context import Context, step
from finetide.store.store import Step
from finetide.system.files import digest_of_file, write_json


@step
def fetch_model(context: Context, model: ModelConfig) -> Base:
    store, registry = context.store, context.registry
    wanted = {"weights": model.init == "pretrained", "code": model.trust_remote_code}
    place = locate(registry, model.checkpoint)
    if isinstance(place, str):
        revision = _remembered_revision(context, place, model.revision)

        def build(folder: Path) -> None:
            _copy(hub.download(revision, **wanted), folder)

        settings = {"repo": place, "commit": revision.commit, **wanted}
        ref = store.run(Step("base", 1, build, settings=settings))
        return Base(**vars(ref), checkpoint=place, revision=revision.commit)
    if model.revision:
        raise UserError(f"model.revision is for hub models, not {model.checkpoint}. Remove it.")

    source = registry.model_folder(place) if isinstance(place, Version) else place
    names = hub.needed_files((path.name for path in source.iterdir()), model.checkpoint, **wanted)
    digests = {name: digest_of_file(source / name) for name in names}
    ref = store.run(Step("base", 1, partial(_copy, [source / name for name in names]), digests))
    base = Base(**vars(ref), checkpoint=str(place), revision=ref.digest())
    return replace(base, is_registered=isinstance(place, Version))


def _remembered_revision(context: Context, repo: str, revision: str | None) -> hub.Revision:
    """Resolved once, so that later runs work offline and a moved branch retrains nothing."""

    def build(folder: Path) -> None:
        write_json(folder / "revision.json", asdict(on_hub(context.registry, repo, revision)))

    ref = context.store.run(
        Step("revision", 1, build, settings={"repo": repo, "revision": revision})
    )
    remembered = hub.Revision(**context.store.read_json(ref, "revision.json"))
    return replace(remembered, asked=revision)


def _copy(files: list[Path], folder: Path) -> None:
    for file in files:
        shutil.copyfile(file, folder / file.name)
