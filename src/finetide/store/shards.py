"""Large outputs as folders of pieces, so that data which only grew can share its earlier ones."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

PREFIX = "piece-"
ROWS, BYTES = 10_000, 2**21  # of the first pieces. Up to twice as much stays in one


def spans(total: int, smallest: int) -> list[range]:
    """Where the cuts fall does not depend on the total. Later pieces are larger, to stay few."""
    if total <= 2 * smallest:
        return [range(total)]
    cuts = [0]
    while cuts[-1] < total:
        cuts.append(min(cuts[-1] + smallest * (cuts[-1] // (16 * smallest) + 1), total))
    return list(map(range, cuts, cuts[1:]))


def laid_out(path: Path, total: int, smallest: int) -> Iterator[tuple[Path, range]]:
    """The file to write for each span: `path` itself, or its pieces."""
    if len(parts := spans(total, smallest)) == 1:
        yield path, parts[0]
        return
    path.mkdir()
    for number, span in enumerate(parts):
        yield path / name_of(number, path.suffix), span


def name_of(number: int, suffix: str) -> str:
    return f"{PREFIX}{number:05}{suffix}"


def files_of(path: Path) -> list[Path]:
    return sorted(path.glob(f"{PREFIX}*")) if path.is_dir() else [path]


def copy_in_pieces(source: Path, target: Path) -> None:
    if source.is_dir():  # it is in pieces already
        shutil.copytree(source, target)
        return
    with source.open("rb") as whole:
        for path, span in laid_out(target, source.stat().st_size, BYTES):
            path.write_bytes(whole.read(len(span)))


def digest_of_whole(path: Path) -> str:
    digest = hashlib.sha256()
    for piece in files_of(path):
        with piece.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
