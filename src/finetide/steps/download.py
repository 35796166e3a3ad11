"""The download step: a source's bytes, copied into the store under a key made of their content."""

import logging
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data.answers.recorded_answers import with_recorded_answers
from finetide.data.dataset import CORRECTIONS
from finetide.data.sources.copies import Copy, copies_of, remember
from finetide.data.sources.finding import (
    changed_meanwhile,
    check_unchanged,
    has_data,
    passed_over,
    sources_of,
)
from finetide.data.sources.listing import File, ignore_setting, is_ignored, split_in
from finetide.data.sources.split_names import require_clear_splits
from finetide.data.sources.transfer import is_remote
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.store.shards import copy_in_pieces, digest_of_whole
from finetide.store.store import Ref, Step, Store
from finetide.system import workspace
from finetide.system.files import digest_of_json, read_json, replacing, write_json
from finetide.system.text import without_secrets

NAME, VERSION = "download", 1
_MRPC_FILES = {f"{number:06}-{split}.arrow": split for number, split in enumerate(SPLITS)}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    """The stored files are called NUMBER-SPLIT.FORMAT, so their own names decide nothing later."""

    ref: Ref
    names: dict[str, str]  # the name that the user knows, by stored file
    ignored: dict[str, str] = field(default_factory=dict)  # the reason, by name


@step
def download(context: Context, data: DataConfig) -> Download:
    # A deployed run is there to find new data, so it waits for a source that is away.
    store, given, or_last_copy = context.store, sources_of(data), not context.is_deployed
    if "train" not in given:
        raise UserError("The config names no data. Set data.source to a file, a folder or a URL.")
    if given == {"train": "mrpc"} and not data.corrections:
        names = {name: f"mrpc/{split}" for name, split in _MRPC_FILES.items()}
        return Download(store.run(_mrpc_step()), names)
    ignored: dict[str, str] = {}
    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".download-") as scratch:
        found = {}
        for role, source in given.items():
            found[role], others = _gather(store, source, data, Path(scratch), or_last_copy)
            ignored |= others
        corrections = _corrections(store, data, Path(scratch), or_last_copy)
        theirs = {copy.file.location for copy in corrections}  # they may lie among the data
        copies = _assigned(found, theirs, data, ignored)
        copies += corrections
        copies = [with_recorded_answers(copy, data.classes, Path(scratch)) for copy in copies]
        stored = {f"{at:06}-{one.split}.{one.file.format}": one for at, one in enumerate(copies)}
        ref = store.run(_copy_step(stored))
    for source in filter(is_remote, [*given.values(), *(data.corrections or ())]):
        remember(source, ref, {name: c.file for name, c in stored.items() if c.source == source})
    names = {name: copy.file.name for name, copy in stored.items()}
    shown = {role: without_secrets(source) for role, source in given.items()}
    _note(context, shown).unlink(missing_ok=True)
    if shown != given:
        with replacing(_note(context, shown)) as draft:
            write_json(draft, {"key": ref.key, "names": names})
    return Download(ref, names, ignored)


def fetched_with_secrets(context: Context, data: DataConfig) -> Download | None:
    """A record's addresses lack their secrets, so what the name last fetched has to do."""
    if not (note := _note(context, sources_of(data))).exists():
        return None
    last = read_json(note)
    problem = "The password or token in the data's address is not kept"
    remedy = "Give the config file, or --set data.source=URL, to fetch the data as it is now."
    if not (ref := context.store.find(NAME, last["key"])):
        raise UserError(f"{problem}, and the last run's copy is gone. {remedy}")
    log.warning("%s, so the last run's copy is used. %s", problem, remedy)
    return Download(ref, last["names"])


def _note(context: Context, sources: dict[str, str]) -> Path:
    return workspace.home() / "sources" / f"{digest_of_json([context.name, sources])}.json"


def _corrections(store: Store, data: DataConfig, scratch: Path, or_last_copy: bool) -> list[Copy]:
    """A config may name them before the first review, so having none is no error."""
    copies = []
    for source in data.corrections or ():
        for name in passed_over(source):
            if not is_ignored(name, data.ignore):
                raise UserError(
                    f"data.corrections holds {name}, which cannot be read. If it has answers, save "
                    f"it as .xlsx or .csv. If not, use {ignore_setting(data.ignore, name)}"
                )
        if has_data(source):
            ignoring = DataConfig(ignore=data.ignore)
            copies += copies_of(store, source, ignoring, scratch, or_last_copy)[0]
        elif not Path(source).is_dir():
            log.info("data.corrections names %s, but nothing is there yet.", source)
    return [replace(copy, split=CORRECTIONS) for copy in copies]


