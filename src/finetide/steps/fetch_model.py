"""The model to start from, copied into the store: a worker then needs neither hub nor registry."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

from finetide.config.sections import AUTO, ModelConfig
from finetide.errors import Unavailable, UserError
from finetide.models import hub
from finetide.models.encoders import catalog
from finetide.models.encoders.base import (
    Base,
    add_prefix,
    declared_prefix,
    pooling_file,
    pooling_in,
)
from finetide.models.encoders.encoder import Encoder
from finetide.models.encoders.tokens import plain_tokenizer
from finetide.registry.locate import locate, resolve_on_hub
from finetide.registry.versions import Version
from finetide.spec import SPEC_FILE, Spec
from finetide.steps.context import Context, step
from finetide.store.store import Ref, Step
from finetide.system.files import digest_of_file, write_json

VERSION = 2
REVISION_FILE = "revision.json"


@step
def fetch_model(context: Context, model: ModelConfig) -> Base:
    """Copy a hub model, a folder or a registered version into the store."""
    place = locate(context.registry, model.checkpoint)
    if isinstance(place, str):
        revision = _remembered_revision(context, place, model.revision)
        ref = _from_hub(context, revision, model)
        commit = revision.commit
    elif model.revision:
        raise UserError(f"model.revision is for hub models, not {model.checkpoint}. Remove it.")
    else:
        source = context.registry.model_folder(place) if isinstance(place, Version) else place
        ref = _from_folder(context, source, model)
        commit = ref.digest()

    folder = context.store.folder(ref)
    return Base(
        **vars(ref),
        checkpoint=str(place),
        revision=commit,
        is_registered=isinstance(place, Version),
        pooling=_pooling(folder),
        has_learned_labels=SPEC_FILE in ref.files and Spec.load(folder).task != "mlm",
    )


def own_encoder(context: Context, model: ModelConfig, is_pair: bool) -> Encoder | None:
    """The model that the user named, if a ridge can learn from its frozen vectors."""
    if model.checkpoint == AUTO or model.init == "random":
        return None
    base = fetch_model(context, model)
    if base.obstacle_to_a_ridge:
        return None
    encoder = Encoder.of(context.store, base, is_pair, model.trust_remote_code)
    try:
        return encoder if encoder.architecture else None
    except UserError:  # torch cannot convert it
        return None


def _from_hub(context: Context, revision: hub.Revision, model: ModelConfig) -> Ref:
    wanted = {"weights": model.init == "pretrained", "code": model.trust_remote_code}

    def build(folder: Path) -> None:
        files = hub.download(revision, **wanted)
        source = files[0].parent
        names = [file.name for file in files]
        if wanted["weights"] and (source / hub.POOLING_FILE).exists():
            names.append(hub.POOLING_FILE)
        elif wanted["weights"] and _lacks_its_pooling(revision):
            raise Unavailable(
                f"The {hub.POOLING_FILE} of {revision.repo}, which says how it sums a text up, "
                "could not be fetched. Check the network and HF_HUB_OFFLINE."
            )
        _copy(source, names, declared_prefix(source, revision.repo), folder)

    settings = {"repo": revision.repo, "commit": revision.commit, **wanted}
    return context.store.run(Step("base", VERSION, build, settings=settings))


def _lacks_its_pooling(revision: hub.Revision) -> bool:
    """The catalog's sentence encoders all take the mean, which is also what is assumed."""
    return hub.POOLING_FILE in revision.files and revision.repo not in catalog.MEAN_POOLED


def _from_folder(context: Context, source: Path, model: ModelConfig) -> Ref:
    names = hub.needed_files(
        (path.name for path in source.iterdir()),
        model.checkpoint,
        weights=model.init == "pretrained",
        code=model.trust_remote_code,
    )
    pooling = pooling_file(source)
    if pooling and pooling.exists():
        names.append(pooling.relative_to(source).as_posix())
    prefix = declared_prefix(source, source.name)

    def build(folder: Path) -> None:
        _copy(source, names, prefix, folder)

    digests = {name: digest_of_file(source / name) for name in names}
    return context.store.run(Step("base", VERSION, build, digests, {"prefix": prefix}))


def _copy(source: Path, names: list[str], prefix: str, folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    if prefix:
        add_prefix(folder, plain_tokenizer(folder), prefix)


def _pooling(folder: Path) -> str | None:
    file = pooling_file(folder)
    return pooling_in(file) if file and file.exists() else None


def _remembered_revision(context: Context, repo: str, revision: str | None) -> hub.Revision:
    """Resolved once, so that later runs work offline and a moved branch retrains nothing."""

    def build(folder: Path) -> None:
        write_json(folder / REVISION_FILE, asdict(resolve_on_hub(context.registry, repo, revision)))

    settings = {"repo": repo, "revision": revision}
    ref = context.store.run(Step("revision", 1, build, settings=settings))
    remembered = hub.Revision(**context.store.read_json(ref, REVISION_FILE))
    return replace(remembered, asked=revision)
