"""The download step: a source's bytes, copied into the store under a key made of their content."""

import logging
import tempfile
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data.answers.recorded_answers import with_recorded_answers
from finetide.data.dataset import CORRECTIONS
from finetide.data.readers.database_copies import copy_corrections, copy_data
from finetide.data.sources.copies import Copy, copies_of, remember
from finetide.data.sources.finding import (
    changed_meanwhile,
    check_unchanged,
    has_data,
    passed_over,
    sources_of,
)
from finetide.data.sources.listing import File, ignore_setting, is_ignored, split_in
from finetide.data.sources.queries import Selection, selections_of
from finetide.data.sources.split_names import require_clear_splits
from finetide.data.sources.transfer import is_remote
from finetide.errors import UserError
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.store.shards import copy_in_pieces, digest_of_whole
from finetide.store.store import Ref, Step, Store
from finetide.system import workspace
from finetide.system.databases import is_database
from finetide.system.files import digest_of_json, read_json, replacing, write_json
from finetide.system.text import without_secrets

NAME = "download"
VERSION = 1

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
    sources = sources_of(data)
    if "train" not in sources:
        raise UserError("The config names no data. Set data.source to a file, a folder or a URL.")
    selections = selections_of(data)
    if sources == {"train": "mrpc"} and not data.corrections:
        names = {name: f"mrpc/{split}" for name, split in _MRPC_FILES.items()}
        return Download(context.store.run(_mrpc_step()), names)

    with tempfile.TemporaryDirectory(dir=workspace.home(), prefix=".download-") as scratch:
        copies, ignored = _gather(context, selections, data, Path(scratch))
        stored = {
            f"{number:06}-{copy.split}.{copy.file.format}": copy
            for number, copy in enumerate(copies)
        }
        ref = context.store.run(_copy_step(stored))

    for source in filter(is_remote, [*sources.values(), *(data.corrections or ())]):
        files = {name: copy.file for name, copy in stored.items() if copy.source == source}
        if not is_database(source):
            remember(source, ref, files)
    names = {name: copy.file.name for name, copy in stored.items()}
    _remember_secret_sources(context, data, ref, names)
    return Download(ref, names, ignored)


def fetched_with_secrets(context: Context, data: DataConfig) -> Download | None:
    """What a name last fetched, if its addresses had secrets, which a record does not keep."""
    path = _last_fetch_file(context, _addresses(data))
    if not path.exists():
        return None

    last_fetch = read_json(path)
    ref = context.store.find(NAME, last_fetch["key"])
    problem = "The password or token in the data's address is not kept"
    remedy = "Give the config file, or --set data.source=URL, to fetch the data as it is now."
    if not ref:
        raise UserError(f"{problem}, and the last run's copy is gone. {remedy}")
    log.warning("%s, so the last run's copy is used. %s", problem, remedy)
    return Download(ref, last_fetch["names"])


def _addresses(data: DataConfig) -> dict[str, str]:
    """Where the rows come from. In a database, what is asked for is a part of that."""
    addresses = sources_of(data)
    for role, selection in selections_of(data).items():
        addresses[role] = selection.source
        addresses[f"{role} rows"] = digest_of_json([selection.query, selection.table])
    return addresses


def _remember_secret_sources(
    context: Context, data: DataConfig, ref: Ref, names: dict[str, str]
) -> None:
    sources = _addresses(data)
    public = {role: without_secrets(source) for role, source in sources.items()}
    path = _last_fetch_file(context, public)
    path.unlink(missing_ok=True)
    if public != sources:
        with replacing(path) as draft:
            write_json(draft, {"key": ref.key, "names": names})


def _last_fetch_file(context: Context, sources: dict[str, str]) -> Path:
    return workspace.home() / "sources" / f"{digest_of_json([context.name, sources])}.json"


def _gather(
    context: Context, selections: dict[str, Selection], data: DataConfig, scratch: Path
) -> tuple[list[Copy], dict[str, str]]:
    """Every file to store, in order, and the reason for each one that is ignored."""
    by_role = {}
    ignored: dict[str, str] = {}
    for role, source in sources_of(data).items():
        if role in selections:
            by_role[role] = [_copy_rows(selections[role], role, data, scratch)]
        elif is_database(source):
            raise UserError(
                f"data.{role} cannot be a database. Give a file, or have the query of data.source "
                "give a column named split."
            )
        else:
            by_role[role], ignored_in_source = _fetch(context, source, data, scratch)
            ignored |= ignored_in_source

    corrections = _corrections(context, data, scratch)
    if CORRECTIONS in selections:
        corrections.append(_copy_rows(selections[CORRECTIONS], CORRECTIONS, data, scratch))
    copies = _assigned(by_role, corrections, data, ignored) + corrections
    return [with_recorded_answers(copy, data.classes, scratch) for copy in copies], ignored