def check_mrpc_reachable(store: Store) -> None:
    """Raise Unreachable if MRPC is neither cached nor to be had. Nothing is stored."""
    wanted = _mrpc_step()
    if store.find(wanted.name, wanted.key):
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            wanted.build(Path(scratch))
        except Unavailable as error:  # a slow or broken transfer is for the flow to retry
            if isinstance(error, Unreachable):
                raise


def _mrpc_step() -> Step:
    def build(folder: Path) -> None:
        from finetide.data.sources import mrpc

        mrpc.save({split: folder / name for name, split in _MRPC_FILES.items()})

    # The content is pinned by digests, so the name stands for it.
    return Step(NAME, VERSION, build, settings={"source": "mrpc"})


def _assigned(
    found: dict[str, list[Copy]], corrections: set[str], data: DataConfig, ignored: dict[str, str]
) -> list[Copy]:
    """Each file with its split. Those given for a held-out split take the place of any others."""
    own = [copy for copy in found["train"] if copy.file.location not in corrections]
    if not own:
        raise UserError("data.corrections takes every file of data.source. Keep them apart.")
    roles = [role for role in found if role != "train"]
    given = [copy for role in roles for copy in _held_out(found, role, ignored)]
    taken = {Path(copy.file.location) for copy in given}
    own = [copy for copy in own if Path(copy.file.location) not in taken]
    if data.split_by_name is None and not str(data.source).startswith("hf://"):
        require_clear_splits({copy.file.name: copy.split for copy in own})
    ignored |= {c.file.name: f"data.{c.split} is given instead" for c in own if c.split in roles}
    if not (own := [copy for copy in own if copy.split not in roles]):
        settings = " or ".join(f"data.{role}" for role in roles)
        raise UserError(f"{settings} takes every file of data.source. Give it files of its own.")
    return sorted(own + given, key=lambda copy: SPLITS.index(copy.split))


def _held_out(found: dict[str, list[Copy]], role: str, ignored: dict[str, str]) -> list[Copy]:
    """If some files are named for the split, those that belong to another are left to that."""
    copies = found[role]
    if any(copy.split == role for copy in copies):
        elsewhere = {Path(copy.file.location) for copy in found["train"]}
        copies = []
        for copy in found[role]:
            if copy.split == role:
                copies.append(copy)
            elif Path(copy.file.location) in elsewhere:
                continue
            elif split_in(copy.file.name) or copy.split != "train":
                ignored[copy.file.name] = f"in data.{role}, but named for {copy.split}"
            else:
                copies.append(copy)
    return [replace(copy, split=role) for copy in copies]


def _copy_step(stored: dict[str, Copy]) -> Step:
    digests = {name: _digest(copy) for name, copy in stored.items()}

    def build(folder: Path) -> None:
        for name, copy in stored.items():
            if copy.path.exists():
                copy_in_pieces(copy.path, folder / name)
            if not (folder / name).exists() or digest_of_whole(folder / name) != digests[name]:
                raise changed_meanwhile(copy.file)

    return Step(NAME, VERSION, build, inputs=digests)


def _digest(copy: Copy) -> str:
    try:
        digest = digest_of_whole(copy.path)
    except FileNotFoundError as error:
        raise changed_meanwhile(copy.file) from error
    except PermissionError as error:
        raise UserError(f"{copy.path} cannot be read. Check its permissions.") from error
    if not is_remote(copy.source):
        check_unchanged(copy.file)
    return digest


def _gather(
    store: Store, source: str, data: DataConfig, scratch: Path, or_last_copy: bool
) -> tuple[list[Copy], dict[str, str]]:
    if source != "mrpc":
        return copies_of(store, source, data, scratch, or_last_copy)
    folder = store.folder(store.run(_mrpc_step()))
    return [
        Copy(source, File(str(folder / name), f"mrpc/{split}.arrow", split), folder / name, split)
        for name, split in _MRPC_FILES.items()
    ], {}
