"""The steps of scoring: find the rows that have no answer, score a part, and write its answers."""

import functools
import shutil
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch.answer_rows import Destination, IdKind, Row, kind_in_database
from finetide.data.batch.backlog import Backlog, Part
from finetide.data.batch.inputs import Input
from finetide.data.batch.streams import require_readable, with_pieces
from finetide.data.sources.queries import selection_of
from finetide.inference import predicting
from finetide.inference.predicting import Answer
from finetide.models.model import Model
from finetide.registry.locate import fetch_folder, locate
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec
from finetide.steps.context import Context, step
from finetide.store import pruning
from finetide.store.store import Ref, Step, Store
from finetide.system.files import digest_of_json, digests_in, write_json
from finetide.system.text import quoted

ROWS_FILE = "rows.json"
ANSWERS_FILE = "answers.json"

_one_at_a_time = threading.Lock()  # a worker's threads share one model, which is not made for that


@dataclass(frozen=True)
class PinnedModel:
    """The model that answers a whole run, whatever is promoted meanwhile."""

    name: str
    spec: Spec
    digest: str
    place: Path | Ref  # its folder, or its copy in the store
    device: str
    trust_remote_code: bool


@dataclass(frozen=True)
class StagedPart:
    """All that a process with the store needs to score a part."""

    model: PinnedModel
    rows: Ref


class AnsweredPart:
    """No dataclass, as Prefect would search each of its cells for other tasks' results."""

    def __init__(self, rows: list[Row], places: list[str]) -> None:
        self.rows = rows
        self.places = places


@step
def pin_model(context: Context, model: str, config: Config) -> PinnedModel:
    """Choose the version that answers every row of this run."""
    trust = config.model.trust_remote_code
    place = locate(context.registry, model)
    folder = fetch_folder(context.registry, place, trust, config.model.revision)
    digest = digest_of_json(digests_in(folder))
    spec = _loaded(folder, digest, config.train.device, trust).spec

    if isinstance(place, Version):
        name = place.name
        spec = replace(spec, version=place.version)
    else:
        name = place.name if isinstance(place, Path) else place
    context.cached = False
    return PinnedModel(name, spec, digest, folder, config.train.device, trust)


@step
def share_model(context: Context, model: PinnedModel) -> PinnedModel:
    """Put the model into the store, so that other machines need no registry."""

    def build(folder: Path) -> None:
        shutil.copytree(_folder_of(model, context.store), folder, dirs_exist_ok=True)

    copy = context.store.run(Step("share-model", 1, build, {"model": model.digest}))
    return replace(model, place=copy)


@step
def find_new_rows(
    context: Context, data: DataConfig, spec: Spec, destination: Destination, rescore: bool
) -> Backlog:
    """Read the source, and keep the rows that have no answer yet."""
    backlog = Backlog()

    def fill(pieces: Iterable[Input]) -> None:
        backlog.fill(pieces, data, spec)

    try:
        backlog.note_answers(destination.answered(), spec.version if rescore else None)
        with_pieces(str(data.source), data, spec, len(spec.text) or None, fill)
        if backlog.rows_read:  # else nothing shows what kind the ids are
            destination.prepare(_id_kind(backlog, data))
    except BaseException:
        backlog.close()
        raise
    context.cached = False
    return backlog


def _id_kind(backlog: Backlog, data: DataConfig) -> IdKind:
    """For a destination that is new. One that has answers keeps its own."""
    selection = selection_of(str(data.source), data)
    if selection and backlog.id_kind == "text" and not backlog.answers_found:
        return kind_in_database(selection, str(data.id))
    return backlog.id_kind


def staged(store: Store, model: PinnedModel, part: Part, destination: Destination) -> StagedPart:
    """Put a part's rows into the store, from which any worker can read them."""
    rows = vars(part)

    def build(folder: Path) -> None:
        write_json(folder / ROWS_FILE, rows)

    # A part is removed once it is written, so two runs with other outputs must not share it.
    inputs = {"rows": digest_of_json([destination.name, rows]), "model": model.digest}
    staging = Step("part-rows", 1, build, inputs)
    return StagedPart(model, store.find(staging.name, staging.key) or store.put(staging))


def part_in(store: Store, staged_part: StagedPart) -> Part:
    return Part(**store.read_json(staged_part.rows, ROWS_FILE))


@step
def score_part(context: Context, staged_part: StagedPart) -> Ref:
    """Answer some rows. The answers stay in the store until they are written."""
    store = context.store
    model = staged_part.model

    def build(folder: Path) -> None:
        part = part_in(store, staged_part)
        require_readable(part.cells, model.spec, lambda row: f"The row {quoted(part.ids[row])}")
        model_folder = _folder_of(model, store)
        with _one_at_a_time:
            loaded = _loaded(model_folder, model.digest, model.device, model.trust_remote_code)
            answers = predicting.predict(loaded, part.texts, part.cells)
        write_json(folder / ANSWERS_FILE, answers)

    # Not `store.run`, whose lock would leave a file for every part.
    scoring = Step("score-part", 1, build, {"part": staged_part.rows.key})
    return store.find(scoring.name, scoring.key) or store.put(scoring)


def answers_in(store: Store, scored: Ref, model: PinnedModel) -> list[Answer]:
    answers = store.read_json(scored, ANSWERS_FILE)
    return [answer | {"version": model.spec.version} for answer in answers]


@step
def write_answers(context: Context, destination: Destination, part: AnsweredPart) -> None:
    """Write a part's answers. Doing so twice does no harm."""
    destination.write(part.rows, part.places)
    context.cached = False


def discard(store: Store, *outputs: Ref) -> None:
    """The destination is the record of a written part, and the store would only grow."""
    for output in outputs:
        pruning.remove(store, f"{output.step}/{output.key}", [output.attempt])


def _folder_of(model: PinnedModel, store: Store) -> Path:
    return store.folder(model.place) if isinstance(model.place, Ref) else model.place


@functools.lru_cache(maxsize=1)
def _loaded(folder: Path, digest: str, device: str, trust_remote_code: bool) -> Model:
    """Once for each process. The digest tells a folder from what lay there before."""
    return predicting.load_classifier(Registry(), folder, device, trust_remote_code)