def _copy_rows(selection: Selection, role: str, data: DataConfig, scratch: Path) -> Copy:
    path = scratch / role
    if role == CORRECTIONS:
        copy_corrections(selection, data, path)
    else:
        copy_data(selection, data, path)
    return Copy(selection.source, File(str(path), selection.name), path, role)


def _fetch(
    context: Context, source: str, data: DataConfig, scratch: Path
) -> tuple[list[Copy], dict[str, str]]:
    store = context.store
    if source != "mrpc":
        # A deployed run is there to find new data, so it waits for a source that is away.
        return copies_of(store, source, data, scratch, or_last_copy=not context.is_deployed)

    folder = store.folder(store.run(_mrpc_step()))
    copies = []
    for name, split in _MRPC_FILES.items():
        file = File(str(folder / name), f"mrpc/{split}.arrow", split)
        copies.append(Copy(source, file, folder / name, split))
    return copies, {}


def _corrections(context: Context, data: DataConfig, scratch: Path) -> list[Copy]:
    """A config may name corrections before the first review, so having none is no error."""
    copies = []
    for source in filterfalse(is_database, data.corrections or ()):
        for name in passed_over(source):
            if not is_ignored(name, data.ignore):
                raise UserError(
                    f"data.corrections holds {name}, which cannot be read. If it has answers, save "
                    f"it as .xlsx or .csv. If not, use {ignore_setting(data.ignore, name)}"
                )
        if has_data(source):
            in_source, _ = _fetch(context, source, DataConfig(ignore=data.ignore), scratch)
            copies += in_source
        elif not Path(source).is_dir():
            log.info("data.corrections names %s, but nothing is there yet.", source)
    return [replace(copy, split=CORRECTIONS) for copy in copies]


def check_mrpc_reachable(store: Store) -> None:
    """Raise Unavailable if MRPC is neither cached nor to be had just now. Nothing is stored."""
    wanted = _mrpc_step()
    if store.find(wanted.name, wanted.key):
        return
    with tempfile.TemporaryDirectory() as scratch:
        wanted.build(Path(scratch))


def _mrpc_step() -> Step:
    def build(folder: Path) -> None:
        from finetide.data.sources import mrpc

        mrpc.save({split: folder / name for name, split in _MRPC_FILES.items()})

    # The content is pinned by digests, so the name stands for it.
    return Step(NAME, VERSION, build, settings={"source": "mrpc"})


def _assigned(
    by_role: dict[str, list[Copy]],
    corrections: list[Copy],
    data: DataConfig,
    ignored: dict[str, str],
) -> list[Copy]:
    """Each file with its split. Those given for a held-out split take the place of any others."""
    # Corrections and held-out files may lie in the source's folder.
    in_source = _without(by_role["train"], corrections)
    if not in_source:
        raise UserError("data.corrections takes every file of data.source. Keep them apart.")
    roles = [role for role in by_role if role != "train"]
    held_out = [copy for role in roles for copy in _held_out(by_role, role, ignored)]
    in_source = _without(in_source, held_out)
    names_may_mislead = not (str(data.source).startswith("hf://") or is_database(str(data.source)))
    if data.split_by_name is None and names_may_mislead:
        require_clear_splits({copy.file.name: copy.split for copy in in_source})

    kept = []
    for copy in in_source:
        if copy.split in roles:
            ignored[copy.file.name] = f"data.{copy.split} is given instead"
        else:
            kept.append(copy)
    if not kept:
        settings = " or ".join(f"data.{role}" for role in roles)
        raise UserError(f"{settings} takes every file of data.source. Give it files of its own.")
    return sorted(kept + held_out, key=lambda copy: SPLITS.index(copy.split))


def _without(copies: list[Copy], others: list[Copy]) -> list[Copy]:
    taken = {Path(copy.file.location) for copy in others}
    return [copy for copy in copies if Path(copy.file.location) not in taken]


def _held_out(by_role: dict[str, list[Copy]], role: str, ignored: dict[str, str]) -> list[Copy]:
    """If some files are named for the split, those that belong to another are left to that."""
    has_named_files = any(copy.split == role for copy in by_role[role])
    in_source = {Path(copy.file.location) for copy in by_role["train"]}
    copies = []
    for copy in by_role[role]:
        if has_named_files and copy.split != role:
            if Path(copy.file.location) in in_source:
                continue
            if split_in(copy.file.name) or copy.split != "train":
                ignored[copy.file.name] = f"in data.{role}, but named for {copy.split}"
                continue
        copies.append(replace(copy, split=role))
    return copies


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
