"""MRPC from the hub, the original files or a mirror of them: the same bytes by every route."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import constants, hf_hub_url, try_to_load_from_cache

from finetide.data.sources import hub_datasets
from finetide.data.sources.transfer import (
    Refused,
    fetch_object,
    fetch_url,
    is_remote,
    is_web,
    public,
)
from finetide.errors import Unavailable, Unreachable, UserError
from finetide.spec import SPLITS
from finetide.system.files import digest_of_file, digest_of_json

REPO = "nyu-mll/glue"
COMMIT = "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"
ORIGIN = "https://dl.fbaipublicfiles.com"
# Each file's SHA-256, by its path at the origin.
ORIGINALS = {
    "senteval/senteval_data/msr_paraphrase_train.txt": (
        "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89"
    ),
    "senteval/senteval_data/msr_paraphrase_test.txt": (
        "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784"
    ),
    "glue/data/mrpc_dev_ids.tsv": (
        "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7"
    ),
}
ROWS_DIGEST = "3cac594fab1422d0017c1504337a009ab2c6d1ddb52f42fcd6ac7a2fb931cf33"
_FEATURES = {"label": {"names": ["not_equivalent", "equivalent"], "_type": "ClassLabel"}}
SCHEMA = pa.schema(
    {"sentence1": pa.string(), "sentence2": pa.string(), "label": pa.int64(), "idx": pa.int32()},
    metadata={"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)
MIRROR_ADVICE = (
    "FINETIDE_MRPC_MIRROR is a folder or URL with msr_paraphrase_train.txt, "
    "msr_paraphrase_test.txt and mrpc_dev_ids.tsv"
)

RowsBySplit = dict[str, list[dict[str, Any]]]


def save(paths: dict[str, Path]) -> None:
    """Write each split to its path, as Arrow."""
    with tempfile.TemporaryDirectory() as scratch:
        mirror = os.environ.get("FINETIDE_MRPC_MIRROR")
        rows = _from_mirror(mirror, Path(scratch)) if mirror else _from_network(Path(scratch))
    for split, path in paths.items():
        with pa.ipc.new_stream(str(path), SCHEMA) as writer:
            writer.write_table(pa.Table.from_pylist(rows[split], SCHEMA))


def _from_network(scratch: Path) -> RowsBySplit:
    failures: list[Exception] = []
    for route in (_from_hub, _from_origin):
        try:
            return route(scratch)
        except (Unavailable, Refused) as error:
            failures.append(error)

    is_hopeless = all(isinstance(error, Unreachable | Refused) for error in failures)
    details = "".join(f"\n  {failure}" for failure in failures)
    kind = Unreachable if is_hopeless else Unavailable
    raise kind(
        f"MRPC cannot be downloaded:{details}\nWithout a network, use a copy: {MIRROR_ADVICE}."
    )


def _from_hub(scratch: Path) -> RowsBySplit:
    rows = {}
    for split in SPLITS:
        name = f"mrpc/{split}-00000-of-00001.parquet"
        path = try_to_load_from_cache(REPO, name, revision=COMMIT, repo_type="dataset")
        if not isinstance(path, str):
            path = str(scratch / split)
            url = hf_hub_url(REPO, name, revision=COMMIT, repo_type="dataset")
            hub_datasets.fetch(url, Path(path))
        try:
            rows[split] = pq.read_table(path, columns=SCHEMA.names).to_pylist()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise Unavailable(f"{name} from the hub is damaged. Try again.") from error

    if digest_of_json(rows) != ROWS_DIGEST:
        raise Unavailable(f"The rows from {REPO} are not the published ones. Try again.")
    return rows


def _from_origin(scratch: Path) -> RowsBySplit:
    if constants.HF_HUB_OFFLINE:
        raise Unreachable(f"{ORIGIN} is not asked either.")
    return _from_originals([f"{ORIGIN}/{path}" for path in ORIGINALS], scratch)


def _from_mirror(mirror: str, scratch: Path) -> RowsBySplit:
    places = [f"{mirror.rstrip('/')}/{Path(path).name}" for path in ORIGINALS]
    try:
        return _from_originals(places, scratch)
    except Refused as error:
        kind = UserError if error.status == 404 else Unreachable
        raise kind(f"{error} {MIRROR_ADVICE}.") from error
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise UserError(
            f"{error.filename} cannot be read: {error.strerror}. Check that {MIRROR_ADVICE}."
        ) from error


def _from_originals(places: list[str], scratch: Path) -> RowsBySplit:
    """Split the original files as GLUE does: the listed pairs of the training file validate."""
    train, test, dev_ids = (
        _read_original(place, digest, scratch / digest)
        for place, digest in zip(places, ORIGINALS.values(), strict=True)
    )
    held_out = {tuple(ids) for ids in dev_ids}

    rows: RowsBySplit = {split: [] for split in SPLITS}
    for split, lines in (("train", train), ("test", test)):
        for index, (label, first_id, second_id, first, second) in enumerate(lines[1:]):
            row = {"sentence1": first, "sentence2": second, "label": int(label), "idx": index}
            is_held_out = split == "train" and (first_id, second_id) in held_out
            rows["validation" if is_held_out else split].append(row)
    return rows


def _read_original(place: str, digest: str, copy: Path) -> list[list[str]]:
    if is_web(place):
        fetch_url(place, copy)
    elif is_remote(place):
        fetch_object(place, copy)
    else:
        shutil.copyfile(Path(place.removeprefix("file://")).expanduser(), copy)

    if digest_of_file(copy) != digest:
        cause = "is not the published file: its SHA-256 differs"
        if is_remote(place):
            raise Unavailable(f"{public(place)} {cause}. It may have been cut off; try again.")
        raise UserError(f"{place} {cause}. Copy it again, or give its folder as the SOURCE.")

    lines = copy.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    return [line.split("\t") for line in lines]
