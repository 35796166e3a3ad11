"""Large files are kept once, under several names, and a process reads each once to check it.

The names are hard links, so removing one leaves the others whole. Nothing writes into such a file.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from finetide.system.files import digest_of_file, link_instead

LARGE_BYTES = 2**22

# By a file's device and inode: its stamp when it was read, and its digest.
_digests: dict[tuple[int, int], tuple[tuple[int, int, int], str]] = {}


def is_large(path: Path) -> bool:
    return path.stat().st_size >= LARGE_BYTES


def digest_of(path: Path) -> str:
    """Its SHA-256. A large file is read again only if it has been touched since."""
    digest = _known_digest(path)
    if not digest:
        status = path.stat()  # before the reading, so that a write meanwhile shows next time
        digest = digest_of_file(path)
        _remember(status, digest)
    return digest


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Give a large file of finetide's own another name, and copy any other file."""
    source = Path(source)
    if is_large(source):
        digest = _known_digest(source)
        with suppress(OSError):  # another disk, or no hard links here
            os.link(source, target)
            _remember(source.stat(), digest)
            return
    shutil.copyfile(source, target)


def share(path: Path, twin: Path, digest: str) -> bool:
    """Replace a file by a link to its twin, if that still has the file's digest."""
    try:
        if digest_of(twin) != digest:
            return False
        link_instead(path, twin)
        _remember(twin.stat(), digest)
        return path.samefile(twin)
    except OSError:  # it was pruned meanwhile
        return False


def _known_digest(path: Path) -> str | None:
    status = path.stat()
    stamp, digest = _digests.get((status.st_dev, status.st_ino), (None, None))
    return digest if stamp == _stamp(status) else None


def _remember(status: os.stat_result, digest: str | None) -> None:
    if digest and status.st_size >= LARGE_BYTES:
        _digests[status.st_dev, status.st_ino] = (_stamp(status), digest)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    """A program can set the time of a write back, but not that of a change. Linking is a change."""
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
