"""Large outputs as folders of pieces, so that data which only grew can share its earlier ones."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

PREFIX = "piece-"
# The size of the first pieces. Up to twice as much stays in one piece.
ROWS = 10_000
BYTES = 2**21
GROWTH_PERIOD = 16  # pieces grow by the first size each time that this many such sizes lie behind


def spans(total: int, smallest: int) -> list[range]:
    """The range of each piece.

    Where the cuts fall does not depend on the total. Later pieces are larger, to stay few.
    """
    if total <= 2 * smallest:
        return [range(total)]

    pieces = []
    start = 0
    while start < total:
        size = smallest * (start // (GROWTH_PERIOD * smallest) + 1)
        pieces.append(range(start, min(start + size, total)))
        start += size
    return pieces


def laid_out(path: Path, total: int, smallest: int) -> Iterator[tuple[Path, range]]:
    """The file to write for each span: `path` itself, or its pieces."""
    parts = spans(total, smallest)
    if len(parts) == 1:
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
